"""Compiles a torch.nn.Module into a package for the broker. Importing this imports torch."""

import contextlib
import inspect
import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from . import _dtypes
from ._errors import InvalidArgumentError, UnsupportedError

torch: Any = import_module("torch")

Dynamic = Mapping[str, Mapping[int, str]]
Ranges = Mapping[str, tuple[int, int]]

FORMAT = 1
OLDEST_TORCH = "2.10"
DEFAULT_RANGE = (1, 4096)

_COMPILER_SETTINGS = {
    # Each of these would write weights into the code, where no update reaches them.
    "freezing": False,
    "joint_graph_constant_folding": False,
    "always_keep_tensor_constants": True,
    "aot_inductor.use_runtime_constant_folding": False,
    # The broker then needs one file of the package, and no folder to extract it to.
    "aot_inductor.embed_kernel_binary": True,
    "aot_inductor.package_constants_in_so": True,
    # It would need the program openssl, to name the compiled headers.
    "aot_inductor.precompile_headers": False,
}


class _GuardedEmbeddings(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Compiled code meets an index beyond its table by ending the process. Here such an index gives NaNs."""

    def __torch_function__(
        self, function: Any, _types: Any, arguments: Any = (), keywords: Mapping[str, Any] | None = None
    ) -> Any:
        if function is not torch.nn.functional.embedding or not arguments[1].is_floating_point():
            return function(*arguments, **keywords or {})
        indexes, table, *rest = arguments
        within = indexes.clamp(0, table.shape[0] - 1)
        rows = function(within, table, *rest, **keywords or {})
        return rows.masked_fill((within != indexes).unsqueeze(-1), torch.nan)


class _Flat(torch.nn.Module):  # type: ignore[misc]
    """Gives any module one calling convention: a tuple of tensors in, and a dict of tensors out."""

    def __init__(self, module: Any, inputs: Sequence[str], outputs: Sequence[str] | None) -> None:
        super().__init__()
        self.module, self.inputs, self.outputs = module, inputs, outputs
        self.by_keyword = set(inputs) <= set(inspect.signature(module.forward).parameters)

    def forward(self, tensors: Sequence[Any]) -> dict[str, Any]:
        # The compiler drops these copies, unless the module writes to what would be a client's memory.
        given = {name: tensor.clone() for name, tensor in zip(self.inputs, tensors, strict=True)}
        with _GuardedEmbeddings():
            result = self.module(**given) if self.by_keyword else self.module(*given.values())
        return _name_outputs(result, self.outputs)


def _name_outputs(result: Any, names: Sequence[str] | None) -> dict[str, Any]:
    if hasattr(result, "_asdict"):
        result = result._asdict()
    values = [value for value in torch.utils._pytree.tree_leaves(result) if value is not None]
    if not values or not all(isinstance(value, torch.Tensor) for value in values):
        raise UnsupportedError("the module must return tensors, alone or in tuples, lists and dicts")
    if names is None and isinstance(result, Mapping) and len(result) == len(values):
        names = [str(key) for key in result]
    elif names is None:
        names = ["output"] if len(values) == 1 else [f"output_{index}" for index in range(len(values))]
    if len(set(names)) != len(names) or len(names) != len(values):
        raise InvalidArgumentError(f"outputs is {list(names)}, expected {len(values)} different names")
    return dict(zip(names, values, strict=True))


@contextlib.contextmanager
def _evaluating(module: Any) -> Iterator[None]:
    modes = [(part, part.training) for part in module.modules()]
    module.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for part, training in modes:
            part.training = training


def _find_device(inputs: Mapping[str, Any], module: Any) -> str:
    for name, value in inputs.items():
        if not isinstance(value, torch.Tensor):
            raise InvalidArgumentError(f"input '{name}' is a {type(value).__name__}, expected a torch.Tensor")
    devices = {tensor.device.type for tensor in (*inputs.values(), *module.parameters(), *module.buffers())}
    if devices not in ({"cpu"}, {"cuda"}):
        raise InvalidArgumentError(
            f"the module and its inputs are on {sorted(devices)}, expected all on the CPU or all on CUDA"
        )
    return str(devices.pop())


def _check_dimensions(inputs: Mapping[str, Any], dynamic: Dynamic, ranges: Ranges) -> None:
    lengths: dict[str, int] = {}
    for name, symbols in dynamic.items():
        for dimension, symbol in symbols.items():
            if name not in inputs or not 0 <= dimension < inputs[name].dim():
                raise InvalidArgumentError(
                    f"dynamic: there is no input '{name}' with a dimension {dimension}"
                )
            length, (least, most) = inputs[name].shape[dimension], ranges[symbol]
            if lengths.setdefault(symbol, length) != length:
                raise InvalidArgumentError(
                    f"input '{name}' has {symbol} = {length}, but an earlier one has {lengths[symbol]}; "
                    "say which dimensions vary with `dynamic`"
                )
            if not 1 <= least <= length <= most or least == most:
                raise InvalidArgumentError(
                    f"the range of {symbol} is {least} to {most}, expected several lengths of at least 1, "
                    f"among them the example's {length}"
                )
    if unknown := sorted(set(ranges) - set(lengths)):
        raise InvalidArgumentError(f"ranges: no dynamic dimension is named {unknown[0]}")


def _most_rows(inputs: Mapping[str, Any], dynamic: Dynamic, ranges: Ranges) -> int:
    symbols = {dynamic.get(name, {}).get(0, "") for name in inputs}
    if len(symbols) != 1 or "" in symbols:
        raise InvalidArgumentError(
            "batched: expected every input's first dimension to be dynamic, under one name"
        )
    return min(ranges[symbols.pop()][1], DEFAULT_RANGE[1])


def _traceable(example: Any, symbols: Mapping[int, str]) -> Any:
    """torch takes a length of 1 to be fixed."""
    repeats = [2 if index in symbols and length == 1 else 1 for index, length in enumerate(example.shape)]
    return example.detach().repeat(repeats).contiguous()


def _try_out(flat: _Flat, examples: Sequence[Any]) -> list[str]:
    """Returns the outputs' names. It runs on copies of the buffers, which the module must not change."""
    after = {name: buffer.clone() for name, buffer in flat.named_buffers()}
    versions = {name: (buffer, buffer._version) for name, buffer in after.items()}
    # This also notes in `after` each buffer that the module assigns to.
    names = list(torch.func.functional_call(flat, after, (examples,)))
    for name, (buffer, version) in versions.items():
        if after[name] is not buffer or buffer._version != version:
            own = name.removeprefix("module.")
            raise UnsupportedError(f"the module changes its buffer '{own}'; make it an input and an output")
    return names


def _trace(flat: _Flat, inputs: Mapping[str, Any], dynamic: Dynamic, ranges: Ranges) -> Any:
    examples = tuple(_traceable(example, dynamic.get(name, {})) for name, example in inputs.items())
    flat.outputs = _try_out(flat, examples)
    dims = {symbol: torch.export.Dim(symbol, min=least, max=most) for symbol, (least, most) in ranges.items()}
    shapes = tuple(
        {index: dims[symbol] for index, symbol in dynamic.get(name, {}).items()} for name in inputs
    )
    # What torch cannot prove of the lengths, it then checks in each run.
    return torch.export.export(
        flat,
        (examples,),
        dynamic_shapes=(shapes,),
        strict=False,
        prefer_deferred_runtime_asserts_over_guards=True,
    )


def _describe(name: str, tensor: Any, symbols: Mapping[str, str]) -> dict[str, Any]:
    dtype = str(tensor.dtype).removeprefix("torch.")
    if dtype not in _dtypes.BY_NAME:
        raise UnsupportedError(f"'{name}' is of type {dtype}, which the broker does not have")
    lengths = map(str, tensor.shape)
    shape = [int(length) if length.isdigit() else symbols.get(length) for length in lengths]
    return {"name": name, "dtype": dtype, "shape": shape}


def _describe_tensors(
    program: Any, flat: _Flat, inputs: Mapping[str, Any], dynamic: Dynamic
) -> dict[str, Any]:
    traced = {node.name: node.meta.get("val") for node in program.graph.nodes}
    taken = dict(zip(inputs, (traced[node] for node in program.graph_signature.user_inputs), strict=True))
    given = zip(flat.outputs or (), program.graph_signature.user_outputs, strict=True)
    symbols = {
        str(taken[name].shape[index]): symbol for name in dynamic for index, symbol in dynamic[name].items()
    }
    return {
        "inputs": [
            _describe(name, taken[name], symbols) | {"example": inputs[name].shape} for name in inputs
        ],
        "outputs": [_describe(name, traced[node], symbols) for name, node in given],
    }


def _describe_weights(module: Any) -> list[dict[str, Any]]:
    """Tied weights are one constant, which the compiler may know by any of their names."""
    state = {name: value for name, value in module.state_dict().items() if isinstance(value, torch.Tensor)}
    ties: dict[object, int] = {}
    weights = []
    for index, (name, tensor) in enumerate(state.items()):
        tie = ties.setdefault((tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()), index)
        layout = {"strides": tensor.stride(), "constant": f"module.{name}", "tie": tie}
        weights.append(_describe(name, tensor, {}) | layout)
    return weights


@contextlib.contextmanager
def _linkable_driver(folder: str) -> Iterator[None]:
    """Inductor links with -lcuda, but a machine with only the driver has libcuda.so.1 and no libcuda.so."""
    loaded = re.search(r"/.*/libcuda\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    if loaded:
        Path(folder, "libcuda.so").symlink_to(loaded[0])
    before = os.environ.get("LIBRARY_PATH")
    os.environ["LIBRARY_PATH"] = f"{before}:{folder}" if before else folder
    try:
        yield
    finally:
        if before is None:
            del os.environ["LIBRARY_PATH"]
        else:
            os.environ["LIBRARY_PATH"] = before


def _compile(program: Any, description: Mapping[str, Any], path: Path) -> None:
    settings = _COMPILER_SETTINGS | {
        "cpp.threads": description["threads"],
        "aot_inductor.metadata": {"infermux": json.dumps(description)},
    }
    with tempfile.TemporaryDirectory(dir=path.parent) as folder, _linkable_driver(folder):
        builder = Path(folder, "model.pt2")
        torch._inductor.aoti_compile_and_package(
            program, package_path=str(builder), inductor_configs=settings
        )
        builder.replace(path)


def export(
    module: Any,
    inputs: Mapping[str, Any],
    path: Path,
    outputs: Sequence[str] | None,
    dynamic: Dynamic | None,
    ranges: Ranges,
    threads: int | None,
    batched: bool,
) -> None:
    if torch.__version__ < OLDEST_TORCH:
        raise UnsupportedError(f"this is PyTorch {torch.__version__}, expected {OLDEST_TORCH} or later")
    if path.suffix != ".pt2":
        raise InvalidArgumentError(f"the path is '{path}', expected one that ends in .pt2")
    if threads is not None and threads < 1:
        raise InvalidArgumentError(f"threads is {threads}, expected at least 1")
    device = _find_device(inputs, module)
    if dynamic is None:
        dynamic = {name: {0: "batch"} for name, example in inputs.items() if example.dim() > 0}
    ranges = {symbol: DEFAULT_RANGE for symbols in dynamic.values() for symbol in symbols.values()} | {
        **ranges
    }
    _check_dimensions(inputs, dynamic, ranges)
    batching = {"max_batch": _most_rows(inputs, dynamic, ranges)} if batched else {}
    flat = _Flat(module, list(inputs), outputs)
    with _evaluating(flat):
        program = _trace(flat, inputs, dynamic, ranges)
        description = {
            "format": FORMAT,
            "torch": str(torch.__version__),
            "device": device,
            "threads": threads or torch.get_num_threads(),
            "ranges": ranges,
            **batching,
            "weights": _describe_weights(module),
            **_describe_tensors(program, flat, inputs, dynamic),
        }
        _compile(program, description, path)
