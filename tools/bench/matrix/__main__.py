import argparse
import json
import re
import sys
import time
from dataclasses import replace
from pathlib import Path

from . import tables
from .cases import CASES, Case
from .measure import Bench
from .processes import Failure
from .text import aligned, table


def leave_out(case: Case, without: list[str]) -> Case:
    return replace(
        case,
        triton=case.triton and "triton" not in without,
        python=case.python and "python" not in without,
        copies=case.copies and "copies" not in without,
        gateway=None if "gateway" in without else case.gateway,
    )


def measure(build: Path, only: str, without: list[str]) -> None:
    cases = [leave_out(case, without) for case in CASES if re.search(only, case.name)]
    if not cases:
        raise Failure(f"'{only}' matches none of: {' '.join(case.name for case in CASES)}")
    bench, rows, start = Bench(build), [], time.monotonic()
    for case in cases:
        found = bench.measure(case)
        print(
            table(*tables.every_figure(found), aligned), f"after {time.monotonic() - start:.0f} s\n", sep="\n"
        )
        rows += found
    (build / "bench/results.json").write_text(json.dumps({"rows": rows}, indent=1))
    if (verdicts := tables.verdicts(rows))[1]:
        print(table(*verdicts, aligned))


def main() -> None:
    parser = argparse.ArgumentParser(prog="make bench")
    parser.add_argument("--build", type=Path, required=True)
    commands = parser.add_subparsers(dest="command", required=True)
    measuring = commands.add_parser("measure")
    measuring.add_argument("--only", default="")
    measuring.add_argument(
        "--without", nargs="*", default=[], choices=["triton", "python", "gateway", "copies"]
    )
    arguments = parser.parse_args()
    try:
        measure(arguments.build, arguments.only, arguments.without)
    except (Failure, re.error) as failure:
        sys.exit(f"make bench: {failure}")


if __name__ == "__main__":
    main()
