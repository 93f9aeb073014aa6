"""Real models in the build's tests/models, each with a function that makes inputs for a number of rows."""

import numpy as np

random = np.random.default_rng(0)


def floats(*shape):
    return random.standard_normal(shape, np.float32)


def images(name, *shape):
    return lambda rows: {name: floats(rows, *shape)}


OCR = "packaged/rapidocr/models/"
CLASSIFIERS = ["forest", "named_classes", "svm", "perceptron", "lightgbm", "xgboost"]
MODELS = {
    OCR + "PP-OCRv6_det_small.onnx": images("x", 3, 64, 96),
    OCR + "PP-OCRv6_rec_small.onnx": images("x", 3, 48, 80),
    OCR + "ch_ppocr_mobile_v2.0_cls_mobile.onnx": images("x", 3, 48, 192),
    "packaged/magika/models/standard_v3_3/model.onnx": lambda rows: {
        "bytes": random.integers(0, 257, (rows, 2048), np.int32)
    },
    **{f"exports/{name}.onnx": images("X", 4) for name in CLASSIFIERS},
    **{
        f"exports/vit_{way}.onnx": images("image", 3, 32, 32)
        for way in ("traced", "dynamo", "qdq", "qoperator")
    },
    **{
        f"exports/attention_{way}.onnx": lambda rows: {"x": floats(5, rows, 16)}
        for way in ("traced", "dynamo")
    },
    **{
        f"exports/gru_{way}.onnx": lambda rows: {"x": floats(5, rows, 16), "h": floats(1, rows, 8)}
        for way in ("traced", "dynamo")
    },
}
