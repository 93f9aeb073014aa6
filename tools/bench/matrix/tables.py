"""The tables of one run's results."""

from collections.abc import Sequence

from . import goals
from .rows import (
    COPIES,
    CPU,
    GATEWAY,
    IN_PROCESS,
    INFERMUX,
    MEMORY,
    P50,
    P99,
    THROUGHPUT,
    TRITON,
    TRITON_HTTP,
    WITH_NNG,
    WITH_SPIN,
    WITHOUT_BATCHES,
    Row,
    best,
    by_conditions,
    case_of,
    judged_figure,
)
from .text import conditions_of, contender_of, figure_of, load_of, number, spread_of

Table = tuple[Sequence[str], list[list[str]]]
Columns = dict[str, str]  # the contender under each title

LOCAL: Columns = {
    "In-process": IN_PROCESS,
    "A copy each": COPIES,
    "infermux": INFERMUX,
    "`--max-batch 1`": WITHOUT_BATCHES,
    "`--lane nng`": WITH_NNG,
    "`--spin`": WITH_SPIN,
    "Triton": TRITON,
}
OVER_HTTP: Columns = {"Gateway": GATEWAY, "Triton": TRITON_HTTP}


def setting_of(row: Row) -> str:
    protocol = (
        row["options"].removeprefix("python-") if row["language"] == "Python" and row["setting"] else ""
    )
    batch = row["batch_size"] and row["batch_size"]["median"]
    fill = f"batches of {number(batch)}" if batch and batch > 1.05 else ""
    return ", ".join(filter(None, [row["setting"], protocol and f"over {protocol}", fill, load_of(row)]))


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
        for each in goals.judge(rows)
    ]


def summary_of(row: Row | None) -> str:
    if row and row["clients"] == case_of(row).clients:
        return figure_of(row, judged_figure(case_of(row)))
    return ""


def side_by_side(rows: list[Row], columns: Columns, language: str = "C") -> Table:
    lines = [
        [
            conditions_of(group[0]),
            *(summary_of(best(group, each, language=language)) for each in columns.values()),
        ]
        for group in by_conditions(rows)
    ]
    return ["Case", *columns], [line for line in lines if any(line[1:])]


def operations(rows: list[Row]) -> Table:
    lines: dict[str, list[str]] = {}
    for row in rows:
        lines.setdefault(row["operation"], [row["operation"]]).append(spread_of(row, "time_us"))
    return ["Operation", *dict.fromkeys(row["size"] for row in rows)], list(lines.values())
