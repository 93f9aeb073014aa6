"""Small ONNX models, written from their text form."""

import json
import re
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

MIB = 1 << 20


def save(path, graph, weights=None, metadata=None, is_external=False, opset=17):
    model = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": {opset}]> test {graph}')
    model.graph.initializer.extend(
        numpy_helper.from_array(value, name) for name, value in (weights or {}).items()
    )
    onnx.helper.set_model_props(model, metadata or {})
    if is_external:
        path.with_suffix(".data").unlink(missing_ok=True)
    onnx.save(model, path, save_as_external_data=is_external, location=path.stem + ".data")
    return path


def save_scaling(path, factor, size=1 / 16, **options):
    """y = factor * x, through a matrix of about `size` MiB. Returns how wide x is."""
    width = int((size * MIB / 4) ** 0.5)
    graph = f"(float[n, {width}] x) => (float[n, {width}] y) {{ y = MatMul(x, w) }}"
    save(path, graph, {"w": np.eye(width, dtype="f") * factor}, **options)
    return width


def factor_of(client, model, width=128, **options):
    y = client.infer(model, {"x": np.ones((1, width), "f")}, **options)["y"]
    assert (y == y[0, 0]).all()
    return y[0, 0]


def write_config(folder, models, **settings):
    (path := folder / "broker.yaml").write_text(json.dumps({"models": models, **settings}, default=str))
    return path


def memory_of(pid, field, file="status"):
    """In MiB."""
    return (
        int(re.search(rf"^{field}:\s+(\d+)", Path(f"/proc/{pid}/{file}").read_text(), re.MULTILINE)[1]) / 1024
    )
