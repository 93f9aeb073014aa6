"""ONNX Runtime in this process, as the reference for what a broker returns."""

import json

import numpy as np
import onnxruntime


def open_session(model):
    """Takes a path or a model's bytes. One thread, like `one_thread_config`, so that sums have one order."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    source = model if isinstance(model, bytes) else str(model)
    return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])


def run_session(session, inputs):
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(names, inputs), strict=True))


def pack_sequences(values):
    """Replaces each list of arrays with the two tensors that stand for it in a broker."""
    packed = dict(values)
    for name, members in values.items():
        if isinstance(members, list):
            rank = max(member.ndim for member in members)
            packed[name] = np.concatenate([member.ravel() for member in members])
            shapes = [member.shape + (-1,) * (rank - member.ndim) for member in members]
            packed[f"{name}.shapes"] = np.array(shapes, "int64").reshape(len(members), rank)
    return packed


def one_thread_config(folder, paths):
    """Writes a broker's config that serves each file under its stem."""
    models = [{"path": str(path), "options": {"threads": 1}} for path in paths]
    config = folder / "broker.yaml"
    config.write_text(json.dumps({"models": models}, ensure_ascii=False), encoding="utf-8")
    return config


def contents(arrays):
    """Equal for two sets of outputs only if their names, types, shapes and bytes are."""
    return {
        name: (array.dtype, array.shape, array.tolist() if array.dtype == object else array.tobytes())
        for name, array in arrays.items()
    }
