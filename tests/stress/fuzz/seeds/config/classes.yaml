models: [{path: a.so}]
classes:
  - name: web
    clients: 256
    window: 4
    weight: 2
    priority: 1
    lent_bytes: 1MiB
    pinned: 0
    host_arena: {input: 64KiB, output: 1GiB}
    device_arena: {count: 8, input: 64MiB, output: 16MiB}
  - {}
