"""Per-channel statistics of one tensor, in memory that does not grow with the number of samples."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

BUCKETS = 32
"""Batches are dealt into this many buckets, whose extremes show how the range varies between samples."""
_SETTLED = 2048
_SETTLED_STRIDE = 8
_SHORT_LOOP = 128
_FINITE = 1e30
_MASKED = -5e3  # masks add -1e4 or less
_VALUES_PER_BUCKET = 512


@dataclass(frozen=True)
class Channels:
    lows: NDArray
    highs: NDArray
    """[buckets, channels]."""
    mean: NDArray
    variance: NDArray
    density: NDArray
    """The share of values that are not zero; zeros are never rounded."""
    count: int
    """Values of one channel."""
    lowest_peak: float
    """The least maximum of any unmasked row along the last axis, where that was asked for."""
    values: NDArray
    """Some of the values and the two extremes, where that was asked for."""
    bounds: tuple[float, float] = (-np.inf, np.inf)
    """Nothing downstream tells values beyond these from the bound itself."""


class ChannelRecorder:
    def __init__(self, axis: int | None, tracks_peaks: bool = False, keeps_values: bool = False) -> None:
        """With no axis, the whole tensor is one channel."""
        self._axis, self._tracks_peaks, self._keeps_values = axis, tracks_peaks, keeps_values
        self._lows: list[NDArray] = []
        self._highs: list[NDArray] = []
        self._values: list[NDArray] = []
        self._sums: NDArray = np.zeros((3, 1))
        self._batches = self._count = self._summed = 0
        self._lowest_peak = np.inf

    def add(self, values: NDArray) -> None:
        if not values.size:
            return
        if self._tracks_peaks:
            peaks = values.max(axis=-1, keepdims=True)
            self._lowest_peak = float(peaks.min(where=peaks > _MASKED, initial=self._lowest_peak))
        if self._axis is None:
            rows = values.reshape(1, -1)
        else:
            rows = np.moveaxis(values, self._axis, 0).reshape(values.shape[self._axis], -1)
        low, high = _extremes(rows)
        if self._batches < BUCKETS:
            self._lows.append(low)
            self._highs.append(high)
            if self._keeps_values:
                picks = np.random.default_rng(self._batches).integers(values.size, size=_VALUES_PER_BUCKET)
                self._values.append(values.flat[picks])
        else:
            bucket = self._batches % BUCKETS
            np.minimum(self._lows[bucket], low, out=self._lows[bucket])
            np.maximum(self._highs[bucket], high, out=self._highs[bucket])
        # Averages settle long before extremes do, so most batches skip this work.
        if self._summed < _SETTLED or self._batches % _SETTLED_STRIDE == 0:
            rows = np.clip(rows, -1e15, 1e15) if max(-low.min(), high.max()) > 1e4 else rows
            rows = rows.astype(np.float32, copy=False)
            sums = [np.einsum("cn->c", rows), np.einsum("cn,cn->c", rows, rows), (rows != 0).sum(axis=1)]
            self._sums = self._sums + np.array(sums, np.float64)
            self._summed += rows.shape[1]
        self._batches += 1
        self._count += rows.shape[1]

    def finish(self) -> Channels | None:
        """None if the tensor was always empty."""
        if not self._batches:
            return None
        lows, highs = (
            np.clip(np.nan_to_num(np.array(side, np.float64)), -_FINITE, _FINITE)
            for side in (self._lows, self._highs)
        )
        mean, power, density = np.nan_to_num(self._sums / self._summed)
        variance = np.maximum(power - mean**2, 0)
        values = np.concatenate([*self._values, [lows.min(), highs.max()]])
        return Channels(lows, highs, mean, variance, density, self._count, self._lowest_peak, values)


def _extremes(rows: NDArray) -> tuple[NDArray, NDArray]:
    """Of each row. numpy is slow when its innermost loop is short, as with a few channels stored last."""
    channels, count = rows.shape
    fold = math.gcd(count, 64)
    if channels >= _SHORT_LOOP or fold == 1 or not rows.T.flags.c_contiguous:
        return rows.min(axis=1), rows.max(axis=1)
    folded = rows.T.reshape(-1, fold * channels)
    return folded.min(axis=0).reshape(fold, -1).min(axis=0), folded.max(axis=0).reshape(fold, -1).max(axis=0)
