models:
  - &first
    path: a.onnx
    device: cpu
    options: &options {threads: 1}
    warm_up: {x: [1, 64], y: []}
    max_batch: 32
    pad: {x: {dimension: 1, value: -inf}}
    probe: {x: {shape: [1, 2], max_shape: [4, 8], range: [0, 1.5]}, y: {values: [1, 2]}}
  - {name: "b", plugin: b.so, instances: 2, host_staging: 4MiB, device_staging: 2MiB, options: *options}
