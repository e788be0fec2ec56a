"""The verb verify: how two models differ in size, memory, latency and accuracy."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from slim.api.arguments import PathLike, SelectionArguments, selection_from
from slim.errors import GuardError, InputError
from slim.formats.open import open_model
from slim.graph import Model, Selection
from slim.samples.load import load_samples
from slim.samples.records import DataSource, Preprocessing
from slim.samples.synthetic import synthetic_samples
from slim.system import isolation
from slim.verifier.comparison import Comparison, compare_models
from slim.verifier.layers import Divergence, rank_layers
from slim.verifier.metric import MetricSource, load_metric

SYNTHETIC_SAMPLES = 8
_RUINED_CHANNEL_DB = 10.0
_CHANNEL_ALLOWANCE_DB = 8.0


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
    chosen = selection_from(selection)
    if data is None and (metric is not None or max_drop is not None):
        raise InputError("--metric and --max-drop mean nothing on synthetic samples; give --data")
    if threads < 1 or not 0 <= seconds < float("inf"):
        raise InputError("--threads must be 1 or more, and --seconds 0 or more")

    def work() -> Verification:
        openers = (
            functools.partial(open_model, Path(before), chosen),
            functools.partial(_open_like, after, chosen),
        )
        first, second = (opener() for opener in openers)
        if data is None:
            samples = synthetic_samples(first, SYNTHETIC_SAMPLES, chosen)
        else:
            samples = load_samples(data, first.inputs, preprocessing, chosen)
        scorer = None if metric is None else load_metric(metric)
        found = compare_models(
            first, second, samples, threads=threads, seconds=seconds, metric=scorer, reopen=openers
        )
        failures = (
            *found.accuracy.problems,
            *_drop_failures(found, max_drop),
            *_sqnr_failures(found, min_sqnr),
        )
        ranked = rank_layers(first, second, samples, found.accuracy.sqnr_db) if layers else None
        return Verification(**vars(found), layers=ranked, failures=failures, passed=not failures)

    result = isolation.isolated(work)
    if result.failures:
        hint = "" if layers else "; --layers shows where the models diverge"
        raise GuardError(f"{after}: {'; '.join(result.failures[:3])}{hint}", result)
    return result


def _open_like(path: PathLike, selection: Selection) -> Model:
    """With as many of the first model's ends as it has too. The feeds will give its sizes."""
    ends = replace(selection, shapes={}, dims={})
    for attempt in (ends, replace(ends, signature=None), replace(ends, inputs=(), outputs=())):
        try:
            return open_model(Path(path), attempt)
        except InputError:
            continue
    return open_model(Path(path))


def _drop_failures(found: Comparison, limit: float | None) -> Iterator[str]:
    if limit is None:
        return
    accuracy = found.accuracy
    perplexity = next((output.perplexity for output in accuracy.outputs if output.perplexity), None)
    if found.metric:
        lost, what = found.metric.drop, "the metric drops by {:.2f} points"
    elif accuracy.labelled and not accuracy.labelled.near_chance:
        lost, what = accuracy.labelled.drop.value, "accuracy drops by {:.2f} points"
    elif perplexity:
        lost, what = 100 * (perplexity.after / perplexity.before - 1), "perplexity rises by {:.2f}%"
    elif accuracy.top1_agreement is not None:
        lost = 100 * (1 - accuracy.top1_agreement)
        what = "{:.2f}% of decisions change, and no usable labels show how many for the worse"
    elif accuracy.problems:
        return
    else:
        raise InputError(
            "--max-drop needs a classifier, a language model or --metric; use --min-sqnr instead"
        )
    if not round(lost, 9) <= limit:
        yield f"{what.format(lost)} (--max-drop {limit:g})"


def _sqnr_failures(found: Comparison, limit: float | None) -> Iterator[str]:
    if limit is None:
        return
    floor = min(_RUINED_CHANNEL_DB, limit - _CHANNEL_ALLOWANCE_DB)
    for output in found.accuracy.outputs:
        if not output.sqnr_db >= limit:
            yield f"output {output.name!r} reaches {output.sqnr_db:.1f} dB (--min-sqnr {limit:g})"
        elif output.worst_channel_sqnr_db < floor:
            reached = f"{output.worst_channel_sqnr_db:.1f} dB"
            yield f"channel {output.worst_channel} of output {output.name!r} is ruined at {reached}"
