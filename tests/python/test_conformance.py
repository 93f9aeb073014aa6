"""The onnx package's backend test data gives the same bytes through a broker as in-process.

That includes the random operators: those that the runtime has are seeded, and each session runs once.
"""

import copy
import ctypes
import re
from dataclasses import dataclass
from pathlib import Path

import infermux
import onnx
import pytest
from in_process import contents, one_thread_config, open_session, run_session
from onnx import TensorProto, numpy_helper
from onnxruntime import OrtValue

DATA = Path(onnx.__file__).with_name("backend") / "test/data"
MODELS_PER_BROKER = 256
LEAST_CASES, LEAST_WITH_STRINGS = 1640, 22


@dataclass
class Case:
    name: str
    model: onnx.ModelProto
    inputs: dict
    expected: dict


def uses_strings(graph):
    return any(
        value.type.tensor_type.elem_type == TensorProto.STRING for value in [*graph.input, *graph.output]
    )


def to_runtime(array):
    tensor = numpy_helper.from_array(array)
    value = OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    assert value.tensor_size_in_bytes() == len(tensor.raw_data)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, len(tensor.raw_data))
    return value


def from_runtime(value, data_type):
    data = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    return numpy_helper.to_array(TensorProto(data_type=data_type, dims=value.shape(), raw_data=data))


def run_in_process(model, inputs):
    session = open_session(model.SerializeToString())
    if uses_strings(model.graph):
        return run_session(session, inputs)
    # Plain `run` knows only NumPy's own types.
    types = {output.name: output.type.tensor_type.elem_type for output in model.graph.output}
    values = session.run_with_ort_values(
        list(types), {name: to_runtime(array) for name, array in inputs.items()}
    )
    return {name: from_runtime(value, types[name]) for name, value in zip(types, values, strict=True)}


def read_inputs(graph, folder):
    weights = {weight.name for weight in graph.initializer}
    names = [value.name for value in graph.input if value.name not in weights]
    return {
        name: numpy_helper.to_array(onnx.load_tensor(folder / f"input_{index}.pb"))
        for index, name in enumerate(names)
    }


def read_case(path):
    """None for a model that does not use plain tensors, or that the runtime cannot run."""
    model = onnx.load(path)
    if not all(value.type.HasField("tensor_type") for value in [*model.graph.input, *model.graph.output]):
        return None
    inputs = read_inputs(model.graph, path.with_name("test_data_set_0"))
    try:
        expected = run_in_process(model, inputs)
    except Exception as error:  # The runtime's exceptions have no base class of their own.
        if "[ONNXRuntimeError]" not in str(error):
            raise
        return None
    return Case(f"{path.parts[-3]}-{path.parts[-2]}", model, inputs, expected)


@pytest.fixture(scope="module")
def cases():
    return [case for path in sorted(DATA.glob("*/*/model.onnx")) if (case := read_case(path))]


def test_enough_cases_are_compared(cases):
    assert len(cases) >= LEAST_CASES
    assert sum(uses_strings(case.model.graph) for case in cases) >= LEAST_WITH_STRINGS


def erase_shapes(case, sides):
    model = copy.deepcopy(case.model)
    for side in sides:
        for value in getattr(model.graph, side):
            value.type.tensor_type.ClearField("shape")
    # Without its inputs' shapes the runtime fuses other operators, which round differently.
    expected = run_in_process(model, case.inputs) if "input" in sides else case.expected
    return Case(case.name, model, case.inputs, expected)


def find_difference(case, client):
    try:
        outputs = client.infer(case.name, case.inputs)
    except infermux.Error as error:
        return str(error)
    got, expected = contents(outputs), contents(case.expected)
    differing = [name for name in {*got, *expected} if got.get(name) != expected.get(name)]
    return differing and f"{case.name}: other bytes in {differing}"


def save(case, folder):
    onnx.save(case.model, path := folder / f"{case.name}.onnx")
    return path


# The runtime infers most outputs' shapes again from the inputs'. With neither, the broker has to copy.
ERASED = {"as_declared": [], "output_shapes_erased": ["output"], "all_shapes_erased": ["input", "output"]}


@pytest.mark.parametrize("sides", ERASED.values(), ids=ERASED)
def test_every_case_gives_the_same_bytes(cases, sides, serve, tmp_path):
    differences, unprepared = [], []
    for start in range(0, len(cases), MODELS_PER_BROKER):
        group = [erase_shapes(case, sides) for case in cases[start : start + MODELS_PER_BROKER]]
        config = one_thread_config(tmp_path, [save(case, tmp_path) for case in group])
        for _ in ["cold cache"] if sides else ["cold cache", "warm cache"]:
            with serve(config=config) as broker, broker.connect() as client:
                differences += filter(None, (find_difference(case, client) for case in group))
            unprepared += re.findall(".*without being prepared.*", broker.log)
    assert not differences, "\n".join(differences)
    assert not unprepared, "\n".join(unprepared)
