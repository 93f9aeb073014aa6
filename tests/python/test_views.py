"""Arrays in shared memory."""

import gc

import infermux
import numpy as np
import pytest
from support import X, Y, echo, in_forked_child, is_read_in_place


def test_an_ordinary_array_is_copied_before_submit_returns(client, gate):
    x = np.zeros(4, np.float32)
    assert not is_read_in_place(client, gate, x, x)


def test_an_allocated_array_is_read_in_place(client, gate):
    x = client.empty(4)
    assert is_read_in_place(client, gate, x, x)


def test_a_slice_of_a_view_is_read_in_place(client, gate):
    row = client.infer("affine", {"x": X}, returns="views")["y"].reshape(8)[4:]
    assert not row.flags.owndata and row.tolist() == Y[1]
    assert is_read_in_place(client, gate, row, row)


def test_views_that_cannot_be_read_in_place_are_still_right(harness, client):
    view = client.infer("affine", {"x": X}, returns="views")["y"]
    assert echo(client, "float32", view.T).tolist() == view.T.tolist()
    assert echo(client, "float32", view[0, 1:]).tolist() == Y[0][1:]
    assert echo(client, "float64", view).tolist() == Y
    with harness.broker.connect() as other:
        assert echo(other, "float32", view).tolist() == Y


@pytest.mark.parametrize(("shape", "dtype"), [((), "int64"), ((0, 3), bool), ([2, 3], "bfloat16")])
def test_empty(client, shape, dtype):
    array = client.empty(shape, dtype)
    array[...] = 1
    assert (array.shape, array.dtype) == (tuple(shape), dtype)
    np.testing.assert_array_equal(echo(client, array.dtype.name, array), array, strict=True)


@pytest.mark.parametrize(
    ("shape", "dtype", "error"),
    [
        (-1, "float32", infermux.InvalidArgumentError),
        ((1,) * 17, "float32", infermux.InvalidArgumentError),
        (1 << 40, "float32", infermux.OutOfMemoryError),
        (1, object, infermux.UnsupportedError),
        (1, "int4", infermux.UnsupportedError),
        (1, ">f4", infermux.UnsupportedError),
    ],
)
def test_empty_refuses(client, shape, dtype, error):
    with pytest.raises(error):
        client.empty(shape, dtype)


def test_memory_is_reused_once_the_last_slice_is_gone(harness):
    with harness.broker.connect(class_name="small") as client:
        piece = client.empty(1 << 20, np.uint8)[:1]
        with pytest.raises(MemoryError):
            client.empty(1)
        del piece
        for _ in range(20):
            assert client.infer("sevens", {"size": [4 << 20]}, returns="views")["bytes"][-1] == 7


def test_arrays_outlive_their_client_and_broker(serve, build):
    with serve(build / "tests/models/affine.onnx") as broker, broker.connect() as client:
        x = client.empty(X.shape)
        x[:] = X
        row = client.infer("affine", {"x": x}, returns="views")["y"][1]
        for _ in range(10):
            client.infer("affine", {"x": -X}, returns="views")
    del client, broker
    gc.collect(0)
    x += 1
    assert (x.tolist(), row.tolist()) == ((X + 1).tolist(), Y[1])


def test_a_forked_child_can_use_and_drop_inherited_arrays(client):
    views = [client.infer("affine", {"x": X}, returns="views")["y"]]

    def child():
        assert echo(client, "float32", views[0]).tolist() == Y
        client.close()
        views[0][:] = 0
        views.clear()

    in_forked_child(child)
    assert views[0].tolist() == Y
