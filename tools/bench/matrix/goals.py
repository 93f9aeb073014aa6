"""The speed targets, each computed from one run's rows. One whose rows were not measured is left out."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from .cases import UNBATCHED
from .rows import (
    COPIES,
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
    median,
    speed,
)
from .text import figure, figure_of, label_of, load_of, number

FLAT = 1.25  # the slowest size over the fastest
QUICK_P99_MS = 10
SATURATED = 0.9  # the least share of the cores' time that is busy


@dataclass
class Verdict:
    what: str
    target: str
    measured: str
    met: bool


class NotMeasured(Exception):
    pass


def pick(rows: list[Row], case: str, contender: str, language: str = "C") -> Row:
    found = best([row for row in rows if row["case"] == case], contender, language=language)
    if not found:
        raise NotMeasured
    return found


def overhead(what: str, case: str, ours: str, share: int, rows: list[Row], language: str = "C") -> Verdict:
    """Beyond the call from C, even for Python: its in-process call is slower than one through infermux."""
    base = median(pick(rows, case, IN_PROCESS), P50)
    we, they = (median(pick(rows, case, each, language=language), P50) - base for each in (ours, TRITON))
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
    we, they = (median(pick(rows, case, each), P50) for each in (INFERMUX, IN_PROCESS))
    measured = f"{figure(P50, we)} against {figure(P50, they)}: {they / we:.3f}"
    return Verdict(f"{what}, one client", "at least 0.97 of in-process", measured, they / we >= 0.97)


def throughput(
    what: str, case: str, ours: str, times: float, baseline: str, rows: list[Row], language: str = "C"
) -> Verdict:
    found = [pick(rows, case, each, language) for each in (ours, baseline)]
    we, they = (median(row, THROUGHPUT) for row in found)
    clients = f"{case_of(found[0]).clients} {'Python clients' if language == 'Python' else 'clients'}"
    target = f"no slower than {baseline}" if times == 1 else f"{times} times {baseline}"
    measured = f"{figure(THROUGHPUT, we)} against {figure(THROUGHPUT, they)}: {number(we / they)} times"
    return Verdict(f"{what}, {clients}", target, measured, we >= times * they)


def memory_of_batches(rows: list[Row]) -> Verdict:
    we, they = (median(pick(rows, "resnet-clients/64", each), MEMORY) for each in (INFERMUX, WITHOUT_BATCHES))
    measured = f"{figure(MEMORY, we)} against {figure(MEMORY, they)}: {we / they:.3f}"
    return Verdict("Memory, ResNet-18, 64 clients", f"no more than with {UNBATCHED}", measured, we <= they)


def beside_slow_models(rows: list[Row]) -> Verdict:
    """A short p99 does not count if it comes from idle cores, or from starving a slow model."""
    row = pick(rows, "scheduling/beside-slow", INFERMUX)
    is_saturated = row["load"]["busy"] >= SATURATED and all(row["load"]["requests_per_second"].values())
    return Verdict(
        "One-node model beside two saturated slow ones",
        f"p99 under {QUICK_P99_MS} ms",
        f"{figure_of(row, P99)}, {load_of(row)}",
        is_saturated and median(row, P99) < 1000 * QUICK_P99_MS,
    )


def memory(other: str, factor: int, rows: list[Row]) -> Verdict:
    we, they = (median(pick(rows, "memory/minilm-16", each), MEMORY) for each in (INFERMUX, other))
    measured = f"{figure(MEMORY, we)} against {figure(MEMORY, they)}: 1/{number(they / we)}"
    target = f"less than {other}" if factor == 1 else f"less than 1/{factor} of {other}"
    return Verdict("Memory, MiniLM on real sentences, 16 clients", target, measured, factor * we < they)


def comparisons(rows: list[Row]) -> Iterator[tuple[Row, Row]]:
    """Each row of ours, with Triton's that answers it."""
    pairs = [(INFERMUX, TRITON), (WITH_NNG, TRITON), (WITH_SPIN, TRITON), (GATEWAY, TRITON_HTTP)]
    for group in by_conditions(rows):
        for language in "C", "Python":
            for ours, theirs in pairs:
                we, they = best(group, ours, language=language), best(group, theirs, language=language)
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
    partial(overhead, "Overhead of a small request, back to back", "call/relu", INFERMUX, 50),
    partial(
        overhead, "The same from Python, beside tritonclient", "call/relu", INFERMUX, 50, language="Python"
    ),
    partial(overhead, "The same with --lane nng", "call/relu", WITH_NNG, 2),
    partial(overhead, "Overhead at 30 a second", "paced/relu-30", INFERMUX, 2),
    partial(overhead, "Overhead at 1,000 a second", "paced/relu-1000", INFERMUX, 2),
    partial(overhead, "The same with --spin", "paced/relu-1000", WITH_SPIN, 20),
    flatness,
    partial(near_in_process, "MiniLM with 128 tokens", "minilm/128-tokens"),
    partial(near_in_process, "MiniLM with 16 tokens", "minilm/16-tokens"),
    partial(near_in_process, "ResNet-18", "resnet/1"),
    partial(throughput, "One-node model", "clients/relu-64", INFERMUX, 15, TRITON),
    partial(throughput, "One-node model with --lane nng", "clients/relu-64", WITH_NNG, 3, TRITON),
    partial(throughput, "One-node model through the gateway", "clients/relu-64", GATEWAY, 2, TRITON_HTTP),
    partial(throughput, "Policy MLP", "policy/64", INFERMUX, 3, TRITON),
    partial(throughput, "Policy MLP", "policy/64", INFERMUX, 3, COPIES),
    partial(throughput, "MiniLM, real sentences", "sentences/32", INFERMUX, 1.6, COPIES, language="Python"),
    partial(throughput, "MiniLM, real sentences", "sentences/32", INFERMUX, 1.3, TRITON, language="Python"),
    partial(throughput, "Silero VAD", "silero/64", INFERMUX, 1.2, COPIES),
    partial(throughput, "ResNet-18", "resnet-clients/64", INFERMUX, 1, TRITON),
    memory_of_batches,
    beside_slow_models,
    partial(memory, TRITON, 1),
    partial(memory, COPIES, 12),
    never_behind,
]


def judge(rows: list[Row]) -> Iterator[Verdict]:
    for target in TARGETS:
        try:
            yield target(rows)
        except NotMeasured:
            continue
