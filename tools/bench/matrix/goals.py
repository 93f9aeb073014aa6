"""The speed targets, each computed from one run's rows. One whose rows were not measured is left out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from .rows import (
    COPIES,
    GATEWAY,
    IN_PROCESS,
    INFERMUX,
    MEMORY,
    OURS,
    OURS_BY_NNG,
    P50,
    P99,
    THROUGHPUT,
    TRITON,
    TRITON_HTTP,
    WITH_SPIN,
    Row,
    best,
    by_conditions,
    median,
    speed,
)
from .text import figure, label_of, number

FLAT = 1.25  # the slowest size over the fastest


@dataclass
class Verdict:
    what: str
    target: str
    measured: str
    met: bool


class NotMeasured(Exception):
    pass


def pick(rows: list[Row], case: str, *contenders: str, language: str = "C") -> Row:
    found = best([row for row in rows if row["case"] == case], *contenders, language=language)
    if not found:
        raise NotMeasured
    return found


def overhead(
    what: str, case: str, ours: tuple[str, ...], share: int, rows: list[Row], language: str = "C"
) -> Verdict:
    """Beyond the call from C, even for Python: its in-process call is slower than one through infermux."""
    base = median(pick(rows, case, IN_PROCESS), P50)
    we, they = (median(pick(rows, case, *each, language=language), P50) - base for each in (ours, [TRITON]))
    measured = f"{figure(P50, we)} against {figure(P50, they)}"
    measured += f": 1/{number(they / we)}" if we > 0 else ""
    return Verdict(what, f"at most 1/{share} of Triton's", measured, we * share <= they)


def flatness(rows: list[Row]) -> Verdict:
    """By each size's best repeat, since the host's placement of the cores adds 0.5 us to some."""
    ignoring = [row for row in rows if row["case"] == "sizes/ignore"]
    pick(ignoring, "sizes/ignore", INFERMUX)
    overheads = [
        pick(size, "sizes/ignore", INFERMUX)[P50]["least"]
        - pick(size, "sizes/ignore", IN_PROCESS)[P50]["least"]
        for size in by_conditions(ignoring)
    ]
    return Verdict(
        "Overhead from 64 B to 64 MiB, in place",
        f"flat, within {FLAT} times, by the best repeats",
        ", ".join(figure(P50, each) for each in overheads),
        max(overheads) <= FLAT * min(overheads),
    )


def near_in_process(what: str, case: str, rows: list[Row]) -> Verdict:
    we, they = (median(pick(rows, case, *each), P50) for each in (OURS, [IN_PROCESS]))
    measured = f"{figure(P50, we)} against {figure(P50, they)}: {they / we:.3f}"
    return Verdict(f"{what}, one client", "at least 0.97 of in-process", measured, they / we >= 0.97)


def throughput(
    what: str, case: str, ours: tuple[str, ...], times: int, baseline: str, rows: list[Row]
) -> Verdict:
    we, they = (median(pick(rows, case, *each), THROUGHPUT) for each in (ours, [baseline]))
    measured = f"{figure(THROUGHPUT, we)} against {figure(THROUGHPUT, they)}: {number(we / they)} times"
    return Verdict(f"{what}, 64 clients", f"{times} times {baseline}", measured, we >= times * they)


def memory(rows: list[Row]) -> Verdict:
    we, they = (median(pick(rows, "memory/minilm-16", *each), MEMORY) for each in (OURS, [COPIES]))
    measured = f"{figure(MEMORY, we)} against {figure(MEMORY, they)}: 1/{number(they / we)}"
    return Verdict("Memory, MiniLM, 16 clients", f"at most 1/4 of {COPIES}", measured, 4 * we <= they)


def comparisons(rows: list[Row]) -> Iterator[tuple[Row, Row]]:
    """Each row of ours, with Triton's that answers it."""
    pairs = [(OURS, TRITON), (OURS_BY_NNG, TRITON), ((WITH_SPIN,), TRITON), ((GATEWAY,), TRITON_HTTP)]
    for group in by_conditions(rows):
        for language in "C", "Python":
            for ours, theirs in pairs:
                we, they = best(group, *ours, language=language), best(group, theirs, language=language)
                if we and they:
                    yield we, they


def behind(rows: list[Row], lead: Callable[[Row, Row], float]) -> list[str]:
    losses = sorted((lead(we, they), label_of(we)) for we, they in comparisons(rows) if lead(we, they) < 1)
    return [f"{label} ({ratio:.3f})" for ratio, label in losses]


def behind_in_p99(rows: list[Row]) -> list[str]:
    return behind(rows, lambda we, they: median(they, P99) / median(we, P99))


def never_behind(rows: list[Row]) -> Verdict:
    count, losses = len(list(comparisons(rows))), behind(rows, lambda we, they: speed(we) / speed(they))
    if not count:
        raise NotMeasured
    measured = f"behind in {len(losses)} of {count} rows" + (": " + "; ".join(losses) if losses else "")
    return Verdict("Any row", "never behind Triton", measured, not losses)


TARGETS: list[Callable[[list[Row]], Verdict]] = [
    partial(overhead, "Overhead of a small request, back to back", "call/relu", OURS, 50),
    partial(overhead, "The same from Python, beside tritonclient", "call/relu", OURS, 50, language="Python"),
    partial(overhead, "The same with --lane nng", "call/relu", OURS_BY_NNG, 2),
    partial(overhead, "Overhead at 30 a second", "paced/relu-30", OURS, 2),
    partial(overhead, "Overhead at 1,000 a second", "paced/relu-1000", OURS, 2),
    partial(overhead, "The same with --spin", "paced/relu-1000", (WITH_SPIN,), 20),
    flatness,
    partial(near_in_process, "MiniLM with 128 tokens", "minilm/128-tokens"),
    partial(near_in_process, "MiniLM with 16 tokens", "minilm/16-tokens"),
    partial(near_in_process, "ResNet-18", "resnet/1"),
    partial(throughput, "One-node model", "clients/relu-64", OURS, 15, TRITON),
    partial(throughput, "One-node model with --lane nng", "clients/relu-64", OURS_BY_NNG, 3, TRITON),
    partial(throughput, "One-node model through the gateway", "clients/relu-64", (GATEWAY,), 2, TRITON_HTTP),
    partial(throughput, "Policy MLP", "policy/64", OURS, 3, TRITON),
    partial(throughput, "Policy MLP", "policy/64", OURS, 2, COPIES),
    memory,
    never_behind,
]


def judge(rows: list[Row]) -> Iterator[Verdict]:
    for target in TARGETS:
        try:
            yield target(rows)
        except NotMeasured:
            continue
