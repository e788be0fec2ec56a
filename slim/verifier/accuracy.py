"""How closely one model's outputs follow another's, summed up batch by batch."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from slim.graph import Array, Feeds
from slim.verifier import decisions
from slim.verifier.channels import ChannelSums, channel_axes
from slim.verifier.decisions import LabelScore, LabelTally
from slim.verifier.perplexity import Perplexity, PerplexityTally

LIMIT_DB = 200.0
"""The SQNR of identical outputs, and negated of unusable ones: JSON has no infinity."""
MASKED = 1e30  # models mark masked entries with infinity or the lowest float


@dataclass(frozen=True)
class OutputAccuracy:
    name: str
    sqnr_db: float
    worst_channel: int | None
    channel_axis: int | None
    worst_channel_sqnr_db: float
    """At most `sqnr_db`, and equal to it for an output without channels."""
    max_error: float
    is_discrete: bool
    """Indices, truth values or strings, for which agreement says more than SQNR."""
    top1_agreement: float | None
    """The share, from 0 to 1, of decisions that are the same; None if the output is not a classifier's."""
    decisions: int
    labelled: LabelScore | None
    perplexity: Perplexity | None
    shared_nans: int
    """Values that are NaN in both models, and so were not compared."""
    problem: str | None
    """A failure whatever the other figures are: NaN, infinity, another shape, or nothing to compare."""
    is_resized: bool = False
    """Its only problem is the length of one axis, as when a detector finds one box more."""


@dataclass(frozen=True)
class Accuracy:
    outputs: tuple[OutputAccuracy, ...]

    @property
    def sqnr_db(self) -> float:
        return min((output.sqnr_db for output in self.outputs), default=LIMIT_DB)

    @property
    def worst_channel_sqnr_db(self) -> float:
        return min((output.worst_channel_sqnr_db for output in self.outputs), default=LIMIT_DB)

    @property
    def top1_agreement(self) -> float | None:
        shares = [output.top1_agreement for output in self.outputs if output.top1_agreement is not None]
        return min(shares, default=None)

    @property
    def labelled(self) -> LabelScore | None:
        """The score of the output that the labels fit best."""
        scores = [output.labelled for output in self.outputs if output.labelled]
        return max(scores, key=lambda score: score.before.value, default=None)

    @property
    def problems(self) -> tuple[str, ...]:
        return _problems(self.outputs)

    @property
    def broken(self) -> tuple[str, ...]:
        """The problems that not even a user's metric can excuse."""
        return _problems(output for output in self.outputs if not output.is_resized)


def _problems(outputs: Iterable[OutputAccuracy]) -> tuple[str, ...]:
    return tuple(f"output {output.name!r} {output.problem}" for output in outputs if output.problem)


def compare(
    reference_batches: Iterable[Feeds],
    candidate_batches: Iterable[Feeds],
    labels: Array | None = None,
    feeds: Iterable[Feeds] | None = None,
) -> Accuracy:
    """Compare real-valued outputs by name. Each batch's `feeds` let it find a language model's perplexity."""
    return compare_pairs(zip(reference_batches, candidate_batches, strict=True), labels, feeds)


def compare_pairs(
    pairs: Iterable[tuple[Feeds, Feeds]], labels: Array | None = None, feeds: Iterable[Feeds] | None = None
) -> Accuracy:
    tallies: dict[str, _OutputTally] = {}
    for (reference, candidate), fed in zip(pairs, feeds or itertools.repeat({}), strict=False):
        for name, values in reference.items():
            if name not in tallies:
                tallies[name] = _OutputTally(name, labels)
            tallies[name].add(np.asarray(values), candidate.get(name), fed)
    return Accuracy(tuple(tally.result() for tally in tallies.values()))


def decibels(signal: float, noise: float) -> float:
    if noise == 0:
        return LIMIT_DB
    ratio = signal / noise
    return max(-LIMIT_DB, min(10 * math.log10(ratio), LIMIT_DB)) if ratio > 0 else -LIMIT_DB


def energy(values: Array) -> float:
    flat = values.ravel()
    return float(np.einsum("i,i", flat, flat, dtype=np.float64))


class _OutputTally:
    def __init__(self, name: str, labels: Array | None) -> None:
        self._name, self._labels = name, labels
        self._signal = self._noise = self._max_error = 0.0
        self._values = self._shared_nans = self._same = self._decisions = 0
        self._problem: str | None = None
        self._other_length: str | None = None
        self._rank: int | None = None
        self._is_discrete = False
        self._class_axis: int | None = None
        self._probability_axis: int | None = None
        self._channels: list[ChannelSums] = []
        self._label_tally: LabelTally | None = None
        self._single_column: list[Array] = []
        self._perplexity = PerplexityTally()

    def add(self, reference: Array, candidate: Array | None, feeds: Feeds) -> None:
        if candidate is None:
            self._problem, self._noise = "is missing from the second model", math.inf
        elif reference.shape != candidate.shape:
            self._add_mismatch(reference, candidate)
        elif reference.size:
            if self._rank is None:
                self._recognize(reference, feeds)
            self._values += reference.size
            self._add_error(reference, candidate)
            self._add_decisions(reference, candidate, feeds)

    def _recognize(self, reference: Array, feeds: Feeds) -> None:
        self._rank, self._is_discrete = reference.ndim, decisions.is_discrete(reference)
        if not self._is_discrete:
            self._channels = [
                ChannelSums(axis, reference.shape[axis]) for axis in channel_axes(reference.shape)
            ]
        if reference.dtype.kind == "f":
            self._probability_axis = decisions.probability_axis(reference)
            if self._labels is not None or not decisions.mirrors_an_input(self._name, reference, feeds):
                self._class_axis = decisions.class_axis(self._name, reference, self._labels)
        are_indices = self._is_discrete and reference.dtype.kind in "biu"
        if self._labels is not None and (are_indices or self._class_axis is not None):
            classes = None if self._class_axis is None else reference.shape[self._class_axis]
            self._label_tally = LabelTally(self._labels, classes)

    def _add_mismatch(self, reference: Array, candidate: Array) -> None:
        """Both count as wholly wrong, so that SQNR still tells one stray detection from many."""
        problem = f"has shape {list(candidate.shape)}, not {list(reference.shape)}"
        if reference.ndim == candidate.ndim and np.not_equal(reference.shape, candidate.shape).sum() == 1:
            self._other_length = self._other_length or problem
        else:
            self._problem = self._problem or problem
        signal, other = (energy(x) if x.dtype.kind == "f" else x.size for x in (reference, candidate))
        self._signal += signal
        self._noise += signal + other or math.inf

    def _add_error(self, reference: Array, candidate: Array) -> None:
        if reference.dtype.kind in "OSUT" or candidate.dtype.kind in "OSUT":
            reference, candidate = np.ones(reference.shape), np.asarray(reference == candidate)
        elif reference.dtype.kind == "c":
            reference, candidate = (np.stack([x.real, x.imag]) for x in (reference, candidate))
        wide = np.float64 if reference.itemsize > 4 or self._is_discrete else np.float32
        reference, candidate = (np.atleast_1d(x).astype(wide, copy=False) for x in (reference, candidate))
        if not all(x.min() > -MASKED and x.max() < MASKED for x in (reference, candidate)):
            reference, candidate = self._without_non_finite(reference, candidate)
        error = np.subtract(candidate, reference)
        self._max_error = max(self._max_error, float(error.max()), -float(error.min()))
        # An axis whose length changes holds positions.
        self._channels = [
            sums
            for sums in self._channels
            if reference.ndim == self._rank and reference.shape[sums.axis] == sums.channels
        ]
        energies = [sums.add(reference, error) for sums in self._channels]
        signal, noise = energies[0] if energies else (energy(reference), energy(error))
        self._signal += signal
        self._noise += noise

    def _without_non_finite(self, reference: Array, candidate: Array) -> tuple[Array, Array]:
        both_nan = np.isnan(reference) & np.isnan(candidate)
        shared = both_nan | ((reference == candidate) & (np.abs(reference) >= MASKED))
        self._shared_nans += int(both_nan.sum())
        broken = ~shared & ~(np.isfinite(reference) & np.isfinite(candidate))
        if broken.any():
            side = "first" if np.isfinite(candidate[broken]).all() else "second"
            self._problem, self._noise = f"holds NaN or infinity in the {side} model", math.inf
        return np.where(shared | broken, 0, reference), np.where(shared | broken, 0, candidate)

    def _add_decisions(self, reference: Array, candidate: Array, feeds: Feeds) -> None:
        if reference.ndim != self._rank:
            return
        if reference.dtype.kind == "f":
            self._perplexity.add(reference, candidate, feeds)
        if self._class_axis is not None:
            reference, candidate = reference.argmax(self._class_axis), candidate.argmax(self._class_axis)
        elif not self._is_discrete:
            if self._labels is not None and reference.shape[:1] == (reference.size,):
                self._single_column.append(np.stack([reference.ravel(), candidate.ravel()]))
            return
        self._same += int(np.count_nonzero(reference == candidate))
        self._decisions += reference.size
        if self._label_tally is not None:
            self._label_tally.add(reference, candidate)

    def _label_score(self) -> LabelScore | None:
        if self._single_column and self._labels is not None:
            before, after = np.concatenate(self._single_column, axis=1)
            return decisions.score_single_column(before, after, self._labels)
        return self._label_tally.score() if self._label_tally else None

    def result(self) -> OutputAccuracy:
        sqnr = decibels(self._signal, self._noise)
        worst: list[tuple[float, int | None, int | None]] = []
        for sums in self._channels:
            channel, signal, noise = sums.worst(sums.axis == self._probability_axis)
            worst.append((decibels(signal, noise), channel, sums.axis))
        channel_sqnr, worst_channel, axis = min(worst, default=(sqnr, None, None))
        is_all_nan = self._shared_nans and self._shared_nans == self._values
        problem = self._problem or ("is NaN throughout in both models" if is_all_nan else None)
        return OutputAccuracy(
            name=self._name,
            sqnr_db=sqnr,
            worst_channel=worst_channel,
            channel_axis=axis,
            worst_channel_sqnr_db=min(channel_sqnr, sqnr),
            max_error=self._max_error,
            is_discrete=self._is_discrete,
            top1_agreement=self._same / self._decisions if self._decisions else None,
            decisions=self._decisions,
            labelled=self._label_score(),
            perplexity=self._perplexity.result(),
            shared_nans=self._shared_nans,
            problem=problem or self._other_length,
            is_resized=problem is None and self._other_length is not None,
        )
