"""The results: infermux-bench's rows, each with its `case` and `contender`."""

from collections.abc import Iterable
from typing import Any

from .cases import CASES, NNG, SPIN, UNBATCHED, Case

Row = dict[str, Any]

IN_PROCESS, COPIES = "in-process", "a copy each"
INFERMUX, GATEWAY = "infermux", "gateway"
TRITON, TRITON_HTTP = "Triton", "Triton, binary body"
WITHOUT_BATCHES, WITH_NNG, WITH_SPIN = (f"{INFERMUX} {options}" for options in (UNBATCHED, NNG, SPIN))

P50, P99, THROUGHPUT, CPU, MEMORY = "p50_us", "p99_us", "requests_per_second", "cpu_us", "memory_bytes"


def median(row: Row, figure: str) -> float:
    return float(row[figure]["median"])


def case_of(row: Row) -> Case:
    return next(case for case in CASES if case.name == row["case"])


def judged_figure(case: Case) -> str:
    return P50 if case.judges_latency else THROUGHPUT


def speed(row: Row) -> float:
    return 1 / median(row, P50) if case_of(row).judges_latency else median(row, THROUGHPUT)


def conditions(row: Row) -> tuple[Any, ...]:
    """Rows can be compared if these are equal. Padding makes Triton's requests larger, but no more useful."""
    size = 0 if case_of(row).longest else row["input_bytes"]
    return row["case"], size, row["idle_clients"], bool(row["flood_requests_per_second"])


def ranked(rows: Iterable[Row]) -> list[Row]:
    return sorted(rows, key=speed, reverse=True)


def best(rows: Iterable[Row], contender: str, language: str = "C") -> Row | None:
    found = [row for row in rows if row["contender"] == contender and row["language"] == language]
    return ranked(found)[0] if found else None


def by_conditions(rows: Iterable[Row]) -> list[list[Row]]:
    groups: dict[tuple[Any, ...], list[Row]] = {}
    for row in rows:
        groups.setdefault(conditions(row), []).append(row)
    return list(groups.values())
