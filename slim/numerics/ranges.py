"""The range of an activation grid that gives the least weighted squared error, on samples yet to come.

Calibration sees few samples, so the best range is often wider than anything seen. Each channel's extremes are
therefore taken to fall off exponentially, at the rate that its largest ones show.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from slim.numerics.channels import Channels

_LEVELS = 255
_TAIL_SHARE = 0.25
_POOLING = 0.5
"""A channel's few extremes tell its tail only roughly, so the tensor's other channels count too."""
_CLIP_WEIGHT = 0.3
"""Real tails fall off faster than exponential ones."""
_FACTORS = np.geomspace(2, 1 / 8, 49)


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    error: float
    """Rounding plus clipping: the sum over channels of importance times mean squared error."""


@dataclass(frozen=True)
class Tail:
    """One side of a tensor, as magnitudes per channel."""

    start: NDArray
    decay: NDArray
    """The mean excess of the values beyond `start`."""
    seen: NDArray
    bound: float
    """No value beyond this occurs or matters."""
    weight: float
    """The share of values beyond `start`, times how much their errors count."""
    mean: NDArray
    deviation: NDArray

    @classmethod
    def of(cls, channels: Channels, sign: int, bound: float) -> "Tail":
        peaks = channels.highs if sign > 0 else -channels.lows
        ordered = np.sort(np.maximum(peaks, 0), axis=0)
        count = max(round(_TAIL_SHARE * len(peaks)), 1)
        start, level = ordered[max(len(peaks) - count - 1, 0)], ordered[-count:].mean(axis=0)
        pooled = (level - start).sum() / (level.sum() + 1e-30)
        decay = (1 - _POOLING) * (level - start) + _POOLING * pooled * level
        weight = _CLIP_WEIGHT * count / channels.count
        return cls(
            start,
            decay + 1e-30,
            ordered[-1],
            max(sign * bound, 0),
            weight,
            sign * channels.mean,
            np.sqrt(channels.variance) + 1e-30,
        )

    def reach(self, density: NDArray) -> NDArray:
        """The best limit for each channel if it had a grid of its own."""
        odds = 12 * _LEVELS**2 * self.weight * self.decay / ((self.seen + 1e-30) * (density + 1e-4))
        reach = np.maximum(self.start + self.decay * np.log1p(odds), self.seen)
        return np.where(self.seen > 0, np.minimum(reach, self.bound), 0)

    def clipping(self, importance: NDArray, gains: NDArray | float, most: float) -> tuple[NDArray, NDArray]:
        """Candidate limits up to `most` for the gained tensor, and what each would cost."""
        top = float((self.seen * gains).max())
        if top <= 0:
            return np.zeros(1), np.zeros(1)
        limits = np.minimum(np.append(top, top * _FACTORS), most)
        cuts = limits[:, None] / gains
        beyond = np.maximum(cuts - self.start, 0) / self.decay
        within = np.maximum(self.start - cuts, 0)
        room = np.minimum(np.maximum(self.bound - np.maximum(cuts, self.start), 0) / self.decay, 50)
        errors = 2 * self.decay**2 * np.exp(-np.minimum(beyond, 80)) * (1 - np.exp(-room) * (1 + room))
        growth = np.exp(np.minimum(within / (self.decay + 0.05 * self.start), 20))
        # Extremes that all stop at a bound hide how many values lie there, but the moments do not.
        bulk = np.exp(-np.clip((cuts - self.mean) / self.deviation, 0, 80))
        errors = errors * self.weight + within**2 * np.minimum(
            self.weight * growth + bulk, max(self.weight, 1)
        )
        return limits, errors @ importance


@dataclass(frozen=True)
class Spread:
    """How far a tensor's channels go, and how much error in each matters."""

    below: Tail
    above: Tail
    density: NDArray
    importance: NDArray
    clamp: tuple[float, float]
    """Bounds that stay where they are when the channels are gained."""

    @classmethod
    def of(
        cls, channels: Channels, importance: NDArray, clamp: tuple[float, float] | None = None
    ) -> "Spread":
        clamp = clamp or (-np.inf, np.inf)
        low, high = max(channels.bounds[0], clamp[0]), min(channels.bounds[1], clamp[1])
        below, above = Tail.of(channels, -1, low), Tail.of(channels, 1, high)
        return cls(below, above, channels.density, importance, clamp)

    def reach(self) -> NDArray:
        return np.maximum(self.below.reach(self.density), self.above.reach(self.density))

    def best_range(self, gains: NDArray | float = 1.0) -> Range:
        """The best 8-bit range of the gained tensor, which always holds zero."""
        sides = ((self.below, -self.clamp[0]), (self.above, self.clamp[1]))
        (below, below_error), (above, above_error) = (
            tail.clipping(self.importance, gains, min(max(clamp, 0), tail.bound * np.max(gains)))
            for tail, clamp in sides
        )
        steps = (below[:, None] + above) / _LEVELS
        rounding = steps**2 / 12 * float(self.importance / gains**2 @ self.density)
        errors = rounding + below_error[:, None] + above_error
        row, column = np.unravel_index(errors.argmin(), errors.shape)
        return Range(-float(below[row]), float(above[column]), float(errors[row, column]))


def range_for_values(values: NDArray, found: Range) -> Range:
    """A range near `found` that suits values which were rounded before, as pixels are.

    A grid that hits their steps loses nothing, while one that falls halfway between them loses most.
    """
    ranges = [(found.low * factor, found.high * factor) for factor in (1, 1.015, 1.03)]
    levels = np.unique(np.append(values, 0))
    if 2 < len(levels) <= _LEVELS + 1:
        span = levels[-1] - levels[0]
        step = span / round(span / np.diff(levels).min())
        spare = _LEVELS - round(span / step)
        low = levels[0] - step * (spare // 2 if levels[0] < 0 else 0)
        ranges += [(low, low + _LEVELS * step)] if spare >= 0 else []

    def error(bounds: tuple[float, float]) -> float:
        scale, _ = affine_grid(*bounds)
        return float(np.square(values - scale * np.rint(values / scale)).mean())

    errors = list(map(error, ranges))
    best = int(np.argmin(errors))
    if errors[best] >= 0.8 * errors[0]:
        return found
    return Range(float(ranges[best][0]), float(ranges[best][1]), found.error * errors[best] / errors[0])


def affine_grid(low: float, high: float) -> tuple[float, int]:
    """The scale and int8 zero point that cover [low, high] and hold zero exactly."""
    low, high = min(low, 0.0), max(high, 0.0)
    scale = float(np.float32(max((high - low) / 255, 1e-12)))
    return scale, int(np.clip(round(-low / scale), 0, 255)) - 128


def typical_reach(reach: NDArray) -> tuple[NDArray, NDArray]:
    """A high but steady summary of [buckets, channels] magnitudes, and the same without each bucket.

    Judging a bucket by the summary of the others shows what new samples will do to a fitted scale.
    """
    top = reach.max(axis=0) + 1e-30
    powers = np.square(np.square(reach / top))
    total = powers.sum(axis=0)
    if len(reach) == 1:
        return top, top[None]
    others = np.maximum(total - powers, 0) / (len(reach) - 1)
    return top * np.sqrt(np.sqrt(total / len(reach))), top * np.sqrt(np.sqrt(others))
