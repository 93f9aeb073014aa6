"""The tables of one run's results."""

from collections.abc import Sequence

from . import targets
from .rows import CPU, MEMORY, P50, P99, THROUGHPUT, Row
from .text import conditions_of, contender_of, figure_of, number, spread_of

Table = tuple[Sequence[str], list[list[str]]]


def setting_of(row: Row) -> str:
    protocol = (
        row["options"].removeprefix("python-") if row["language"] == "Python" and row["setting"] else ""
    )
    batch = row["batch_size"] and row["batch_size"]["median"]
    fill = f"batches of {number(batch)}" if batch and batch > 1.05 else ""
    return ", ".join(filter(None, [row["setting"], protocol and f"over {protocol}", fill]))


def every_figure(rows: list[Row]) -> Table:
    titles = ["Case", "Contender", "p50", "p99", "Throughput", "CPU a request", "Memory", "Outputs", "Notes"]
    return titles, [
        [
            conditions_of(row),
            contender_of(row),
            spread_of(row, P50),
            figure_of(row, P99),
            spread_of(row, THROUGHPUT),
            figure_of(row, CPU),
            figure_of(row, MEMORY),
            row["outputs"],
            setting_of(row),
        ]
        for row in rows
    ]


def verdicts(rows: list[Row]) -> Table:
    return ["Verdict", "What", "Target", "Measured"], [
        ["met" if each.met else "**missed**", each.what, each.target, each.measured]
        for each in targets.judge(rows)
    ]
