"""Lent host memory. test_device.py lends device memory."""

import os
from multiprocessing.shared_memory import SharedMemory

import infermux
import numpy as np
import pytest
from support import WAIT_LIMIT, directives, echo, in_forked_child, is_read_in_place


@pytest.fixture
def shared():
    memory = SharedMemory(create=True, size=4096)
    memory.unlink()
    yield memory
    memory.close()  # It raises if anything still refers to the memory.


@pytest.mark.parametrize("is_lent", [True, False])
def test_any_array_in_lent_shared_memory_is_read_in_place(client, gate, shared, is_lent):
    frames = np.ndarray((4, 256), np.float32, shared.buf)
    with client.lend(shared) as loan:
        if not is_lent:
            loan.close()
        assert is_read_in_place(client, gate, frames[2], frames[2]) == is_lent


def test_a_memfd_is_mapped_for_the_caller(client, gate, memfd):
    memfd.truncate(4096)
    with client.lend(memfd.fileno()) as loan:
        x = loan.array[64:128].view(np.float32)
        assert is_read_in_place(client, gate, x, x)
    assert os.pread(memfd.fileno(), 64, 64) == x.tobytes()
    with pytest.raises(infermux.InvalidStateError, match="closed"):
        _ = loan.array


def test_closing_waits_for_the_requests_that_read_it(client, gate, shared):
    loan = client.lend(shared)
    request = client.submit("scripted", directives(gate=gate, x=loan.array.view(np.float32)))
    with pytest.raises(infermux.TimeoutError, match="still reads"):
        loan.close(timeout=0.01)
    gate.open()
    loan.close(WAIT_LIMIT)
    assert request.result(WAIT_LIMIT)["y"].shape == (1024,)


def test_a_loan_lasts_as_long_as_its_client(client, gate, shared):
    x = client.lend(shared).array.view(np.float32)
    assert is_read_in_place(client, gate, x, x)
    del x
    with pytest.raises(BufferError):
        shared.close()
    client.close()


def test_a_forked_child_copies_from_its_parents_loan(client, gate, memfd):
    memfd.truncate(64)
    with client.lend(memfd) as loan:
        x = loan.array.view(np.float32)

        def child():
            assert echo(client, "float32", x).tolist() == [0] * 16
            loan.close(WAIT_LIMIT)

        in_forked_child(child)
        assert is_read_in_place(client, gate, x, x)


def test_what_cannot_be_lent(client, memfd, shared):
    shared.close()
    for memory, words in [(memfd, "empty"), (np.zeros(4), "cannot lend ndarray"), (shared, "closed")]:
        with pytest.raises(infermux.Error, match=words):
            client.lend(memory)
