socket: run/socket
device: cuda:1
lane: nng
spin_us: 5
workers: 4
max_batch: 8
drain_seconds: 1
libtorch: torch/lib
onnxruntime: libonnxruntime.so
device_export: vmm
pinned_bytes: 1GiB
users: [0]
groups: [0]
models: [{path: a.pt2}]
