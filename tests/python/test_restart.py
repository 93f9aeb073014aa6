"""Clients carry on when the supervisor restarts the broker."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import infermux
import pytest
from support import WAIT_LIMIT, Gate, Harness, X, directives, in_forked_child, is_read_in_place, kill_broker

V = X.ravel()
STRIDED = X[:, 0]


class Outage:
    """A broker whose restart takes until `end`."""

    def __init__(self, serve, build, folder):
        self.gate = Gate(folder)
        self.gate.open()
        model = {"path": f"{build}/tests/plugins/scripted.so", "options": {"load_gate": self.gate.number}}
        self.broker = Harness(serve, build, folder, {"models": [model]}).broker

    def begin(self):
        self.gate.close()
        kill_broker(self.broker)
        self.gate.wait()

    def end(self):
        self.gate.open()


@pytest.fixture
def outage(serve, build, tmp_path):
    outage = Outage(serve, build, tmp_path)
    with outage.broker, outage.gate:
        yield outage


@pytest.fixture
def client(outage):
    """It would wait for a broker for ever, so that only a call's own timeout can end the wait."""
    with outage.broker.connect(timeout=None) as client:
        client.infer("scripted", directives())
        yield client


def by_infer(client, inputs, timeout=None):
    return client.infer("scripted", inputs, timeout=timeout)


def by_submit(client, inputs, timeout=None):
    return client.submit("scripted", inputs, timeout=timeout).result()


def by_asyncio(client, inputs, timeout=None):
    return asyncio.run(client.infer_async("scripted", inputs, timeout=timeout))


WAYS = [by_infer, by_submit, by_asyncio]


@pytest.mark.parametrize("call", WAYS)
def test_a_request_in_flight_is_lost_and_the_next_is_served(outage, client, tmp_path, call):
    with ThreadPoolExecutor(1) as pool, Gate(tmp_path) as gate:
        lost = pool.submit(call, client, directives(gate=gate))
        gate.wait()
        kill_broker(outage.broker)
        assert isinstance(lost.exception(WAIT_LIMIT), infermux.BrokerLostError)
    assert call(client, directives(7))["value"] == 7
    status = infermux.report("status", outage.broker.socket)
    assert (status["restarts"], status["requests"]["succeeded"]) == (1, 1)


@pytest.mark.parametrize("timeout", [None, WAIT_LIMIT])
def test_calls_wait_through_a_restart(outage, client, timeout):
    outage.begin()
    with ThreadPoolExecutor(len(WAYS)) as pool:
        calls = [pool.submit(call, client, directives(value), timeout) for value, call in enumerate(WAYS)]
        time.sleep(0.05)
        were_waiting = not any(call.done() for call in calls)
        outage.end()
        assert were_waiting and [call.result(WAIT_LIMIT)["value"] for call in calls] == [0, 1, 2]


def test_a_timeout_ends_the_wait(outage, client):
    with outage.broker.connect(timeout=None) as unused:
        outage.begin()
        for call in WAYS:
            for caller, x in (client, V), (client, STRIDED), (unused, V):
                with pytest.raises(infermux.UnavailableError):
                    call(caller, directives(x=x), 0.02)


def test_without_a_timeout_it_waits_as_long_as_connect(outage):
    with outage.broker.connect(timeout=0) as client:
        client.infer("scripted", directives())
        outage.broker.stop()
        for call in WAYS:
            for x in V, STRIDED:
                with pytest.raises(infermux.UnavailableError):
                    call(client, directives(x=x))


def test_the_event_loop_runs_during_a_restart(outage, client):
    async def main(*clients):
        tasks = [
            asyncio.create_task(each.infer_async("scripted", directives(5, x=STRIDED))) for each in clients
        ]
        await asyncio.sleep(0.05)
        assert not any(task.done() for task in tasks)
        outage.end()
        assert [outputs["y"].tolist() for outputs in await asyncio.gather(*tasks)] == [[0, 4]] * len(clients)

    with outage.broker.connect(timeout=None) as unused:
        outage.begin()
        asyncio.run(main(client, unused))
    outage.begin()
    in_forked_child(lambda: asyncio.run(main(client)))


def test_host_memory_stays_valid_and_links_do_not(outage, client):
    allocated = client.empty(V.shape)
    allocated[:] = V
    view = client.infer("scripted", directives(x=V), returns="views")["y"]
    source = client.submit("scripted", directives(x=V), returns="resident")
    while infermux.report("status", outage.broker.socket)["requests"]["succeeded"] < 3:
        pass
    kill_broker(outage.broker)
    with pytest.raises(infermux.StateLostError):
        client.infer("scripted", directives(x=source.output("y")))
    for _ in range(3):
        client.infer("scripted", directives(x=-V), returns="views")
    for array in allocated, view:
        assert array.tolist() == client.infer("scripted", directives(x=array))["y"].tolist() == V.tolist()


def test_lent_memory_is_copied_until_it_is_lent_again(outage, client, memfd, tmp_path):
    memfd.truncate(V.nbytes)
    for is_lent_to_this_broker in False, True:
        with client.lend(memfd) as loan, Gate(tmp_path) as gate:
            x = loan.array.view("float32")
            x[:] = V
            if not is_lent_to_this_broker:
                kill_broker(outage.broker)
            assert is_read_in_place(client, gate, x, x) == is_lent_to_this_broker


def test_a_new_broker_may_have_other_types(serve, build, tmp_path):
    def start(dtype):
        model = {"path": f"{build}/tests/plugins/echo.so", "options": {"dtype": dtype}}
        return Harness(serve, build, tmp_path, {"models": [model]}, socket=tmp_path / "socket")

    with start(1) as harness:
        client = harness.broker.connect()
        assert client.infer("echo", {"x": [1]})["y"].dtype == "float32"
    with start(7), client:
        assert client.infer("echo", {"x": [1]})["y"].dtype == "int64"


def test_an_evicted_client_stays_out(outage, client):
    (entry,) = infermux.report("clients", outage.broker.socket)
    infermux.report(f'{{"command": "evict", "id": {entry["id"]}}}', outage.broker.socket)
    for call in WAYS:
        with pytest.raises(infermux.EvictedError):
            call(client, directives())


def test_serve_can_do_without_the_supervisor(serve, build):
    with serve(build / "tests/plugins/scripted.so", no_supervisor=True) as broker:
        assert not infermux.report("status", broker.socket)["supervisor_pid"]
