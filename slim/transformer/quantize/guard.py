"""Whether a result is accurate enough to be written."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from slim.graph import Array
from slim.samples.records import Samples
from slim.verifier import decisions
from slim.verifier.accuracy import Accuracy, OutputAccuracy, compare
from slim.verifier.guard import sqnr_failures
from slim.verifier.metric import Metric, MetricScore, metric_score
from slim.verifier.outputs import Outputs

DEFAULT_MAX_DROP = 1.0
_INT4_PERPLEXITY_RISE = 8.0
"""In percent. It costs a language model about one point of next-token accuracy."""
_LEAST_DB = 18.0
_PROBABILITY_ALLOWANCE_DB = 8.0
"""Softmax magnifies errors, so probabilities show less SQNR than logits of the same quality."""
_AMPLE_CHANNEL_DB = 23.0
_AMPLE_DB = 22.0
_AMPLE_ENTRY_DB = 14.0
_LONG_VECTOR = 256
_AMPLE_SYNTHETIC_DB = 30.0
_BEYOND_DOUBT_DB = 30.0
_RIVALS = 4
_FLIPS_PER_LOST_POINT = 5
"""Most changed decisions swap one wrong answer for another, or a wrong one for the right one."""


@dataclass(frozen=True)
class Guard:
    max_drop: float | None = None
    """In points of accuracy, or of the user's metric."""
    min_sqnr: float | None = None
    metric: Metric | None = None
    is_int4: bool = False
    wants_margin: bool = True
    """False where the more careful plans cost too much to take without need."""


@dataclass(frozen=True)
class Verdict:
    accuracy: Accuracy
    expected_drop: float | None
    """Points of accuracy that a classifier is expected to lose, estimated without labels."""
    metric: MetricScore | None
    failures: tuple[str, ...]
    has_margin: bool
    """It passes with room to spare, so that other samples are unlikely to tell another story."""

    @property
    def passed(self) -> bool:
        return not self.failures


def judge(
    guard: Guard, reference: Iterable[Outputs], candidate: Iterable[Outputs], samples: Samples
) -> Verdict:
    """Both sets of outputs are read more than once."""
    feeds = (batch.feeds for batch in samples.batches())
    accuracy = compare(reference, candidate, samples.labels, feeds)
    failures = list(accuracy.broken if guard.metric else accuracy.problems)
    max_drop = DEFAULT_MAX_DROP if guard.max_drop is None else guard.max_drop
    score = None
    if guard.metric is not None:
        score = metric_score(*(guard.metric(side, samples.raw_labels) for side in (reference, candidate)))
        if not score.drop <= max_drop:
            failures.append(
                f"the metric falls from {score.before:.4g} to {score.after:.4g}, over {max_drop:g} points"
            )
    decides = guard.metric is None and (guard.min_sqnr is None or guard.max_drop is not None)
    drops, has_margin = [], True
    for output in accuracy.outputs if not failures else ():
        first = next(iter(reference))[output.name]
        are_probabilities = first.dtype.kind == "f" and decisions.probability_axis(first) is not None
        is_classifier = are_probabilities or output.labelled is not None or output.perplexity is not None
        drop = None
        if output.top1_agreement is not None and not samples.synthetic:
            drop = _drop(output, reference, candidate, samples.labels, max_drop)
            # A row of numbers may as well be a regression or an embedding, where ranks mean nothing.
            if is_classifier or output.is_discrete or output.sqnr_db < _BEYOND_DOUBT_DB:
                drops.append(drop)
                if decides and drop > max_drop:
                    failures.append(
                        f"output {output.name!r} loses about {drop:.1f} points, over {max_drop:g}"
                    )
        if output.perplexity is not None and not samples.synthetic and decides:
            rise = 100 * (output.perplexity.after / output.perplexity.before - 1)
            most = _INT4_PERPLEXITY_RISE if guard.is_int4 and guard.max_drop is None else max_drop
            if not rise <= most:
                failures.append(f"perplexity rises by {rise:.1f}%, over {most:g}%")
        if not (output.is_discrete or output.is_resized):
            has_own_judge = guard.metric is not None or (
                guard.max_drop is not None and (drop is not None or output.perplexity is not None)
            )
            failures += _signal_failures(
                output, guard.min_sqnr, are_probabilities and not samples.synthetic, has_own_judge
            )
            has_margin &= _has_margin(output, first, is_classifier, samples.synthetic, max_drop)
    has_margin &= max(drops, default=0) <= max_drop / 2
    is_users_own = (guard.max_drop, guard.min_sqnr, guard.metric) != (None, None, None)
    has_margin = not failures and (has_margin or is_users_own or not guard.wants_margin)
    return Verdict(accuracy, max(drops, default=None), score, tuple(failures), has_margin)


def _signal_failures(
    output: OutputAccuracy, min_sqnr: float | None, are_probabilities: bool, has_own_judge: bool
) -> Iterator[str]:
    allowance = _PROBABILITY_ALLOWANCE_DB if are_probabilities else 0
    least = min_sqnr if min_sqnr is not None else -np.inf if has_own_judge else _LEAST_DB - allowance
    return sqnr_failures([output], least)


def _has_margin(
    output: OutputAccuracy, example: Array, is_classifier: bool, is_synthetic: bool, max_drop: float
) -> bool:
    if is_synthetic:
        return output.worst_channel_sqnr_db >= _AMPLE_SYNTHETIC_DB
    if output.perplexity is not None:
        return output.perplexity.after <= output.perplexity.before * (1 + max_drop / 200)
    # In a long vector, such as an embedding or logits, no single channel is a result of its own.
    if example.ndim > 1 and example.shape[-1] >= _LONG_VECTOR and output.channel_axis == example.ndim - 1:
        return is_classifier or (
            output.sqnr_db >= _AMPLE_DB and output.worst_channel_sqnr_db >= _AMPLE_ENTRY_DB
        )
    return is_classifier or output.worst_channel_sqnr_db >= _AMPLE_CHANNEL_DB


def _drop(
    output: OutputAccuracy,
    reference: Iterable[Outputs],
    candidate: Iterable[Outputs],
    labels: Array | None,
    max_drop: float,
) -> float:
    """Points lost: as measured where there are enough labels to tell, and otherwise as expected."""
    measured = output.labelled.drop if output.labelled and not output.labelled.near_chance else None
    if measured is not None and measured.high - measured.low <= 2 * max_drop:
        return measured.value
    if output.is_discrete:
        expected = 100 * (1 - (output.top1_agreement or 0)) / _FLIPS_PER_LOST_POINT
    else:
        pairs = (
            (first[output.name], second[output.name])
            for first, second in zip(reference, candidate, strict=True)
        )
        losses = [
            expected_losses(*pair, decisions.class_axis(output.name, pair[0], labels)) for pair in pairs
        ]
        expected = 100 * float(np.concatenate(losses).mean())
    return max(expected, measured.low) if measured is not None else expected


def expected_losses(reference: Array, candidate: Array, axis: int | None) -> Array:
    """Per decision, the chance of a right answer that noise of this size costs a calibrated classifier.

    Counting flipped decisions needs thousands of samples to resolve one point. But if margins m between two
    classes are spread evenly near 0, noise d on them costs d**2 / 4 per unit of their density, and every
    sample with p1 * p2 > 0 helps to estimate both.
    """
    axis = -1 if axis is None else axis
    are_probabilities = decisions.probability_axis(reference) is not None
    first, second = (np.moveaxis(x, axis, -1).reshape(-1, x.shape[axis]) for x in (reference, candidate))
    count = min(_RIVALS + 1, first.shape[1])
    best = np.argpartition(first, -count, axis=1)[:, -count:]
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(first, best, 1), axis=1), 1)
    before, after = (np.take_along_axis(x, best, 1).astype(float) for x in (first, second))
    if are_probabilities:
        # Shares under an int8 step are rounded to zero, which changes no decision.
        before, after = (np.log(np.maximum(x, 0) + 1 / 256) for x in (before, after))
    shares = np.exp(before - before[:, :1])
    shares /= shares.sum(axis=1, keepdims=True)
    noise = np.nan_to_num((after[:, :1] - after[:, 1:]) - (before[:, :1] - before[:, 1:]))
    density = shares[:, :1] * shares[:, 1:] / (shares[:, :1] + shares[:, 1:])
    return np.minimum((density * noise**2).sum(axis=1) / 4, 1)
