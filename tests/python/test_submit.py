"""Pipelined requests."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import infermux
import pytest
from support import WAIT_LIMIT, WINDOW, Gate, Harness, X, Y, directives, eventually


@pytest.fixture
def small(harness):
    with harness.broker.connect(class_name="small") as client:
        yield client


def test_a_plain_loop_of_submits_waits_for_room(small):
    requests = [small.submit("scripted", directives(value)) for value in range(10_000)]
    assert [request.result()["value"] for request in reversed(requests)] == list(range(10_000))[::-1]


def test_collected_outputs_leave_the_arena(small):
    requests = [small.submit("sevens", {"size": [1 << 19]}) for _ in range(40)]
    assert all(request.result()["bytes"][-1] == 7 for request in requests)


def test_results_arrive_in_submission_order_unless_unordered(client, gate):
    slow = client.submit("scripted", directives(1, gate))
    behind = client.submit("scripted", directives(2))
    free = client.submit("scripted", directives(3), unordered=True)
    assert free.result(WAIT_LIMIT)["value"] == 3
    with pytest.raises(infermux.TimeoutError):
        behind.result(0.02)
    assert not slow.done() and not behind.done()
    arrivals = client.as_completed([behind, slow, free], WAIT_LIMIT)
    assert next(arrivals) is free
    gate.open()
    assert list(arrivals) == [slow, behind]
    assert list(client.as_completed([behind, slow, free])) == [free, slow, behind]


def test_as_completed_refuses(client, small, gate):
    request = client.submit("scripted", directives(gate=gate))
    with pytest.raises(infermux.TimeoutError, match="1 request"):
        next(client.as_completed([request], 0.01))
    with pytest.raises(infermux.InvalidArgumentError, match="another client"):
        next(small.as_completed([request]))


def test_a_failure_belongs_to_its_request(client):
    bad, good = (client.submit("lookup", {"index": [index]}) for index in (9, 1))
    eventually(good.done)
    assert good.result() is good.result() and good.result()["y"] == 20
    for _ in range(2):
        with pytest.raises(infermux.ExecutionFailedError):
            bad.result()


def test_a_full_window(small, gate):
    requests = [small.submit("single", directives(value, gate)) for value in range(WINDOW)]
    with pytest.raises(infermux.WouldBlockError, match="window"):
        small.submit("affine", {"x": X}, timeout=0)
    with pytest.raises(infermux.TimeoutError, match="window"):
        small.submit("affine", {"x": X}, timeout=0.01)
    gate.open()
    assert small.submit("affine", {"x": X}).result()["y"].tolist() == Y
    assert all(request.done() for request in requests)


def test_a_thread_gets_its_result_while_another_collects(client, gate):
    slow = client.submit("scripted", directives(1, gate), unordered=True)
    with ThreadPoolExecutor(2) as pool:
        waiters = [pool.submit(slow.result) for _ in range(2)]
        for value in range(50):
            assert client.submit("scripted", directives(value)).result(WAIT_LIMIT)["value"] == value
        gate.open()
        assert waiters[0].result(WAIT_LIMIT) is waiters[1].result(WAIT_LIMIT)


def test_map_is_lazy_and_ordered(client):
    values = itertools.count()
    results = client.map("scripted", map(directives, values), ["value"], ahead=4)
    assert [outputs["value"] for outputs in itertools.islice(results, 100)] == list(range(100))
    assert next(values) == 103
    assert len(list(client.map("scripted", [directives()] * 3))) == 3


def test_map_waits_behind_no_other_result(client, gate):
    client.submit("single", directives(gate=gate))
    with ThreadPoolExecutor(1) as pool, gate:
        assert len(pool.submit(list, client.map("affine", [{"x": X}] * 3)).result(WAIT_LIMIT)) == 3


def is_held_back(broker, name):
    clients = infermux.report("clients", broker.socket)
    return any(client["name"] == name and "window" in client["limits"] for client in clients)


@pytest.mark.parametrize("method", ["infer", "map", "submit"])
def test_a_backlog_leaves_room_for_another_model(harness, gate, method):
    inputs = [directives(value, gate) for value in range(2 * WINDOW)]
    client = harness.broker.connect(class_name="small", name=f"backlog-{method}")
    backlogs = {
        "infer": lambda: list(pool.map(lambda each: client.infer("single", each), inputs)),
        "map": lambda: list(client.map("single", [directives(), *inputs]))[1:],
        "submit": lambda: [
            request.result() for request in [client.submit("single", each) for each in inputs]
        ],
    }
    with client, ThreadPoolExecutor(len(inputs) + 1) as pool, gate:
        client.describe("affine")
        backlog = pool.submit(backlogs[method])
        eventually(lambda: is_held_back(harness.broker, f"backlog-{method}"))
        assert client.infer("affine", {"x": X}, timeout=WAIT_LIMIT)["y"].tolist() == Y
        gate.open()
        assert [outputs["value"] for outputs in backlog.result(WAIT_LIMIT)] == list(range(len(inputs)))


def test_leaving_map_cancels_what_is_in_flight(client, gate):
    results = client.map("scripted", [directives(), directives(gate=gate)])
    next(results)
    gate.wait()
    results.close()
    gate.wait("interrupted")


def test_close_abandons_only_unfinished_requests(client, gate):
    finished, unfinished = (client.submit("scripted", directives(1, held)) for held in (None, gate))
    eventually(finished.done)
    client.close()
    assert finished.result()["value"] == 1 and unfinished.done()
    with pytest.raises(infermux.InvalidStateError, match="closed"):
        unfinished.result()


def test_a_lost_broker_fails_what_is_in_flight(serve, build, tmp_path):
    config = {"drain_seconds": 0, "models": [{"path": f"{build}/tests/plugins/scripted.so"}]}
    with Harness(serve, build, tmp_path, config) as harness, harness.broker.connect() as client:
        gate = Gate(tmp_path)
        request = client.submit("scripted", directives(gate=gate))
        gate.wait()
        harness.broker.stop()
        with pytest.raises(infermux.BrokerLostError):
            request.result()
        with pytest.raises(infermux.UnavailableError):
            client.submit("scripted", directives(), timeout=0)
