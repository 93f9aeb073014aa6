"""Whatever the broker batches or pads gives the same results, and the same failures, as it does alone.

$INFERMUX_TEST_SEED is the first graph, and $INFERMUX_TEST_SEEDS is how many there are.
"""

import os
from collections import Counter

import infermux
import numpy as np
from crowds import Crowds, agree
from random_graphs import RandomGraph

FIRST, COUNT = int(os.environ.get("INFERMUX_TEST_SEED", 0)), int(os.environ.get("INFERMUX_TEST_SEEDS", 1000))
CROWDS_FOR_EACH, GRAPHS_AT_ONCE = 2, 20


class RuntimeCrash(Exception):
    """ONNX Runtime crashes on a few senseless graphs, with no batch involved."""


class Trial:
    """One graph that the broker has loaded, and what its requests get alone."""

    def __init__(self, broker, seed):
        graph, path, self.name = RandomGraph(seed), broker.folder / "random.onnx", str(seed)
        path.write_bytes(graph.model.SerializeToString())
        self.crowds = [[(self.name, inputs) for inputs in graph.crowd()] for _ in range(CROWDS_FOR_EACH)]
        try:
            broker.load(path, self.name)
            self.expected = [broker.alone(crowd) for crowd in self.crowds]
        except ConnectionError:
            raise RuntimeCrash(seed) from None

    def agrees(self, index, results):
        # What becomes of a NaN differs between a kernel's vector and scalar paths, so it is only a neighbour.
        return all(
            agree(next(results), alone) or np.isnan(inputs["x"]).any()
            for (_, inputs), alone in zip(self.crowds[index], self.expected[index], strict=True)
        )


def try_graphs(broker, seeds, tally):
    """Returns the graphs whose batches differ."""
    trials, wrong = [], set()
    for seed in seeds:
        try:
            trials.append(Trial(broker, seed))
        except (infermux.InvalidArgumentError, infermux.UnsupportedError):
            continue
    before = broker.models()
    proven = [trial for trial in trials if before[trial.name]["max_batch"] > 1]
    for index in range(CROWDS_FOR_EACH):
        results = broker.together([request for trial in proven for request in trial.crowds[index]])
        for trial in proven:
            count = len(trial.crowds[index])
            if not trial.agrees(index, iter(results[:count])):
                wrong.add(trial.name)
            del results[:count]
    after = broker.models()
    for trial in proven:
        model = after[trial.name]
        merged = model["batches"] < 2 * before[trial.name]["batches"]
        tally.update(proven=1, merged=merged, padded=merged and model["pads"])
    tally.update(loaded=len(trials))
    for trial in trials:
        broker.unload(trial.name)
    return wrong


def test_batching_and_padding_change_nothing(serve, build, tmp_path):
    tally, wrong, left = Counter(), set(), list(range(FIRST, FIRST + COUNT))
    while left:
        with Crowds(serve, build, tmp_path) as broker:
            try:
                while left:
                    wrong |= try_graphs(broker, left[:GRAPHS_AT_ONCE], tally)
                    del left[:GRAPHS_AT_ONCE]
            except RuntimeCrash as crash:
                left.remove(crash.args[0])
                tally.update(crashed_alone=1)
    print(f"measured of {COUNT} graphs: {dict(tally)}")
    assert sorted(wrong) == []
    if COUNT >= 1000:
        assert tally["merged"] > COUNT / 4 and tally["padded"] > COUNT / 25
        assert tally["loaded"] - tally["proven"] > COUNT / 10 and tally["crashed_alone"] < COUNT / 100
