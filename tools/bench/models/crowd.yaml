# Room for a thousand clients. `make bench` copies this beside the model.
models:
  - path: relu.onnx
classes:
  - clients: 1024
