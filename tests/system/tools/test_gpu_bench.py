"""The GPU benchmark, as far as it goes on the CPU."""

import itertools
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

TOOLS = str(Path(__file__).parents[3] / "tools")
sys.path.append(TOOLS)
from gpu_bench import bandwidth, compiled_model, goals, measurement  # noqa: E402


def test_every_way_is_measured_and_checked(tmp_path):
    options = ["--device", "cpu", "--models", "policy", "--clients", "1", "3", "--seconds", "0.05"]
    # The second saves the compiler's slow probe of the vector instructions.
    environment = {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{TOOLS}", "TORCHINDUCTOR_VEC_ISA_OK": "1"}
    command = [sys.executable, "-B", "-m", "gpu_bench", *options, "--folder", tmp_path]
    run = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True, timeout=300)
    assert run.returncode == 0, run.stderr
    rows = re.findall(r"^policy +host +(\S+) +(\d+)(?: +[\d.]+){4}$", run.stdout, re.MULTILINE)
    assert [" ".join(row) for row in rows] == [
        "infermux 1",
        "infermux 3",
        "in-process 1",
        "copies 3",
        "queues 1",
        "queues 3",
    ]
    assert re.search(r"- +policy, host tensors, 1 client: ", run.stdout)


@pytest.mark.parametrize("wrong", [[1, 0.5], [1, 0.001], [np.nan, 0]], ids=["far", "another's", "nan"])
def test_a_wrong_result_is_noticed(tmp_path, wrong):
    model = compiled_model.CompiledModel("policy", "cpu", tmp_path)
    np.save(model.file(".y.npy"), [[1, 0], [1, 0.001]])
    compiled_model.Checker(model).check(0, np.array([[1.01, 0]]))
    with pytest.raises(ValueError, match="input 0's result"):
        compiled_model.Checker(model).check(0, np.array([wrong]))


@pytest.mark.parametrize("margin", [0, 1])
def test_each_target_is_met_exactly_at_its_limit(margin):
    alone = measurement.Result(
        "policy", "host", "copies", 1, median_us=50, p99_us=60, per_second=1, memory_mib=1
    )
    many = replace(alone, clients=14, per_second=100, memory_mib=4000)
    results = [
        alone,
        many,
        replace(many, way="queues"),
        replace(alone, way="infermux", median_us=65 + margin),
    ]
    results.append(replace(many, way="infermux", per_second=400 - margin, memory_mib=1000 + margin))
    rates = bandwidth.Bandwidth(broker=45 - margin, pinned_copy=50)
    verdicts = [*goals.judge(results), goals.judge_bandwidth(rates)]
    assert [met for met, _ in verdicts] == [margin == 0] * 5


def test_memory_is_reported_but_not_judged_where_clients_have_contexts():
    copies = measurement.Result("policy", "device", "copies", 14, 50, 60, per_second=100, memory_mib=4000)
    verdicts = goals.judge([copies, replace(copies, way="infermux", memory_mib=3000)])
    assert list(verdicts)[-1] == (None, "policy, device tensors, 14 clients: 75% of the memory of copies")


def test_a_warm_up_lasts_until_two_windows_agree():
    rates = iter([10, 50, 100, 105, 7])
    assert measurement.warm_up(lambda: next(rates))
    assert list(rates) == [7]
    rates = itertools.cycle([1, 2])
    assert not measurement.warm_up(lambda: next(rates))
