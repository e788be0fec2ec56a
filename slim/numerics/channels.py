"""Per-channel statistics of one tensor, in memory that does not grow with the number of samples."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

BUCKETS = 32
"""Batches are dealt into this many buckets, whose extremes show how the range varies between samples."""
_LARGE = 20_000
_LARGE_STRIDE = 5
_FINITE = 1e30


@dataclass(frozen=True)
class Channels:
    lows: NDArray
    highs: NDArray
    """[buckets, channels]."""
    mean: NDArray
    variance: NDArray
    density: NDArray
    """The share of values that are not zero; zeros are never rounded."""
    per_bucket: float
    """Values of one channel in one bucket."""
    lowest_peak: float
    """The least maximum of any row along the last axis, where that was asked for."""


class ChannelRecorder:
    def __init__(self, axis: int | None, tracks_peaks: bool = False) -> None:
        """With no axis, the whole tensor is one channel."""
        self._axis, self._tracks_peaks = axis, tracks_peaks
        self._lows: list[NDArray] = []
        self._highs: list[NDArray] = []
        self._sums: NDArray = np.zeros((3, 1))
        self._batches = self._count = self._summed = 0
        self._lowest_peak = np.inf

    def add(self, values: NDArray) -> None:
        if not values.size:
            return
        if self._tracks_peaks:
            self._lowest_peak = min(self._lowest_peak, float(values.max(axis=-1).min()))
        if self._axis is None:
            rows = values.reshape(1, -1)
        else:
            rows = np.moveaxis(values, self._axis, 0).reshape(values.shape[self._axis], -1)
        low, high = rows.min(axis=1), rows.max(axis=1)
        if self._batches < BUCKETS:
            self._lows.append(low)
            self._highs.append(high)
        else:
            bucket = self._batches % BUCKETS
            np.minimum(self._lows[bucket], low, out=self._lows[bucket])
            np.maximum(self._highs[bucket], high, out=self._highs[bucket])
        # Averages settle long before extremes do, so large tensors skip most of this work.
        if values.size < _LARGE or self._batches % _LARGE_STRIDE == 0:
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
        return Channels(lows, highs, mean, variance, density, self._count / len(lows), self._lowest_peak)
