"""Trying a plan for real: lowered, loaded by the runtime, run on held-out samples and timed."""

import functools
import itertools
import pickle
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from slim.graph import Model, Runner, RunOptions, Target
from slim.samples.records import Samples
from slim.system import progress
from slim.system.isolation import scratch_folder
from slim.system.threads import in_background
from slim.transformer.quantize.guard import Guard, Verdict, judge
from slim.transformer.quantize.planner import Planner, Recipe
from slim.verifier.accuracy import compare_pairs
from slim.verifier.comparison import LARGE_BYTES, bytes_on_disk
from slim.verifier.intervals import Estimate
from slim.verifier.latency import Latency, measure, speedup
from slim.verifier.outputs import Outputs, run_samples, stored_feeds

_TIMING_SECONDS = 0.15
_TIMING_ROUNDS = 5
_FEW_BATCHES = 8
_SMALL_BYTES = 8 << 20
_BEYOND_NOISE = 1.08


class Recording:
    """A model's outputs, batch by batch. They are kept on disk, since they can be far larger than it is."""

    def __init__(self, batches: Iterable[Outputs]) -> None:
        self._path, self._count = scratch_folder() / "outputs", 0
        with self._path.open("wb") as file:
            for self._count, batch in enumerate(batches, 1):
                pickle.dump(batch, file, pickle.HIGHEST_PROTOCOL)

    def __iter__(self) -> Iterator[Outputs]:
        with self._path.open("rb") as file:
            for _ in range(self._count):
                yield pickle.load(file)


@dataclass(frozen=True)
class Trial:
    recipe: Recipe
    model: Model
    bytes: int
    weight_errors: dict[str, float]
    outputs: Recording
    verdict: Verdict
    before: Latency
    after: Latency
    speedup: Estimate
    gain: float
    """The part of the speed-up that quantizing brings, and not the simplifying before it."""


@dataclass(frozen=True)
class _Original:
    outputs: Recording
    runtime: str
    calls: list[Callable[[], object]]
    """One run of the baseline, unless it is large: then it is `timed_alone`, and unloaded."""
    timed_alone: list[Latency]


class Bench:
    """The original's behaviour on the held-out samples, which every candidate is held against."""

    def __init__(self, original: Model, baseline: Model, samples: Samples, guard: Guard) -> None:
        """Candidates are timed against `baseline`: the original, or its float form in their format."""
        self.samples, self.guard = samples, guard
        self._float_speedup = 1.0
        self.timed_feeds = next(samples.batches()).feeds
        is_large = bytes_on_disk(original) > LARGE_BYTES
        runner = original.runner(RunOptions())
        # Whatever is wrong with the model or the data shows here, before any other work.
        batches = run_samples(original, runner, samples)
        first = next(batches)
        timed = runner if baseline is original else baseline.runner(RunOptions())

        def record() -> _Original:
            outputs = Recording(itertools.chain([first], batches))
            call = functools.partial(timed.run, stored_feeds(baseline.inputs, self.timed_feeds))
            if is_large:
                return _Original(outputs, timed.runtime, [], _timed([call]))
            return _Original(outputs, timed.runtime, [call], [])

        self._original = in_background(record)
        if is_large:
            self._original.result()

    @property
    def reference(self) -> Recording:
        return self._original.result().outputs

    @property
    def runtime(self) -> str:
        return self._original.result().runtime

    def unload(self) -> None:
        self._original.result().calls.clear()

    def simplified_to(self, model: Model) -> None:
        """A badly exported model gets faster by that alone. Large ones spend their time in layers anyway."""
        if model.stored_bytes() < _SMALL_BYTES:
            found = self.gain_of(model)
            self._float_speedup = found if found > _BEYOND_NOISE else 1.0

    def gain_of(self, model: Model) -> float:
        return speedup(*self._latencies(model, model.runner(RunOptions()))).value / self._float_speedup

    def error_of(self, model: Model) -> float:
        """The relative error of the worst output and channel, on a few of the samples."""
        few = self.samples.take(range(min(len(self.samples), _FEW_BATCHES * self.samples.batch_size)))
        outputs = run_samples(model, model.runner(RunOptions()), few)
        accuracy = compare_pairs(zip(self.reference, outputs, strict=False))
        return 10 ** (-accuracy.sqnr_db / 10) + 0.1 * 10 ** (-accuracy.worst_channel_sqnr_db / 10)

    def trial(self, recipe: Recipe, planner: Planner, base: Model, target: Target) -> Trial:
        plan, errors = planner.plan(recipe)
        model = base.lowered(plan, target)
        runner = model.runner(RunOptions())
        batches = progress.track(run_samples(model, runner, self.samples), "Verifying", len(self.samples))
        outputs = Recording(batches)
        before, after = self._latencies(model, runner)
        verdict = judge(self.guard, self.reference, outputs, self.samples)
        ratio = speedup(before, after)
        gain = ratio.value / self._float_speedup
        return Trial(
            recipe, model, model.stored_bytes(), errors, outputs, verdict, before, after, ratio, gain
        )

    def _latencies(self, model: Model, runner: Runner) -> list[Latency]:
        original = self._original.result()
        call = functools.partial(runner.run, stored_feeds(model.inputs, self.timed_feeds))
        return original.timed_alone + _timed([*original.calls, call])


def _timed(calls: list[Callable[[], object]]) -> list[Latency]:
    # The process's own time leaves out what other programs take, but Windows counts it in 16 ms ticks.
    clock = time.perf_counter if sys.platform == "win32" else time.process_time
    return measure(calls, _TIMING_SECONDS, clock=clock, min_rounds=_TIMING_ROUNDS)
