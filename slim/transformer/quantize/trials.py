"""Trying a plan for real: lowered, loaded by the runtime, run on held-out samples and timed."""

import functools
import pickle
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from slim.graph import Model, RunOptions, Target
from slim.samples.records import Samples
from slim.system import progress
from slim.system.isolation import scratch_folder
from slim.transformer.quantize.guard import Guard, Verdict, judge
from slim.transformer.quantize.planner import Planner, Recipe
from slim.verifier.comparison import LARGE_BYTES, bytes_on_disk
from slim.verifier.intervals import Estimate
from slim.verifier.latency import Latency, measure, speedup
from slim.verifier.outputs import Outputs, run_samples, stored_feeds

_TIMING_SECONDS = 0.15
_TIMING_ROUNDS = 9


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


class Bench:
    """The original's behaviour on the held-out samples, which every candidate is held against."""

    def __init__(self, original: Model, baseline: Model, samples: Samples, guard: Guard) -> None:
        """`baseline` is what candidates are timed against: the original, or its float form in their format."""
        self.samples, self.guard = samples, guard
        runner = original.runner(RunOptions())
        self.reference = Recording(
            progress.track(run_samples(original, runner, samples), "Running the original", len(samples))
        )
        runner = runner if baseline is original else baseline.runner(RunOptions())
        self.runtime = runner.runtime
        self.timed_feeds = next(samples.batches()).feeds
        self._calls = [functools.partial(runner.run, stored_feeds(baseline.inputs, self.timed_feeds))]
        self._timed_alone: list[Latency] = []
        if bytes_on_disk(original) > LARGE_BYTES:
            self._timed_alone = measure([self._calls.pop()], _TIMING_SECONDS, min_rounds=3)

    def unload(self) -> None:
        self._calls.clear()

    def trial(self, recipe: Recipe, planner: Planner, base: Model, target: Target) -> Trial:
        plan, errors = planner.plan(recipe)
        model = base.lowered(plan, target)
        runner = model.runner(RunOptions())
        batches = progress.track(run_samples(model, runner, self.samples), "Verifying", len(self.samples))
        outputs = Recording(batches)
        feeds = stored_feeds(model.inputs, self.timed_feeds)
        calls = [*self._calls, lambda: runner.run(feeds)]
        rounds = 3 if self._timed_alone else _TIMING_ROUNDS
        before, after = self._timed_alone + measure(calls, _TIMING_SECONDS, min_rounds=rounds)
        verdict = judge(self.guard, self.reference, outputs, self.samples)
        return Trial(
            recipe,
            model,
            model.stored_bytes(),
            errors,
            outputs,
            verdict,
            before,
            after,
            speedup(before, after),
        )
