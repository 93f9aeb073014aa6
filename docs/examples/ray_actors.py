"""The actors of actors.py on a Ray cluster. Each node has one broker, which its actors use directly."""

import argparse
import tempfile
from pathlib import Path
from statistics import mean

import actors
import infermux
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy


class NodeBroker:
    """A Ray actor whose broker lives as long as it does."""

    def __init__(self, model: bytes) -> None:
        self.file = tempfile.NamedTemporaryFile(suffix=".onnx")  # noqa: SIM115 - a restart reads it again
        Path(self.file.name).write_bytes(model)
        self.broker = infermux.serve({"policy": self.file.name})

    def socket(self) -> str:
        return self.broker.socket

    def stop(self) -> int:
        """Returns how many requests it served."""
        with self.file, self.broker:
            return int(infermux.report("status", self.broker.socket)["requests"]["succeeded"])


def act_here(sockets: dict[str, str], episodes: int, actor: int) -> tuple[str, list[float]]:
    node = ray.get_runtime_context().get_node_id()
    return node, actors.act(sockets[node], episodes, actor)


def run(model: bytes, count: int, episodes: int) -> None:
    start = ray.remote(num_cpus=0)(NodeBroker)
    brokers = {
        node: start.options(scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False)).remote(
            model
        )
        for node in (each["NodeID"] for each in ray.nodes() if each["Alive"])
    }
    sockets = {node: ray.get(broker.socket.remote()) for node, broker in brokers.items()}
    act = ray.remote(scheduling_strategy="SPREAD")(act_here)
    results = ray.get([act.remote(sockets, episodes, actor) for actor in range(count)])
    for actor, (node, returns) in enumerate(results):
        print(f"actor {actor} on node {node[:8]}: {sum(returns):.0f} steps, mean return {mean(returns):.0f}")
    for node, broker in brokers.items():
        print(f"broker on node {node[:8]}: {ray.get(broker.stop.remote())} requests")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the file that train_policy.py wrote")
    parser.add_argument("--address", default="auto", help="the cluster's")
    parser.add_argument("--actors", type=int, default=8)
    parser.add_argument("--episodes", type=int, default=10, help="for each actor")
    arguments = parser.parse_args()
    ray.init(arguments.address)
    ray.cloudpickle.register_pickle_by_value(actors)  # Other nodes do not have the file.
    run(arguments.model.read_bytes(), arguments.actors, arguments.episodes)


if __name__ == "__main__":
    main()
