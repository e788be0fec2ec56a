"""The verb verify: how two models differ in size, memory, latency and accuracy."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from slim.api.arguments import PathLike, SelectionArguments, selection_from
from slim.errors import GuardError, InputError
from slim.formats.open import open_model
from slim.graph import Model, Selection
from slim.samples.load import load_samples, portable
from slim.samples.records import DataSource, Preprocessing
from slim.samples.synthetic import synthetic_samples
from slim.system import isolation
from slim.verifier import guard
from slim.verifier.comparison import Comparison, bytes_on_disk, compare_models
from slim.verifier.layers import Divergence, rank_layers
from slim.verifier.metric import MetricSource, load_metric

SYNTHETIC_SAMPLES = 8


@dataclass(frozen=True)
class Verification(Comparison):
    layers: tuple[Divergence, ...] | None
    failures: tuple[str, ...]
    passed: bool


def verify(
    before: PathLike,
    after: PathLike,
    *,
    data: DataSource | None = None,
    preprocessing: Preprocessing | None = None,
    metric: MetricSource | None = None,
    max_drop: float | None = None,
    min_sqnr: float | None = None,
    layers: bool = False,
    threads: int = 1,
    seconds: float = 1.0,
    **selection: Unpack[SelectionArguments],
) -> Verification:
    """Run both models on `data`, which fit `before`, or else on synthetic samples.

    Raises GuardError, with the figures as its `result`, if a limit fails or an output is broken.
    """
    chosen, data = selection_from(selection), portable(data)
    if data is None and (metric is not None or max_drop is not None):
        raise InputError("--metric and --max-drop mean nothing on synthetic samples; give --data")
    if threads < 1 or not 0 <= seconds < float("inf"):
        raise InputError("--threads must be 1 or more, and --seconds 0 or more")
    if any(math.isnan(limit) for limit in (max_drop, min_sqnr) if limit is not None):
        raise InputError("--max-drop and --min-sqnr must be numbers")

    def work() -> Verification:
        openers = (
            functools.partial(open_model, Path(before), chosen),
            functools.partial(open_like, after, chosen),
        )
        first, second = (opener() for opener in openers)
        if data is None:
            samples = synthetic_samples(first, SYNTHETIC_SAMPLES, chosen)
        else:
            samples = load_samples(data, first.inputs, preprocessing, chosen)
        scorer = None if metric is None else load_metric(metric)
        found = compare_models(
            first,
            second,
            samples,
            threads=threads,
            seconds=seconds,
            metric=scorer,
            reopen=openers,
            after_bytes=bytes_on_disk(second),
        )
        failures = tuple(_failures(found, max_drop, min_sqnr))
        ranked = rank_layers(first, second, samples, found.accuracy.sqnr_db) if layers else None
        return Verification(**vars(found), layers=ranked, failures=failures, passed=not failures)

    result = isolation.isolated(work)
    if result.failures:
        hint = "" if layers else "; --layers shows where the models diverge"
        if metric is None and any(output.is_resized for output in result.accuracy.outputs):
            hint = "; if its length depends on the data, as a detector's does, judge it with --metric"
        raise GuardError(f"{after}: {'; '.join(result.failures[:3])}{hint}", result)
    return result


def open_like(path: PathLike, selection: Selection) -> Model:
    """With as many of the first model's ends as it has too. The feeds will give its sizes."""
    ends = replace(selection, shapes={}, dims={})
    for attempt in (ends, replace(ends, signature=None), replace(ends, inputs=(), outputs=())):
        try:
            return open_model(Path(path), attempt)
        except InputError:
            continue
    return open_model(Path(path))


def _failures(found: Comparison, max_drop: float | None, min_sqnr: float | None) -> Iterator[str]:
    problems = found.accuracy.broken if found.metric else found.accuracy.problems
    yield from problems
    if max_drop is not None and not problems:
        drop = guard.measured_drop(found.accuracy, found.metric)
        if drop is None:
            raise InputError("--max-drop needs a classifier, a language model or --metric; use --min-sqnr")
        if not drop[0] <= max_drop:
            yield f"{drop[1]} (--max-drop {max_drop:g})"
    if min_sqnr is not None:
        yield from guard.sqnr_failures(found.accuracy.outputs, min_sqnr)
