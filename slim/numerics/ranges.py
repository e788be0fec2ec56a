"""The range of an activation grid that gives the least weighted squared error."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_PEAKS = 400
_CANDIDATES = 20
_CLIP_WEIGHT = 4.0
"""A clipped extreme stands for its clipped neighbours too, and their errors all point the same way."""


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    error: float
    """Rounding plus clipping: the sum over channels of importance times mean squared error."""


def best_range(lows: NDArray, highs: NDArray, importance: NDArray, density: NDArray, count: float) -> Range:
    """The best 8-bit range, which always holds zero.

    `lows` and `highs` are [buckets, channels] extremes of `count` values each. Clipping error is estimated
    from them alone: at 8 bits the best range cuts off only the rarest values.
    """
    weights = np.broadcast_to(importance * (_CLIP_WEIGHT / (count * len(lows))), lows.shape).ravel()
    below, below_error = _clipping_errors(-lows.ravel(), weights)
    above, above_error = _clipping_errors(highs.ravel(), weights)
    steps = (below[:, None] + above) / 255
    errors = steps**2 / 12 * float(importance @ density) + below_error[:, None] + above_error
    row, column = np.unravel_index(errors.argmin(), errors.shape)
    return Range(-float(below[row]), float(above[column]), float(errors[row, column]))


def _clipping_errors(peaks: NDArray, weights: NDArray) -> tuple[NDArray, NDArray]:
    """Candidate limits for one side, widest first, and what each would cost."""
    if peaks.max() <= 0:
        return np.zeros(1), np.zeros(1)
    if len(peaks) > _PEAKS:
        largest = np.argpartition(peaks, -_PEAKS)[-_PEAKS:]
        peaks, weights = peaks[largest], weights[largest]
    top = peaks.max()
    # Below the median peak, a bucket would lose many values, which one extreme cannot stand for.
    limits = top * np.linspace(1, max(np.median(peaks) / top, 0.1), _CANDIDATES)
    return limits, np.maximum(peaks - limits[:, None], 0) ** 2 @ weights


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
