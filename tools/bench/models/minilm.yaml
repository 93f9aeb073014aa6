# `make bench` copies this beside the model.
models:
  - path: minilm.onnx
    pad:
      input_ids: {dimension: 1, value: 0}
      attention_mask: {dimension: 1, value: 0}
      token_type_ids: {dimension: 1, value: 0}
