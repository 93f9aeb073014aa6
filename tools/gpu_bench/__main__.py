"""Measures infermux beside a copy of the model in each process, and a torch.multiprocessing server."""

import argparse
import contextlib
import multiprocessing
import os
import sys
import tempfile
import traceback
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from . import bandwidth, goals, measurement, torch
from .compiled_model import CompiledModel
from .models import MODELS
from .ways import TENSORS, WAYS, Setting

ROW = "{:<12} {:<7} {:<10} {:>7} {:>11} {:>11} {:>11} {:>9}"


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "gpu_bench", description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda", help="where models run")
    for name, choices in ("models", [*MODELS]), ("ways", [*WAYS]), ("tensors", TENSORS):
        parser.add_argument(f"--{name}", nargs="+", choices=choices, default=choices, help="which to measure")
    parser.add_argument(
        "--clients", nargs="+", type=int, default=[1, 8, goals.MANY_CLIENTS], help="processes"
    )
    parser.add_argument("--seconds", type=float, default=1.0, help="of each measurement")
    parser.add_argument("--folder", type=Path, help="keeps the compiled models for another run")
    options = parser.parse_args()
    options.clients = sorted(set(options.clients))
    if options.clients[0] < 1 or not options.seconds > 0:
        parser.error("--clients and --seconds must be above 0")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error(
            f"PyTorch {torch.__version__} finds no GPU; --device cpu tries the benchmark without one"
        )
    if options.device == "cpu":
        options.tensors = ["host"]
    return options


class Benchmark:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.failures: list[str] = []

    @contextlib.contextmanager
    def attempt(self, part: str) -> Iterator[None]:
        """One part's failure does not cost the others' results."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            self.failures.append(part)

    def prepare(self, models: Sequence[CompiledModel]) -> list[CompiledModel]:
        """Returns those that compiled."""
        ready, rows = [], self.options.clients[-1] * measurement.INPUTS_PER_CLIENT
        with ProcessPoolExecutor(len(models), multiprocessing.get_context("spawn")) as pool:
            jobs = [
                pool.submit(each.prepare, bandwidth.IN_FLIGHT if each.name == "bandwidth" else rows)
                for each in models
            ]
            for compiled, job in zip(models, jobs, strict=True):
                with self.attempt(f"compiling {compiled.name}"):
                    job.result()
                    ready.append(compiled)
        return ready

    def print_verdicts(self, verdicts: Iterable[goals.Verdict]) -> None:
        """Targets are judged only on a GPU."""
        for met, text in verdicts:
            verdict = "-" if met is None or self.options.device != "cuda" else "met" if met else "MISSED"
            print(f"  {verdict:<7}{text}")

    def compare(self, compiled: CompiledModel, tensors: str) -> None:
        options, results = self.options, []
        setting = Setting(compiled, tensors, options.clients[-1])
        for way in options.ways:
            with self.attempt(f"{compiled.name} with {tensors} tensors through {way}"):
                for result in measurement.measure(way, setting, options.clients, options.seconds):
                    results.append(result)
                    print_result(result)
        self.print_verdicts(goals.judge(results))

    def run(self, models: Sequence[CompiledModel]) -> None:
        memory = "GPU MiB" if self.options.device == "cuda" else "RAM MiB"
        print(ROW.format("MODEL", "TENSORS", "WAY", "CLIENTS", "MEDIAN US", "P99 US", "PER SECOND", memory))
        for compiled in models:
            if compiled.name != "bandwidth":
                for tensors in self.options.tensors:
                    self.compare(compiled, tensors)
                continue
            with self.attempt(compiled.name):
                rates = bandwidth.measure(compiled, self.options.seconds)
                print(f"Host tensors: {rates.broker:.1f} GB/s; a pinned copy: {rates.pinned_copy:.1f} GB/s")
                self.print_verdicts([goals.judge_bandwidth(rates)])

    def conclude(self) -> None:
        if self.failures:
            sys.exit(f"Failed: {'; '.join(self.failures)}")
        print("Every result that was checked matched eager PyTorch.")


def print_result(result: measurement.Result) -> None:
    way = "in-process" if (result.way, result.clients) == ("copies", 1) else result.way
    figures = (f"{figure:.1f}" for figure in (result.median_us, result.p99_us, result.per_second))
    print(ROW.format(result.model, result.tensors, way, result.clients, *figures, f"{result.memory_mib:.0f}"))


def main() -> None:
    options = parse_arguments()
    device = torch.cuda.get_device_name() if options.device == "cuda" else "no GPU"
    print(f"{device}, {len(os.sched_getaffinity(0))} cores, PyTorch {torch.__version__}.")
    print("Compiling the models, whose weights are random.\n")
    benchmark = Benchmark(options)
    with tempfile.TemporaryDirectory(prefix="infermux-gpu-bench.") as scratch:
        folder = Path(options.folder or scratch).absolute()
        folder.mkdir(parents=True, exist_ok=True)
        benchmark.run(
            benchmark.prepare(
                [CompiledModel(name, options.device, folder) for name in dict.fromkeys(options.models)]
            )
        )
    benchmark.conclude()


if __name__ == "__main__":
    main()
