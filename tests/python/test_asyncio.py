"""Awaiting requests."""

import asyncio
import contextlib
import gc
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import infermux
import numpy as np
import pytest
from support import WAIT_LIMIT, WINDOW, Gate, Harness, X, Y, directives


def run(coroutine):
    return asyncio.run(asyncio.wait_for(coroutine, WAIT_LIMIT), debug=False)


async def started(awaitable, gate):
    task = asyncio.ensure_future(awaitable)
    await asyncio.sleep(0)
    gate.wait()
    return task


async def value_of(client, value):
    return (await client.infer_async("scripted", directives(value)))["value"]


def fill_input_arena(client):
    arrays = []
    for power in reversed(range(32)):
        with contextlib.suppress(infermux.OutOfMemoryError):
            while True:
                arrays.append(client.empty(1 << power, "uint8"))
    return arrays


def test_more_tasks_than_the_window_need_no_thread(harness):
    async def main():
        async with harness.broker.connect(class_name="small") as client:
            values = await asyncio.gather(*(value_of(client, value) for value in range(1000)))
        return values, threading.active_count()

    assert run(main()) == (list(range(1000)), threading.active_count())


def test_a_task_waits_for_no_other(client, gate):
    async def main():
        slow = await started(client.infer_async("scripted", directives(1, gate)), gate)
        assert (await client.infer_async("affine", {"x": X}))["y"].tolist() == Y
        with pytest.raises(infermux.ExecutionFailedError):
            await client.infer_async("lookup", {"index": [9]})
        assert not slow.done()
        gate.open()
        assert (await slow)["value"] == 1

    run(main())


def test_several_tasks_await_one_request(client, gate):
    async def main():
        request = client.submit("scripted", directives(4, gate))
        tasks = [await started(request, gate) for _ in range(2)]
        gate.open()
        return [outputs["value"] for outputs in [*await asyncio.gather(*tasks), await request]]

    assert run(main()) == [4, 4, 4]


@pytest.mark.parametrize("method", ["infer_async", "submit"])
def test_cancelling_a_task_cancels_its_request(client, gate, method):
    async def main():
        task = await started(getattr(client, method)("scripted", directives(gate=gate)), gate)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        gate.wait("interrupted")
        return await value_of(client, 2)

    assert run(main()) == 2


def test_a_timeout_cancels_the_request(client, gate):
    async def main():
        task = await started(client.infer_async("scripted", directives(gate=gate), timeout=0.05), gate)
        with pytest.raises(infermux.TimeoutError, match="no result"):
            await task

    run(main())
    gate.wait("interrupted")


def test_tasks_that_wait_for_room_may_time_out_or_be_cancelled(harness, gate):
    async def main(client):
        blocked = [client.submit("single", directives(gate=gate)) for _ in range(WINDOW)]
        first, second = (asyncio.ensure_future(value_of(client, value)) for value in (1, 2))
        with pytest.raises(infermux.TimeoutError, match="not sent"):
            await client.infer_async("scripted", directives(), timeout=0.01)
        first.cancel()
        gate.open()
        await asyncio.gather(*(asyncio.ensure_future(request) for request in blocked))
        return await second

    with harness.broker.connect(class_name="small") as client:
        assert run(main(client)) == 2


async def backlog(client, gate, count, model="single", x=None):
    tasks = [asyncio.ensure_future(client.infer_async(model, directives(i, gate, x=x))) for i in range(count)]
    await asyncio.sleep(0)
    gate.wait()
    return tasks


async def values_of(tasks):
    return [outputs["value"] for outputs in await asyncio.gather(*tasks)]


@pytest.mark.parametrize(("class_name", "floats"), [("default", 0), ("small", 50_000)])
def test_a_backlog_holds_up_no_other_model(harness, gate, class_name, floats):
    async def main(client):
        tasks = await backlog(client, gate, 200, x=x)
        assert (await client.infer_async("float32", {"x": x}))["y"].shape == x.shape
        assert client.infer("float32", {"x": x}, timeout=WAIT_LIMIT)["y"].shape == x.shape
        gate.open()
        return await values_of(tasks)

    x = np.ones(floats, "float32")
    with harness.broker.connect(class_name=class_name) as client:
        assert run(main(client)) == list(range(200))


def test_a_large_task_goes_before_later_small_ones(harness, gate):
    async def send(client, name, floats):
        await client.infer_async("single", directives(x=np.ones(floats, "float32")))
        ended.append(name)

    async def main(client):
        tasks = await backlog(client, gate, 1, x=np.ones(100_000, "float32"))
        tasks.append(asyncio.ensure_future(send(client, "large", 200_000)))
        await asyncio.sleep(0)
        thread = asyncio.ensure_future(
            asyncio.to_thread(client.infer, "single", directives(x=np.ones(10, "float32")), timeout=0.05)
        )
        tasks.append(asyncio.ensure_future(send(client, "small", 10)))
        with pytest.raises(infermux.TimeoutError, match="not sent"):
            await thread
        gate.open()
        await asyncio.gather(*tasks)

    ended = []
    with harness.broker.connect(class_name="small") as client:
        run(main(client))
    assert ended == ["large", "small"]


def test_a_blocking_call_gets_past_the_tasks_of_the_loop_that_it_blocks(harness, gate):
    async def main(client):
        tasks = await backlog(client, gate, 3 * WINDOW)
        gate.open()
        assert client.infer("single", directives(7), timeout=WAIT_LIMIT)["value"] == 7
        return await values_of(tasks)

    with harness.broker.connect(class_name="small") as client:
        assert run(main(client)) == list(range(3 * WINDOW))


@pytest.mark.parametrize("closes", [False, True])
def test_a_task_hears_of_room_that_no_result_brings(harness, gate, closes):
    async def main(client):
        blocked = client.submit("scripted", directives(gate=gate))
        filler = fill_input_arena(client)
        task = await started(value_of(client, 1), gate)
        for _ in range(10):  # It takes a few turns of the loop to queue up.
            await asyncio.sleep(0)
        assert not task.done()
        if closes:
            client.close()
            with pytest.raises(infermux.InvalidStateError, match="closed"):
                await task
        else:
            filler.clear()
            assert await task == 1 and not blocked.done()

    with harness.broker.connect(class_name="small") as client:
        run(main(client))


def test_close_ends_waiting_tasks(client, gate):
    async def main():
        task = await started(client.infer_async("scripted", directives(gate=gate)), gate)
        client.close()
        with pytest.raises(infermux.InvalidStateError, match="closed"):
            await task

    run(main())


def test_a_lost_broker_ends_waiting_tasks(serve, build, tmp_path):
    async def main(harness, gate):
        task = await started(harness.broker.connect().infer_async("scripted", directives(gate=gate)), gate)
        harness.broker.stop()
        with pytest.raises(infermux.BrokerLostError):
            await task

    config = {"drain_seconds": 0, "models": [{"path": f"{build}/tests/plugins/scripted.so"}]}
    with Harness(serve, build, tmp_path, config) as harness:
        run(main(harness, Gate(tmp_path)))


def test_loops_and_blocking_threads_share_a_client(client):
    async def awaiting():
        return [await value_of(client, value) for value in range(300)]

    def blocking(method):
        return [method("scripted", directives(value))["value"] for value in range(300)]

    with ThreadPoolExecutor(4) as pool:
        jobs = [pool.submit(run, awaiting()) for _ in range(2)]
        jobs += [pool.submit(blocking, client.infer)]
        jobs += [pool.submit(blocking, lambda *arguments: client.submit(*arguments).result())]
        assert [job.result(WAIT_LIMIT) for job in jobs] == [list(range(300))] * 4


def test_loops_leave_no_descriptor_behind(client):
    def count_after_a_loop():
        loop = asyncio.new_event_loop()
        assert loop.run_until_complete(value_of(client, 1)) == 1
        loop.close()
        gc.collect(1)
        return len(os.listdir("/proc/self/fd"))  # noqa: PTH208

    assert count_after_a_loop() >= count_after_a_loop()
