"""Whatever the broker batches or pads gives the same results, and the same failures, as it does alone.

$INFERMUX_TEST_SEED is the first graph, and $INFERMUX_TEST_SEEDS is how many there are.
"""

import os
from collections import Counter

import infermux
import numpy as np
from random_graphs import RandomGraph
from support import WAIT_LIMIT, Gate, Harness, directives

FIRST, COUNT = int(os.environ.get("INFERMUX_TEST_SEED", 0)), int(os.environ.get("INFERMUX_TEST_SEEDS", 1000))
GRAPHS_AT_ONCE, CROWDS = 20, 2
SETTINGS = {"max_batch": 16, "host_staging": "64MiB", "options": {"threads": 1}}


def outcome(request):
    try:
        return request.result(WAIT_LIMIT)
    except infermux.ExecutionFailedError:
        return None


def agree(batched, alone):
    if batched is None or alone is None:
        return batched is alone
    return all(
        batched[name].shape == y.shape
        and np.allclose(
            batched[name], y, 1e-3, 1e-3 * np.abs(y[np.isfinite(y)]).max(initial=0.01), equal_nan=True
        )
        for name, y in alone.items()
    )


def load(harness, seeds):
    """Returns the graphs that the runtime accepts, by name."""
    graphs = {}
    for seed in seeds:
        graph, path = RandomGraph(seed), harness.folder / f"{seed}.onnx"
        path.write_bytes(graph.model.SerializeToString())
        try:
            infermux.load(path, socket=harness.broker.socket, **SETTINGS)
            graphs[path.stem] = graph
        except (infermux.InvalidArgumentError, infermux.UnsupportedError):
            pass
        path.unlink()
    return graphs


def find_disagreements(harness, client, crowds):
    """The only worker waits at a gate, so that each model's crowd is there to be batched."""
    with Gate(harness.folder) as gate:
        holder = client.submit("scripted", directives(gate=gate))
        gate.wait()
        requests = [
            (name, inputs, client.submit(name, inputs)) for name, crowd in crowds.items() for inputs in crowd
        ]
    holder.result(WAIT_LIMIT)
    gate.close()
    results = [(name, inputs, outcome(request)) for name, inputs, request in requests]
    # What becomes of a NaN differs between a kernel's vector and scalar paths, so it is only a neighbour.
    return {
        name
        for name, inputs, batched in results
        if not np.isnan(inputs["x"]).any() and not agree(batched, outcome(client.submit(name, inputs)))
    }


def test_batching_and_padding_change_nothing(serve, build, tmp_path):
    config = {
        "workers": 1,
        "models": [{"path": f"{build}/tests/plugins/scripted.so"}],
        "classes": [{"name": "default", "window": 512}],
    }
    tally, wrong = Counter(), set()
    with Harness(serve, build, tmp_path, config) as harness, harness.broker.connect() as client:

        def report():
            return [
                model for model in infermux.report("models", harness.broker.socket) if model["name"] in graphs
            ]

        for start in range(FIRST, FIRST + COUNT, GRAPHS_AT_ONCE):
            graphs = load(harness, range(start, min(start + GRAPHS_AT_ONCE, FIRST + COUNT)))
            batched = [model["name"] for model in report() if model["max_batch"] > 1]
            for _ in range(CROWDS):
                wrong |= find_disagreements(harness, client, {name: graphs[name].crowd() for name in batched})
            for model in report():
                merged = model["batches"] < model["succeeded"]
                tally.update(
                    loaded=1, proven=model["max_batch"] > 1, merged=merged, padded=merged and model["pads"]
                )
                infermux.unload(model["name"], socket=harness.broker.socket)
    print(f"measured of {COUNT} graphs: {dict(tally)}")
    assert sorted(map(int, wrong)) == []
    if COUNT >= 1000:
        assert tally["merged"] > COUNT / 4 and tally["padded"] > COUNT / 25
        assert tally["loaded"] - tally["proven"] > COUNT / 10
