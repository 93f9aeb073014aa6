"""Draws the main results as bars, whose whiskers span the repeats."""

from pathlib import Path
from typing import Any

import matplotlib  # type: ignore[import-not-found]
from matplotlib.figure import Figure  # type: ignore[import-not-found]

from .rows import (
    COPIES,
    GATEWAY,
    IN_PROCESS,
    INFERMUX,
    MEMORY,
    P50,
    THROUGHPUT,
    TRITON,
    TRITON_HTTP,
    WITH_NNG,
    WITH_SPIN,
    Row,
    best,
    median,
)
from .text import figure_of

BLUE, GREEN, GREY = "#1f6fb2", "#76b900", "#999999"
BARS = [
    ("in-process", IN_PROCESS, "C", GREY),
    ("a copy each", COPIES, "C", GREY),
    ("infermux", INFERMUX, "C", BLUE),
    ("--spin", WITH_SPIN, "C", BLUE),
    ("--lane nng", WITH_NNG, "C", BLUE),
    ("Triton", TRITON, "C", GREEN),
    ("a copy each, Python", COPIES, "Python", GREY),
    ("infermux, Python", INFERMUX, "Python", BLUE),
    ("tritonclient", TRITON, "Python", GREEN),
    ("gateway", GATEWAY, "C", BLUE),
    ("Triton, binary body", TRITON_HTTP, "C", GREEN),
]
PANELS = [
    ("call/relu", P50, "One-node model, back to back"),
    ("clients/relu-64", THROUGHPUT, "One-node model, 64 clients"),
    ("paced/relu-1000", P50, "One-node model, 1,000 a second"),
    ("policy/64", THROUGHPUT, "Policy MLP, 64 clients"),
    ("sentences/32", THROUGHPUT, "MiniLM, real sentences, 32 clients"),
    ("silero/64", THROUGHPUT, "Silero VAD, 64 streams"),
    ("minilm/128-tokens", P50, "MiniLM, 128 tokens"),
    ("memory/minilm-16", MEMORY, "MiniLM, 16 clients"),
]
CAPTIONS = {
    P50: "median time of a call, less is better",
    THROUGHPUT: "requests a second, more is better",
    MEMORY: "memory of all processes, less is better",
}


def bars_of(rows: list[Row], case: str) -> list[tuple[str, Row, str]]:
    rows = [row for row in rows if row["case"] == case]
    clients = max((row["clients"] for row in rows), default=0)
    found = [
        (label, best(rows, contender, language=language), color) for label, contender, language, color in BARS
    ]
    return [(label, row, color) for label, row, color in found if row and row["clients"] == clients]


def draw_panel(axes: Any, bars: list[tuple[str, Row, str]], kind: str, title: str) -> None:
    for label, row, color in bars:
        value, least, most = median(row, kind), row[kind]["least"], row[kind]["most"]
        axes.barh(label, value, color=color, xerr=[[value - least], [most - value]], error_kw={"lw": 0.8})
        axes.annotate(figure_of(row, kind), (most, label), (4, 0), textcoords="offset points", va="center")
    axes.set_title(f"{title}\n{CAPTIONS[kind]}", loc="left", fontsize=10)
    axes.set_xticks([])
    axes.margins(x=0.25)
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(rows: list[Row], path: Path) -> None:
    matplotlib.rcParams.update({"font.size": 9, "svg.fonttype": "none", "svg.hashsalt": ""})
    figure = Figure(figsize=(9.5, 9), layout="constrained")
    grid = figure.subplots(4, 2, height_ratios=[9, 9, 3, 3])
    for axes, (case, kind, title) in zip(grid.flat, PANELS, strict=True):
        draw_panel(axes, bars_of(rows, case), kind, title)
    figure.savefig(path, metadata={"Date": None})
