"""Finds the channel of an output that suffers most, without blaming one that has nothing to lose."""

import math

import numpy as np

from slim.graph import Array

_LONGEST_CHANNEL_AXIS = 4096  # longer axes of outputs with several hold anchors, pixels or audio samples
_NOTHING = 1e-5  # a channel below this, both absolutely and relative to its output, is rounding residue
_FIRES = 0.1  # the score from which a class takes part in decisions
_FALSE_ALARM = 0.05
_DRAWS_PER_VARYING = 2
_SHORT_LOOP = 32


def channel_axes(shape: tuple[int, ...]) -> list[int]:
    """Which of axis 1 and the last axis may hold channels."""
    if len(shape) < 3:
        return [1] if len(shape) == 2 and shape[1] > 1 else []
    axes = [1, len(shape) - 1]
    if len(shape) > 3 and (shape[1] == shape[2]) != (shape[-1] == shape[-2]):
        axes = axes[1:] if shape[1] == shape[2] else axes[:1]  # two equal neighbours are height and width
    return [axis for axis in axes if 1 < shape[axis] <= _LONGEST_CHANNEL_AXIS]


def by_channel(values: Array, axis: int) -> Array:
    """As [before, channels, after]."""
    values = values.reshape(math.prod(values.shape[:axis]), values.shape[axis], -1)
    # numpy reduces ten times as slowly when its innermost loop is short, as with RGB last.
    if max(values.shape[1:]) < _SHORT_LOOP < len(values):
        return np.ascontiguousarray(values.transpose(2, 1, 0))
    return values


def channel_products(first: Array, second: Array) -> Array:
    return np.einsum("pcq,pcq->c", first, second, dtype=np.float64)


class ChannelSums:
    """Running sums for each channel along one axis."""

    def __init__(self, axis: int, channels: int) -> None:
        self.axis, self.channels = axis, channels
        self._signal, self._noise, self._nonzero, self._total = np.zeros((4, channels))
        self._lowest, self._highest = np.full(channels, np.inf), np.full(channels, -np.inf)
        self._count = 0

    def add(self, reference: Array, error: Array) -> tuple[float, float]:
        """Returns the energy of both."""
        reference, error = by_channel(reference, self.axis), by_channel(error, self.axis)
        signal, noise = channel_products(reference, reference), channel_products(error, error)
        self._signal += signal
        self._noise += noise
        self._total += np.einsum("pcq->c", reference, dtype=np.float64)
        self._nonzero += np.count_nonzero(reference, axis=(0, 2))
        np.minimum(self._lowest, reference.min(axis=(0, 2)), out=self._lowest)
        np.maximum(self._highest, reference.max(axis=(0, 2)), out=self._highest)
        self._count += reference.size // self.channels
        return float(signal.sum()), float(noise.sum())

    def worst(self, are_probabilities: bool) -> tuple[int, float, float]:
        """The worst channel, the signal energy that it is held against, and its noise energy."""
        signal = self._yardsticks(are_probabilities)
        channel = int(np.argmax(self._noise / signal)) if signal.all() else 0
        return channel, float(signal[channel]), float(self._noise[channel])

    def _yardsticks(self, are_probabilities: bool) -> Array:
        """Each channel's own energy, unless the samples say too little of what it can carry."""
        signal = self._signal
        live = signal > _NOTHING**2 * min(self._count, signal.mean())
        if not live.any():
            return signal
        typical = np.median(signal[live])
        # Chernoff's bound on the chance that n values of a typical channel have so little energy.
        ratio = np.clip(signal / typical, 1e-30, 1)
        # Where channels hardly vary between samples, each one's values are all a single draw.
        varying = np.median(1 - self._total[live] ** 2 / self._count / signal[live])
        draws = np.minimum(self._nonzero, 1 + max(varying, 0) * _DRAWS_PER_VARYING * self._count)
        log_chance = draws / 2 * (np.log(ratio) + 1 - ratio)
        weak_by_chance = log_chance > math.log(_FALSE_ALARM / self.channels)
        yardsticks = np.where(weak_by_chance | ~live, np.maximum(signal, typical), signal)

        # Softmax and sigmoid scores share one unit, in which a confident answer has an energy of 1.
        scores = are_probabilities | ((self._lowest > 0) & (self._highest <= 1))
        if scores.any():
            floor = np.where(self._highest < _FIRES, signal[scores].max(), 1.0)
            yardsticks = np.where(scores, np.maximum(np.where(live, signal, yardsticks), floor), yardsticks)
        return yardsticks
