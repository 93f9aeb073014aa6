"""docs/examples/hello.c in Python. Given a model, it serves that itself."""

import contextlib
import sys

import infermux
import numpy

pixels = numpy.zeros((8, 8), numpy.float32)
pixels[:, 3:5] = 16

with contextlib.ExitStack() as stack:
    socket = stack.enter_context(infermux.serve(sys.argv[1], device="cpu")).socket if sys.argv[1:] else None
    with infermux.connect(socket) as client:
        print("This is a", client.infer("digits", {"x": pixels.reshape(1, 64)})["y"].argmax())
