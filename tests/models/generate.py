"""Writes the ONNX models of the system tests into a folder: generate.py FOLDER."""

import sys
from pathlib import Path

import batchable
import numpy as np
import onnx
from graphs import BOOL, FLOAT, INT64, constant, model
from onnx import TensorProto
from onnx.helper import make_graph, make_tensor_sequence_value_info
from onnx.helper import make_node as node
from onnx.helper import make_tensor_value_info as tensor


def affine():
    """y = 2x + 1"""
    nodes = [node("Mul", ["x", "two"], ["doubled"]), node("Add", ["doubled", "one"], ["y"])]
    x, y = (tensor(name, FLOAT, ["batch", 4]) for name in "xy")
    return model(nodes, [x], [y], [constant("two", 2), constant("one", 1)])


def arithmetic():
    operators = {"sum": "Add", "difference": "Sub", "product": "Mul"}
    nodes = [node(operator, ["a", "b"], [name]) for name, operator in operators.items()]
    return model(nodes, *([tensor(name, FLOAT, ["n"]) for name in names] for names in ("ab", operators)))


def unary(operator, x, y):
    return model([node(operator, [x.name], [y.name])], [x], [y])


def nonzero():
    return unary("NonZero", tensor("x", FLOAT, ["n"]), tensor("positions", INT64, [1, "count"]))


def scalar():
    return unary("Neg", tensor("x", FLOAT, []), tensor("y", FLOAT, []))


def any_rank():
    return unary("Neg", tensor("x", FLOAT, None), tensor("y", FLOAT, None))


def unknown_operator():
    return unary("Imaginary", tensor("x", FLOAT, [1]), tensor("y", FLOAT, [1]))


def sequence():
    pieces = make_tensor_sequence_value_info("pieces", FLOAT, None)
    return unary("SplitToSequence", tensor("x", FLOAT, [2]), pieces)


def no_inputs():
    nodes = [node("Identity", ["values"], ["y"])]
    return model(nodes, [], [tensor("y", FLOAT, [2])], [constant("values", [3, 4])])


def sevens():
    """As many bytes as the input's value says."""
    nodes = [node("ConstantOfShape", ["size"], ["bytes"], value=constant("seven", [7], np.uint8))]
    return model(nodes, [tensor("size", INT64, [1])], [tensor("bytes", TensorProto.UINT8, ["count"])])


def liar():
    """Declares that both outputs are as long as x. One is twice as long."""
    nodes = [node("Neg", ["x"], ["honest"]), node("Concat", ["x", "x"], ["twice"], axis=0)]
    x, honest, twice = (tensor(name, FLOAT, ["n"]) for name in ("x", "honest", "twice"))
    return model(nodes, [x], [honest, twice])


def passthrough():
    """Its first output is the graph's input itself."""
    x, y = (tensor(name, FLOAT, ["n"]) for name in "xy")
    return model([node("Neg", ["x"], ["y"])], [x], [x, y])


def lookup():
    """Fails on an index outside its table."""
    nodes = [node("Gather", ["table", "index"], ["y"])]
    index, y = tensor("index", INT64, ["n"]), tensor("y", FLOAT, ["n"])
    return model(nodes, [index], [y], [constant("table", [10, 20, 30])])


def divide():
    """The smallest int32, divided by -1, crashes the runtime."""
    a, b, quotient = (tensor(name, TensorProto.INT32, ["n"]) for name in ("a", "b", "quotient"))
    return model([node("Div", ["a", "b"], ["quotient"])], [a, b], [quotient])


def counter():
    """Counts up to its input, one loop step at a time."""
    steps = [node("Identity", ["again"], ["still"]), node("Add", ["before", "one"], ["after"])]
    carried = [tensor("step", INT64, []), tensor("again", BOOL, []), tensor("before", INT64, [])]
    body = make_graph(steps, "body", carried, [tensor("still", BOOL, []), tensor("after", INT64, [])])
    nodes = [node("Loop", ["limit", "true", "zero"], ["count"], body=body)]
    constants = [constant("true", True, bool), constant("zero", 0, np.int64), constant("one", 1, np.int64)]
    return model(nodes, [tensor("limit", INT64, [])], [tensor("count", INT64, [])], constants)


def same_type(dtype):
    """y = x. The runtime cannot copy types narrower than a byte, but it can cast them there and back."""
    nodes = [node("Identity", ["x"], ["y"])]
    if dtype >= TensorProto.UINT4:
        nodes = [node("Cast", ["x"], ["wide"], to=FLOAT), node("Cast", ["wide"], ["y"], to=dtype)]
    newer = {"ir": 13, "opset": 25} if dtype > TensorProto.BFLOAT16 else {}
    return model(nodes, [tensor("x", dtype, ["n"])], [tensor("y", dtype, ["n"])], **newer)


def main():
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    builders = [affine, arithmetic, nonzero, scalar, any_rank, unknown_operator, sequence, no_inputs]
    builders += [sevens, liar, passthrough, lookup, divide, counter, *batchable.BUILDERS]
    for build in builders:
        onnx.save(build(), folder / f"{build.__name__}.onnx")
    for dtype in range(FLOAT, TensorProto.INT2 + 1):
        onnx.save(same_type(dtype), folder / f"type_{dtype}.onnx")


if __name__ == "__main__":
    main()
