"""Figures and tables as people read them. The tables are Markdown, aligned for a terminal."""

from collections.abc import Callable, Iterable, Sequence

from .rows import MEMORY, THROUGHPUT, Row, case_of, median

SIZE_UNITS = [(1 << 30, "GiB"), (1 << 20, "MiB"), (1 << 10, "KiB"), (1, "B")]
TIME_UNITS = [(1_000_000, "s"), (1000, "ms"), (1, "µs")]


def number(value: float) -> str:
    """Three significant digits."""
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{2 if abs(rounded) < 10 else 1 if abs(rounded) < 100 else 0}f}"


def unit_of(kind: str, value: float) -> tuple[int, str]:
    if kind == THROUGHPUT:
        return 1, "/s"
    units = SIZE_UNITS if kind == MEMORY else TIME_UNITS
    scale, name = next((unit for unit in units if abs(value) >= unit[0]), units[-1])
    return scale, f" {name}"


def figure(kind: str, value: float) -> str:
    scale, unit = unit_of(kind, value)
    return number(value / scale) + unit


def figure_of(row: Row, kind: str) -> str:
    return figure(kind, median(row, kind)) if row[kind] else ""


def spread_of(row: Row, kind: str) -> str:
    scale, _ = unit_of(kind, median(row, kind))
    least, most = (number(row[kind][end] / scale) for end in ("least", "most"))
    return f"{figure_of(row, kind)} ({least} to {most})"


def size(count: int) -> str:
    scale, unit = unit_of(MEMORY, count)
    return f"{count / scale:.4g}{unit}"


def conditions_of(row: Row) -> str:
    case = case_of(row)
    words = [case.name]
    if any("," in option for option in case.inputs) and "--sizes" in case.inputs:
        words.append(size(row["input_bytes"]))
    if row["idle_clients"]:
        words.append(f"among {row['clients'] + row['idle_clients']:,}")
    if row["flood_requests_per_second"]:
        words.append("flooded")
    return ", ".join(words)


def load_of(row: Row) -> str:
    if "load" not in row:
        return ""
    rates = row["load"]["requests_per_second"].items()
    neighbours = " and ".join(f"{name} at {figure(THROUGHPUT, rate)}" for name, rate in rates)
    return f"beside {neighbours}, cores {row['load']['busy']:.0%} busy"


def contender_of(row: Row) -> str:
    return str(row["contender"]) + ("" if row["language"] == "C" else ", from Python")


def label_of(row: Row) -> str:
    return f"{conditions_of(row)}, {contender_of(row)}"


def table(titles: Sequence[str], lines: Iterable[Sequence[str]], pad: Callable[[str, int], str]) -> str:
    """Leaves out the columns that are empty."""
    columns = [column for column in zip(titles, *lines, strict=True) if any(column[1:])]
    widths = [min(max(map(len, column)), 48) for column in columns]
    heading, *body = ("| " + " | ".join(map(pad, line, widths)) + " |" for line in zip(*columns, strict=True))
    return "\n".join(
        [heading, "|" + "|".join(pad("---", width + 2).replace(" ", "-") for width in widths) + "|", *body]
    )


def aligned(text: str, width: int) -> str:
    return text.ljust(width)


def compact(text: str, _: int) -> str:
    return text
