"""A latency limit that does not flake: runs are timed until the percentile's interval clears the limit."""

import math
import time
from collections.abc import Callable, Sequence

import numpy as np

from slim.budget.config import Limits
from slim.budget.records import Verdict
from slim.system.units import format_milliseconds
from slim.verifier.intervals import Estimate
from slim.verifier.latency import measure

_BLOCK_SECONDS = 0.25
# The interval is looked at after every block, so each look is made at 99.9%.
_Z = 3.29
# Other work on the machine only ever slows a run, so a failure must outlast a passing disturbance.
_SECONDS_TO_PASS = 1.5
_SECONDS_TO_FAIL = 3.5
_UNDECIDED = "Leave more headroom, use a quieter machine, or raise latency_seconds."


def latency_verdict(
    subject: str,
    call: Callable[[], object],
    limits: Limits,
    setting: str,
    clock: Callable[[], float] = time.perf_counter,
) -> Verdict:
    """`setting` names the runtime and the input, for the message."""
    assert limits.max_latency is not None
    allowed, began = limits.max_latency, clock()
    runs: list[float] = []
    while True:
        runs += measure([call], _BLOCK_SECONDS, clock=clock)[0].runs_ms
        estimate, elapsed = percentile_interval(runs, limits.latency_percentile), clock() - began
        passes, fails = estimate.high <= allowed, estimate.low > allowed
        if elapsed >= min(
            _SECONDS_TO_PASS if passes else _SECONDS_TO_FAIL if fails else math.inf, limits.latency_seconds
        ):
            break
    value, low, limit = map(format_milliseconds, (estimate.value, estimate.low, allowed))
    high = "unbounded" if math.isinf(estimate.high) else format_milliseconds(estimate.high)
    relation = "of" if passes else "is over" if fails else "cannot be told from"
    message = (
        f"p{limits.latency_percentile:g} {value} {relation} {limit} "
        f"({low} to {high} in {len(runs):,} runs; {setting})"
    )
    advice = (_UNDECIDED,) * (not passes and not fails)
    shown = tuple(runs[:: -(-len(runs) // 2000)])
    return Verdict(
        subject,
        "max_latency",
        "pass" if passes else "fail" if fails else "unknown",
        message,
        estimate.value,
        allowed,
        advice=advice,
        runs_ms=shown,
    )


def percentile_interval(runs: Sequence[float], percentile: float) -> Estimate:
    """From the ranks of the runs alone, so it holds for any distribution."""
    ordered, share = np.sort(runs), percentile / 100
    centre, half = len(runs) * share, _Z * math.sqrt(len(runs) * share * (1 - share))
    low, high = math.floor(centre - half) - 1, math.ceil(centre + half)
    return Estimate(
        float(np.percentile(ordered, percentile)),
        float(ordered[low]) if low >= 0 else 0.0,
        float(ordered[high]) if high < len(runs) else math.inf,
    )
