"""docs/examples/ray_actors.py on a cluster of two nodes, both on this machine's loopback interface."""

import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import pytest

# Ray reads these as it is imported. The second keeps it on loopback.
os.environ |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

from ray._private.node import Node
from ray.cluster_utils import Cluster

EXAMPLES = Path(__file__).parents[3] / "docs/examples"
ACTORS, SOLVED = 8, 475


@pytest.fixture
def cluster(monkeypatch):
    # Even with usage statistics off, that server asks cloud metadata services, and reports that they are off.
    monkeypatch.setattr(Node, "start_api_server", lambda *arguments, **options: None)
    with tempfile.TemporaryDirectory() as folder:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        cluster = Cluster()
        for _ in range(2):
            cluster.add_node(num_cpus=2, node_ip_address="127.0.0.1", include_dashboard=False)
        yield cluster
        cluster.shutdown()


def run(script, *arguments):
    command = [sys.executable, EXAMPLES / script, *map(str, arguments)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, timeout=300).stdout


def test_each_node_serves_its_own_actors(cluster, tmp_path):
    run("train_policy.py", policy := tmp_path / "policy.onnx")
    output = run("ray_actors.py", policy, "--address", cluster.address, "--actors", ACTORS)
    print(output)
    actors = re.findall(r"actor \d+ on node (\w+): (\d+) steps, mean return (\d+)", output)
    assert len(actors) == ACTORS
    steps = Counter()
    for node, count, mean_return in actors:
        assert int(mean_return) >= SOLVED
        steps[node] += int(count)
    assert len(steps) == 2
    assert {node: int(count) for node, count in re.findall(r"broker on node (\w+): (\d+)", output)} == steps
