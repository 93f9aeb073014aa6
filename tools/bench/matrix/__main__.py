import argparse
import json
import re
import signal
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path

from . import operations, plot, tables
from .cases import CASES, Case
from .measure import Bench
from .page import Results, publish
from .processes import Failure
from .text import aligned, table


def adjust(case: Case, without: list[str], repeats: int) -> Case:
    return replace(
        case,
        repeats=repeats or case.repeats,
        triton=case.triton and "triton" not in without,
        python=case.python and "python" not in without,
        python_only=case.python_only and "python" not in without,
        copies=case.copies and "copies" not in without,
        gateway=None if "gateway" in without else case.gateway,
    )


def show(contents: tables.Table) -> None:
    if contents[1]:
        print(table(*contents, aligned), end="\n\n", flush=True)


def measure(build: Path, only: str, without: list[str], repeats: int) -> Results:
    names = [*(case.name for case in CASES), operations.NAME]
    chosen = [name for name in names if re.search(only, name)]
    if not chosen:
        raise Failure(f"'{only}' matches none of: {' '.join(names)}")
    bench, rows, start = Bench(build), [], time.monotonic()
    timed = operations.measure(build) if operations.NAME in chosen else []
    show(tables.operations(timed))
    for case in (case for case in CASES if case.name in chosen):
        print(f"== {case.name} (after {time.monotonic() - start:.0f} s)")
        rows += (found := bench.measure(adjust(case, without, repeats)))
        show(tables.every_figure(found))
    print(f"== measured in {time.monotonic() - start:.0f} s")
    return Results(bench.describe_machine(), chosen == names and not (without or repeats), rows, timed)


def save(results: Results, path: Path) -> None:
    path.write_text(json.dumps(asdict(results), indent=1))
    path.with_suffix(".md").write_text("\n\n".join(results.sections().values()) + "\n")
    plot.draw(results.rows, path.with_suffix(".svg"))
    print(f"Wrote {path}, and beside it the tables (.md) and the plot (.svg).\n{results.machine}\n")


def run(arguments: argparse.Namespace) -> None:
    path = arguments.build / "bench/results.json"
    if arguments.command == "publish":
        publish(Results(**json.loads(path.read_text())), arguments.page, path.with_suffix(".svg"))
        return
    results = measure(arguments.build, arguments.only, arguments.without, arguments.repeats)
    save(results, path)
    show(tables.verdicts(results.rows))


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench")
    parser.add_argument("--build", type=Path, required=True)
    commands = parser.add_subparsers(dest="command", required=True)
    measuring = commands.add_parser("measure")
    measuring.add_argument("--only", default="")
    measuring.add_argument("--repeats", type=int, default=0)
    measuring.add_argument(
        "--without", nargs="*", default=[], choices=["triton", "python", "gateway", "copies"]
    )
    commands.add_parser("publish").add_argument("page", type=Path)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        run(parser.parse_args())
    except (Failure, OSError, re.error) as failure:
        sys.exit(f"make bench: {failure}")
    except KeyboardInterrupt:
        sys.exit("make bench: interrupted")


if __name__ == "__main__":
    main()
