"""Timing that favours no contender: warmed, interleaved, and with its uncertainty."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from slim.verifier.intervals import Estimate

MAX_ROUNDS = 1000
_WARM_UP_ROUNDS = 3
_RESAMPLES = 400


@dataclass(frozen=True)
class Latency:
    median_ms: float
    p90_ms: float
    p99_ms: float
    worst_ms: float
    runs: int
    runs_ms: tuple[float, ...] = field(repr=False)


def summarize(runs_ms: Sequence[float]) -> Latency:
    median, p90, p99, worst = np.percentile(runs_ms, (50, 90, 99, 100)).tolist()
    return Latency(median, p90, p99, worst, len(runs_ms), tuple(runs_ms))


def measure(
    calls: Sequence[Callable[[], object]],
    seconds: float,
    *,
    clock: Callable[[], float] = time.perf_counter,
    min_rounds: int = 7,
) -> list[Latency]:
    """Time each call once a round, for about `seconds` of `clock` in all, but at least `min_rounds`."""
    began = clock()
    for _ in range(_WARM_UP_ROUNDS):
        for call in calls:
            call()
        if clock() - began > seconds / 4:
            break
    runs: list[list[float]] = [[] for _ in calls]
    deadline = clock() + seconds
    rounds = 0
    while rounds < min_rounds or (rounds < MAX_ROUNDS and clock() < deadline):
        for call, times in zip(calls, runs, strict=True):
            start = clock()
            call()
            times.append((clock() - start) * 1000)
        rounds += 1
    return [summarize(times) for times in runs]


def speedup(before: Latency, after: Latency) -> Estimate:
    """How many times as fast `after` is, by medians. Rounds are resampled whole, so shared drift cancels."""
    draws = np.random.default_rng(0).random((_RESAMPLES, max(before.runs, after.runs)))
    tick = 1e-6  # a coarse clock can read no time at all

    def medians(latency: Latency) -> np.ndarray:
        picks = (draws[:, : latency.runs] * latency.runs).astype(int)
        return np.maximum(np.median(np.array(latency.runs_ms)[picks], axis=1), tick)

    low, high = np.percentile(medians(before) / medians(after), (2.5, 97.5)).tolist()
    return Estimate(max(before.median_ms, tick) / max(after.median_ms, tick), low, high)
