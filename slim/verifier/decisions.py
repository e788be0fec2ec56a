"""Reading an output as a classifier's decisions, and scoring them against labels."""

import re
from dataclasses import dataclass

import numpy as np

from slim.graph import Array, Feeds
from slim.verifier.channels import channel_axes
from slim.verifier.intervals import Estimate, paired_drop, percentage

_CLASS_WORDS = re.compile("logit|prob|class|softmax", re.IGNORECASE)
_FEATURE_WORDS = re.compile("embed|hidden|feature|pool|state|box|landmark|present", re.IGNORECASE)


@dataclass(frozen=True)
class LabelScore:
    """Top-1 accuracy in percent, and its drop in points."""

    before: Estimate
    after: Estimate
    drop: Estimate
    label_offset: int
    """1 if the model has a background class in front of the labelled ones."""
    near_chance: bool
    """The first model does no better than guessing, so the drop says nothing."""


def is_discrete(values: Array) -> bool:
    """Strings, truth values and indices. Narrow integers are pixels or sound."""
    return values.dtype.kind in "bOSUT" or (values.dtype.kind in "iu" and values.itemsize >= 4)


def probability_axis(values: Array) -> int | None:
    """The axis along which the values are shares of 1."""
    if values.ndim == 0 or values.size == 0 or values.min() < 0 or values.max() > 1:
        return None
    for axis in dict.fromkeys((values.ndim - 1, min(1, values.ndim - 1))):
        if values.shape[axis] > 1 and np.abs(values.sum(axis, np.float32) - 1).max() < 0.02:
            return axis
    return None


def mirrors_an_input(name: str, values: Array, feeds: Feeds) -> bool:
    """An autoencoder's output has its input's shape, and its largest entry decides nothing."""
    has_twin = any(fed.shape == values.shape and not is_discrete(fed) for fed in feeds.values())
    return has_twin and not _CLASS_WORDS.search(name) and probability_axis(values) is None


def class_axis(name: str, values: Array, labels: Array | None) -> int | None:
    """The axis on which a real-valued output ranks classes; None if nothing suggests that it does."""
    if (axis := probability_axis(values)) is not None:
        return axis
    long_axes = [axis for axis in range(1, values.ndim) if values.shape[axis] > 1]
    named = _CLASS_WORDS.search(name) is not None
    if not long_axes or (_FEATURE_WORDS.search(name) and not named):
        return None
    if labels is not None and labels.ndim > 1:
        for axis in (values.ndim - 1, 1):
            if axis in long_axes and labels.shape[1:] == values.shape[1:axis] + values.shape[axis + 1 :]:
                return axis
    if labels is None and values.ndim == 3 and values.shape[2] == 1:
        return None  # one score for each anchor or time step
    if len(long_axes) == 1:
        return long_axes[0] if named or values.ndim == 2 or labels is not None else None
    if not named:
        return None
    axes = channel_axes(values.shape) if values.ndim > 3 else [values.ndim - 1]
    return min(axes, key=lambda axis: values.shape[axis], default=None)


class LabelTally:
    """Keeps four numbers per sample: each model's share of right answers, plain and with a label offset."""

    def __init__(self, labels: Array, classes: int | None) -> None:
        self._labels, self._classes = labels, classes
        self._shares: list[Array] = []
        self._seen = 0
        self._fits = True

    def add(self, before: Array, after: Array) -> None:
        """The next samples' decisions, one per sample or per position."""
        rows = len(before) if before.ndim else 1
        labels = self._labels[self._seen : self._seen + rows]
        self._seen += rows
        self._fits &= labels.size == before.size and len(labels) == rows
        if not self._fits:
            return
        labels, decisions = labels.reshape(rows, -1), np.stack([before, after]).reshape(2, rows, -1)
        right, counted = np.stack([decisions == labels, decisions == labels + 1]), labels >= 0
        kept = counted.any(1)  # negative labels mark padding
        self._shares.append((right & counted).sum(-1)[..., kept] / counted.sum(1)[kept])

    def score(self) -> LabelScore | None:
        """None if the labels are not classes of this output."""
        if not self._fits or self._seen != len(self._labels):
            return None
        shares = np.concatenate(self._shares, axis=-1)  # [offset, model, sample]
        if not shares.size:
            return None
        plain, shifted = shares[:, 0].sum(-1)
        has_room = self._classes is not None and self._classes > max(len(np.unique(self._labels)), 2)
        offset = int(has_room and shifted > 2 * plain + 4)
        before, after = shares[offset]
        chance = 100 / (self._classes or len(np.unique(self._labels)))
        first = percentage(before)
        near_chance = first.value < min(2 * chance + 2, chance + 10)
        return LabelScore(first, percentage(after), paired_drop(before, after), offset, near_chance)


def score_single_column(before: Array, after: Array, labels: Array) -> LabelScore | None:
    """For a two-class model with one probability or logit per sample."""
    if not np.isin(labels, (0, 1)).all():
        return None
    threshold = 0.5 if before.min() >= 0 and before.max() <= 1 else 0
    tally = LabelTally(labels, classes=2)
    tally.add(before > threshold, after > threshold)
    return tally.score()
