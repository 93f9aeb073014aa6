"""A Python model inside its runner: finding it in its file, and holding its results to its example."""

import copy
import importlib.util
import inspect
import linecache
import sys
import types
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import _dtypes, _model_values
from ._errors import Error
from ._model import Declaration, declaration_of
from ._model_values import Layout, Received

Replies = dict[str, tuple[int, Any]]


class ModelError(Exception):
    """The model breaks a rule. Its message says it all, so no traceback goes with it."""


def execute_file(path: str, source: bytes) -> types.ModuleType:
    """`source` is what the file held when the broker loaded it, so tracebacks must quote that too."""
    stem = Path(path).stem
    # pickle finds a class by its module's name, which must lead here.
    module = types.ModuleType("__infermux_model__" if stem in sys.modules or "." in stem else stem)
    module.__file__ = path
    sys.path.insert(0, str(Path(path).resolve().parent))
    sys.modules[module.__name__] = module
    code = compile(source, path, "exec", dont_inherit=True)
    linecache.cache[path] = len(source), None, importlib.util.decode_source(source).splitlines(True), path
    exec(code, vars(module))
    return module


def find_model(module: types.ModuleType, attribute: str | None) -> tuple[Any, Declaration]:
    file = Path(str(module.__file__)).name
    marked = {name: value for name, value in vars(module).items() if declaration_of(value)}
    own = {name: value for name, value in marked.items() if value.__module__ == module.__name__} or marked
    if not marked:
        raise ModelError(
            f"{file} has no function or class with @infermux.model(example=...) at its top level"
        )
    if attribute and attribute not in marked:
        raise ModelError(f"{file} has no model '{attribute}', but it has {', '.join(marked)}")
    if not attribute and len({id(value) for value in own.values()}) > 1:
        raise ModelError(f"{file} has the models {', '.join(own)}; name one, as in {file}:{next(iter(own))}")
    target = marked[attribute or next(iter(own))]
    declaration = declaration_of(target)
    assert declaration
    return target, declaration


def _place_of(function: Any) -> str:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return f"{Path(code.co_filename).name}:{code.co_firstlineno}" if code else repr(function)


class HostedModel:
    def __init__(self, target: Any, declaration: Declaration, options: Mapping[str, str]) -> None:
        is_class = isinstance(target, type)
        if options and not is_class:
            raise ModelError(f"{_place_of(target)}: it is a function, and only a class takes options")
        self._call = target(**options) if is_class else target
        if not callable(self._call):
            raise ModelError(f"the class {target.__name__} needs a method __call__")
        self._function = getattr(self._call, "forward", self._call.__call__) if is_class else target
        self._place = _place_of(self._function)
        self._is_batched = declaration.is_batched
        self._inputs = self._find_layouts("the example's input", declaration.example)
        adapters = {name: _model_values.make_adapter(value) for name, value in declaration.example.items()}
        self._adapters = [(name, adapt) for name, adapt in adapters.items() if adapt]
        if self._is_batched and not self._inputs:
            raise ModelError(f"{self._place}: a batched model needs an input")
        result = self._call(**copy.deepcopy(declaration.example))
        self._outputs = self._find_layouts("output", self._name_outputs(result))
        self._check_outputs(result, self._count_rows(declaration.example))

    def _find_layouts(self, noun: str, values: Mapping[str, Any]) -> dict[str, Layout]:
        layouts = {}
        for name, value in values.items():
            try:
                layouts[name] = Layout.of(value)
            except Error as error:
                raise ModelError(f"{self._place}: {noun} '{name}': {error}") from None
            if self._is_batched and layouts[name].rank == 0:
                raise ModelError(f"{self._place}: {noun} '{name}' has no rows, which batched=True needs")
        return layouts

    def _name_outputs(self, result: Any) -> Mapping[str, Any]:
        if isinstance(result, Mapping) and result and all(isinstance(name, str) for name in result):
            return result
        if result is None or isinstance(result, (tuple, Mapping, types.GeneratorType, types.CoroutineType)):
            raise ModelError(
                f"{self._place}: it returned {'None' if result is None else 'a ' + type(result).__name__}, "
                "expected one array, tensor or text, or a dict from names to those"
            )
        return {"output": result}

    def _count_rows(self, inputs: Mapping[str, Any]) -> int | None:
        return len(next(iter(inputs.values()))) if self._is_batched and inputs else None

    def _conform(self, name: str, value: Any, rows: int | None) -> tuple[int, Any]:
        layout = self._outputs[name]
        try:
            array = layout.conform(value)
            if rows is not None and len(array) != rows:
                raise ModelError(
                    f"it has {len(array)} rows for {rows} of input, and batched=True needs as many"
                )
            return layout.element.number, _dtypes.encode(array, layout.element)
        except (Error, ModelError) as error:
            raise ModelError(f"{self._place}: output '{name}': {error}") from None

    def _check_outputs(self, result: Any, rows: int | None) -> Replies:
        outputs = {"output": result} if type(result) is np.ndarray else self._name_outputs(result)
        if outputs.keys() != self._outputs.keys():
            raise ModelError(
                f"{self._place}: it returned {list(outputs)}, but {list(self._outputs)} for the example"
            )
        replies = {}
        for name, layout in self._outputs.items():
            value = outputs[name]
            # The usual case is written out, since converting would double the time of a small request.
            if (
                type(value) is np.ndarray
                and value.dtype is layout.native_dtype
                and value.ndim == layout.rank
                and value.flags.c_contiguous
                and (rows is None or len(value) == rows)
            ):
                replies[name] = layout.element.number, value
            else:
                replies[name] = self._conform(name, value, rows)
        return replies

    def describe(self) -> dict[str, Any]:
        try:
            parameters = inspect.signature(self._function).parameters
        except ValueError:  # Compiled code may have none.
            parameters = types.MappingProxyType({})
        defaults = {name for name, each in parameters.items() if each.default is not each.empty}
        # A batch's rows are those of its inputs, so it needs one for sure.
        optional = set() if self._is_batched and defaults >= self._inputs.keys() else defaults
        return {
            "inputs": [layout.describe(name, name in optional) for name, layout in self._inputs.items()],
            "outputs": [layout.describe(name) for name, layout in self._outputs.items()],
            "batched": self._is_batched,
            "takes_weights": hasattr(self._call, "update_weights"),
        }

    def run(self, inputs: dict[str, Any]) -> Replies:
        for name, adapt in self._adapters:
            if name in inputs:
                inputs[name] = adapt(inputs[name])
        rows = self._count_rows(inputs)
        return self._check_outputs(self._call(**inputs), rows)

    def update_weights(self, weights: Mapping[str, Received]) -> None:
        self._call.update_weights({name: _model_values.decode(value) for name, value in weights.items()})
