"""Clients in other processes, after the parent has connected."""

import asyncio
import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import infermux
import pytest
import torch
from support import WAIT_LIMIT, X, Y, client_names, directives, eventually, in_forked_child, run_script


def test_a_pickled_client_connects_on_first_use(harness):
    with harness.broker.connect(name="pickled", class_name="small") as client:
        copy = pickle.loads(pickle.dumps(client))
    eventually(lambda: "pickled" not in client_names(harness.broker))
    with copy, pytest.raises(MemoryError):
        copy.empty(1 << 20)
    assert copy.__reduce__() == client.__reduce__()


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_a_pool_gets_clients_and_returns_errors(client, method):
    client.infer("affine", {"x": X})
    with multiprocessing.get_context(method).Pool(2) as pool:
        results = pool.starmap_async(client.infer, [("scripted", directives(value)) for value in range(6)])
        assert [outputs["value"] for outputs in results.get(WAIT_LIMIT)] == list(range(6))
        with pytest.raises(infermux.NotFoundError, match="absent"):
            pool.apply(client.infer, ("absent", {}))


def test_a_child_has_none_of_its_parents_requests(client, gate):
    request = client.submit("scripted", directives(3, gate))

    def child():
        request.cancel()
        for use in (request.result, lambda: client.infer("float32", {"x": request.output("y")})):
            with pytest.raises(infermux.InvalidStateError, match="parent"):
                use()
        assert client.submit("affine", {"x": X}).result(WAIT_LIMIT)["y"].tolist() == Y
        assert asyncio.run(client.infer_async("affine", {"x": X}, timeout=WAIT_LIMIT))["y"].tolist() == Y

    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(request.result)
        gate.wait()
        try:
            in_forked_child(child)
        finally:
            gate.open()
        assert waiter.result(WAIT_LIMIT)["value"] == 3


def test_a_child_that_exits_normally_leaves_the_parent_connected(harness):
    source = """
import os, sys, infermux
with infermux.connect(sys.argv[1]) as client:
    view = client.infer("no_inputs", {}, returns="views")["y"]
    request = client.submit("no_inputs", {})
    if os.fork() == 0:
        sys.exit()
    os.wait()
    print(view, request.result()["y"], client.infer("no_inputs", {})["y"])
"""
    assert run_script(source, harness.broker.socket) == "[3. 4.] [3. 4.] [3. 4.]\n"


class Doubled(torch.utils.data.Dataset):
    def __init__(self, client):
        self.client = client

    def __len__(self):
        return 20

    def __getitem__(self, index):
        return self.client.infer("affine", {"x": torch.full((1, 4), index)})["y"][0, 0]


def test_data_loader_workers(client):
    dataset = Doubled(client)
    assert dataset[0] == 1
    loader = torch.utils.data.DataLoader(dataset, batch_size=5, num_workers=2, timeout=WAIT_LIMIT)
    assert torch.cat(list(loader)).tolist() == list(range(1, 40, 2))
