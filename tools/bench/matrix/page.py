"""Puts a run's tables into a Markdown page, each between <!-- NAME --> and <!-- end -->."""

import re
from dataclasses import dataclass
from pathlib import Path

from . import goals, tables
from .processes import Failure
from .rows import Row
from .text import compact, table


@dataclass
class Results:
    machine: str
    is_whole: bool
    rows: list[Row]
    operations: list[Row]

    def sections(self) -> dict[str, str]:
        found = {
            "targets": tables.verdicts(self.rows),
            "C": tables.side_by_side(self.rows, tables.LOCAL),
            "Python": tables.side_by_side(self.rows, tables.LOCAL, "Python"),
            "HTTP": tables.side_by_side(self.rows, tables.OVER_HTTP),
            "operations": tables.operations(self.operations),
            "every figure": tables.every_figure(self.rows),
        }
        tails = "; ".join(goals.behind_in_p99(self.rows)) or "no row"
        texts = {"machine": self.machine, "p99": f"By p99, infermux is behind Triton in: {tails}."}
        return texts | {name: table(*each, compact) for name, each in found.items() if each[1]}


def fill(page: str, sections: dict[str, str]) -> str:
    def filled(match: re.Match[str]) -> str:
        return f"<!-- {match[1]} -->\n\n{sections[match[1]]}\n\n<!-- end -->"

    return re.sub(r"<!-- ([\w ]+) -->\n.*?<!-- end -->", filled, page, flags=re.DOTALL)


def publish(results: Results, page: Path, plot: Path) -> None:
    if not results.is_whole:
        raise Failure("the page needs a plain `make bench`, without ONLY, WITHOUT or REPEATS")
    page.write_text(fill(page.read_text(), results.sections()))
    page.with_suffix(".svg").write_bytes(plot.read_bytes())
