"""No caller can hold the window, an arena, the memory or the connections against the others."""

import select
import socket

import pytest
from gateway_support import MIB, Answer, echo, echo_bytes, eventually, inference, message, scripted, tensor

DATA = bytes(range(256)) * 3000  # Two of these do not fit the small class's arena.


def has_answer(connection):
    return bool(select.select([connection], [], [], 0)[0])


def held_in_the_arena(gate, data=DATA, model="scripted", value=1):
    directives = tensor("INT64", [6], [value, 0, gate.number, 0, 0, 0], name="directives")
    inputs = [directives, tensor("FP32", [len(data) // 4], size=len(data))]
    return inference(model, {"inputs": inputs, "outputs": [{"name": "value"}]}, data)


def test_a_slow_request_holds_up_no_other(gateway, gate):
    slow = gateway.send(scripted(1, gate))
    gate.wait()
    assert gateway.ask(scripted(2)).data == [2]
    gate.open()
    assert Answer(slow).data == [1]


def test_hanging_up_cancels(gateway, gate):
    with gateway.send(scripted(1, gate)):
        gate.wait()
    gate.wait("interrupted")
    gateway.await_requests(in_flight=0)


def test_a_timeout_ends_the_request(gateway, gate):
    assert gateway.ask(scripted(1, gate, timeout=20000)).status == 504
    gateway.await_requests(in_flight=0)


def test_many_requests_wait_for_the_window_and_leave_room_for_other_models(start, gate):
    gateway = start("--class", "small")
    connections = [gateway.send(scripted(i, gate, model="single")) for i in range(12)]
    gateway.await_requests(in_flight=4, waiting=8)
    assert gateway.ask(echo("INT8", [1])).data == [1]
    assert gateway.ask(scripted(model="single", timeout=1000)).is_error(504, "timeout")
    gateway.send(scripted(model="single")).close()
    gate.open()
    assert [Answer(connection).data for connection in connections] == [[i] for i in range(12)]


def test_priority_directives_those_that_wait(start, broker, gate):
    gateway = start("--class", "small")
    with broker.gate() as late, broker.gate() as early:
        for _ in range(4):
            gateway.send(scripted(0, gate, model="single"))
        gateway.await_requests(in_flight=4)
        for waiting, (its_gate, priority) in enumerate([(late, 0), (late, 2), (early, 1)], 1):
            gateway.send(scripted(0, its_gate, model="single", priority=priority))
            gateway.await_requests(in_flight=4, waiting=waiting)
        gate.open()
        early.wait()


@pytest.mark.parametrize("room", ["window", "input arena"])
def test_waiting_has_an_end(start, gate, room):
    gateway = start("--class", "small", "--queue-timeout", "0.05")
    request, count = (
        (scripted(0, gate, model="single"), 4) if room == "window" else (held_in_the_arena(gate), 1)
    )
    for _ in range(count):
        gateway.send(request)
    gateway.await_requests(in_flight=count)
    answer = gateway.ask(request)
    assert answer.is_error(429, room) and answer.headers["Retry-After"]


def test_a_request_waits_for_the_arena_unless_it_can_never_fit(start, gate):
    gateway = start("--class", "small")
    assert gateway.ask(echo_bytes(bytes(2 * MIB))).is_error(413, "arena")
    assert gateway.ask(scripted(filler=32 * MIB)).is_error(507, "arena")
    assert gateway.metric("reruns_total") == 0
    gateway.send(held_in_the_arena(gate))
    gate.wait()
    waiter = gateway.send(echo_bytes(DATA))
    gateway.await_requests(in_flight=1, waiting=1)
    assert gateway.ask(echo("INT8", [1])).data == [1]
    gate.open()
    assert Answer(waiter).binary == DATA


def test_large_requests_leave_room_for_small_ones(start, gate):
    gateway = start("--class", "small")
    for _ in range(2):
        gateway.send(held_in_the_arena(gate, bytes(MIB // 2 - 4096)))
    gateway.await_requests(in_flight=1, waiting=1)
    assert gateway.ask(echo_bytes(DATA[:10000])).binary == DATA[:10000]


def test_a_backlog_leaves_room_in_the_arena_for_as_large_a_request(start, gate):
    gateway = start("--class", "small")
    data = DATA[:200_000]
    backlog = [gateway.send(held_in_the_arena(gate, data, "single", i)) for i in range(8)]
    eventually(lambda: gateway.metric("requests_in_flight") + gateway.metric("requests_waiting") == 8)
    assert gateway.ask(echo_bytes(data)).binary == data
    gate.open()
    assert [Answer(connection).data for connection in backlog] == [[i] for i in range(8)]


def test_a_large_request_goes_before_later_small_ones_of_its_model(start, broker, gate):
    gateway = start("--class", "small")
    with broker.gate() as large, broker.gate() as small:
        gateway.send(held_in_the_arena(gate, DATA[:400_000]))
        gate.wait()
        for waiting, (its_gate, data) in enumerate([(large, DATA), (small, DATA[:100_000])], 1):
            gateway.send(held_in_the_arena(its_gate, data))
            gateway.await_requests(in_flight=1, waiting=waiting)
        gate.open()
        large.wait()


def test_a_waiter_that_leaves_holds_up_nobody(start, gate):
    gateway = start("--class", "small")
    gateway.send(held_in_the_arena(gate, DATA[:400_000], "single"))
    gate.wait()
    large = gateway.send(echo_bytes(DATA))
    gateway.await_requests(in_flight=1, waiting=1)
    small = gateway.send(echo_bytes(DATA[:200_000]))
    gateway.await_requests(in_flight=1, waiting=2)
    large.close()
    assert Answer(small).binary == DATA[:200_000]


def test_a_slow_upload_gives_up_the_arena_and_still_succeeds(start):
    gateway = start("--class", "small")
    request = echo_bytes(DATA)
    slow = gateway.send(request[:10000])
    assert gateway.get("/v2/health/ready").status == 200
    assert gateway.ask(echo_bytes(DATA[::-1])).binary == DATA[::-1]
    slow.sendall(request[10000:])
    assert Answer(slow).binary == DATA


def test_a_slow_reader_loses_its_outputs_to_those_who_need_the_room(start):
    gateway = start("--class", "small")
    slow = gateway.send(scripted(1, filler=16 * MIB))
    eventually(lambda: has_answer(slow))
    assert len(gateway.ask(scripted(2, filler=9 * MIB)).binary) == 9 * MIB
    assert 1 <= gateway.metric("reruns_total") <= 5
    with pytest.raises(ConnectionResetError):
        Answer(slow)


def test_a_slow_upload_loses_its_memory_once_that_is_scarce(start):
    gateway = start("--memory", "1MiB")
    request = echo("INT8", [1] * 230000)
    slow = gateway.send(request[:-1])
    assert gateway.ask(echo("INT8", [1])).data == [1]
    assert Answer(slow).is_error(408, "memory is needed")
    assert gateway.ask(echo("INT8", [1] * 400000)).is_error(429, "--memory")
    assert len(gateway.ask(request).data) == 230000


def test_stalled_callers_are_timed_out(start):
    gateway = start("--client-timeout", "0.3")
    reader = gateway.send(scripted(filler=16 * MIB))
    stalled = [
        gateway.send(request)
        for request in (message("/v2")[:-2], echo("INT8", [1])[:-1], echo_bytes(DATA)[:999])
    ]
    for connection in stalled:
        assert Answer(connection).is_error(408, "stalled")
    eventually(lambda: reader.getsockopt(socket.SOL_SOCKET, socket.SO_ERROR))


def test_idle_connections_make_way_and_busy_ones_do_not(start, broker, gate):
    gateway = start("--max-connections", "3")
    idle = [gateway.send(b"GET /v") for _ in range(6)]
    assert gateway.ask(echo("INT8", [1])).data == [1]
    eventually(lambda: has_answer(idle[0]))
    with broker.gate() as second, broker.gate() as third:
        busy = []
        for its_gate in gate, second, third:
            busy.append(gateway.send(scripted(7, its_gate)))
            its_gate.wait()
        assert Answer(gateway.send(b"")).is_error(503, "--max-connections")
    gate.open()
    assert [Answer(connection).data for connection in busy] == [[7]] * 3
