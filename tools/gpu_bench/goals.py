"""The project's targets on a GPU, judged from whatever was measured."""

from collections.abc import Iterator, Sequence

from .bandwidth import Bandwidth
from .measurement import Result

MANY_CLIENTS = 14
MOST_EXTRA_US = 15
LEAST_SPEED_UP = 4
MOST_MEMORY = 0.25
LEAST_BANDWIDTH = 0.9

Verdict = tuple[bool | None, str]  # None for a figure that has no target


def _compare(ours: Result, theirs: Result) -> Iterator[Verdict]:
    if ours.clients == 1 and theirs.way == "copies":
        extra = ours.median_us - theirs.median_us
        yield extra <= MOST_EXTRA_US, f"{extra:+.1f} us on in-process (at most {MOST_EXTRA_US})"
    if ours.clients != MANY_CLIENTS:
        return
    speed_up = ours.per_second / theirs.per_second
    yield (
        speed_up >= LEAST_SPEED_UP,
        f"{speed_up:.2f} times the throughput of {theirs.way} (at least {LEAST_SPEED_UP})",
    )
    if theirs.way == "copies" and theirs.memory_mib > 0:
        share = ours.memory_mib / theirs.memory_mib
        text = f"{share:.0%} of the memory of copies"
        # A client that holds device tensors has a CUDA context, whichever way serves it.
        if ours.tensors == "host":
            yield share <= MOST_MEMORY, f"{text} (at most {MOST_MEMORY:.0%})"
        else:
            yield None, text


def judge(results: Sequence[Result]) -> Iterator[Verdict]:
    brokered = {(each.model, each.tensors, each.clients): each for each in results if each.way == "infermux"}
    for theirs in results:
        ours = brokered.get((theirs.model, theirs.tensors, theirs.clients))
        if ours and ours is not theirs:
            case = f"{ours.model}, {ours.tensors} tensors, {ours.clients} client{'s' * (ours.clients > 1)}"
            yield from ((met, f"{case}: {text}") for met, text in _compare(ours, theirs))


def judge_bandwidth(bandwidth: Bandwidth) -> Verdict:
    share = bandwidth.broker / bandwidth.pinned_copy
    return (
        share >= LEAST_BANDWIDTH,
        f"host tensors: {share:.0%} of a pinned copy's bandwidth (at least {LEAST_BANDWIDTH:.0%})",
    )
