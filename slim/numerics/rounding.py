"""Rounding weights so that each column's error is cancelled by the columns rounded after it.

This minimizes the layer's output error for inputs of a known covariance (the method of GPTQ, in the form of
LDLQ, which needs one Cholesky factorization and no inverse). Matrices are [groups, out, fan_in].
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_PANEL = 48


@dataclass(frozen=True)
class Limits:
    low: int
    high: int
    partners: NDArray | None = None
    """Per column, the one whose sum with it must stay within `pair`."""
    pair: int = 0


def round_nearest(steps: NDArray, limits: Limits) -> NDArray:
    """int8 values nearest to `steps` (weights over scales) that keep the limits."""
    values = np.clip(np.rint(steps), limits.low, limits.high)
    if limits.partners is not None:
        seconds = np.flatnonzero(limits.partners < np.arange(steps.shape[-1]))
        firsts = values[..., limits.partners[seconds]]
        values[..., seconds] = np.clip(values[..., seconds], -limits.pair - firsts, limits.pair - firsts)
    return values.astype(np.int8)


def round_compensated(
    matrix: NDArray, scales: NDArray, covariances: Sequence[NDArray], damping: float, limits: Limits
) -> NDArray:
    """int8 values whose product with `scales` (broadcast to the matrix) best keeps the layer's outputs.

    `covariances` are consecutive diagonal blocks [groups, n, n]. `damping` is how far they are distrusted,
    as a share of their diagonal.
    """
    groups, out, fan_in = matrix.shape
    scales = np.broadcast_to(scales, matrix.shape)
    values = np.zeros((fan_in, groups, out), np.int8)
    is_rounded = [False] * fan_in
    partners = None if limits.partners is None else limits.partners.tolist()
    start = 0
    for covariance in covariances:
        order, feedback = _feedback(covariance, damping)
        columns = start + order
        start += len(order)
        # [groups, column, out] from here on, so that a column's weights lie side by side.
        errors = matrix.transpose(0, 2, 1)[:, columns].astype(np.float32, copy=False)
        steps = scales.transpose(0, 2, 1)
        steps = steps[:, columns] if steps.strides[1] else np.broadcast_to(steps[:, :1].copy(), errors.shape)
        for first in range(0, len(order), _PANEL):
            panel = slice(first, first + _PANEL)
            wanted = errors[:, panel] + feedback[:, panel, :first] @ errors[:, :first]
            for at, column in enumerate(columns[panel].tolist(), first):
                step = steps[:, at]
                value = (feedback[:, at, None, first:at] @ errors[:, first:at])[:, 0]
                value += wanted[:, at - first]
                value /= step
                np.rint(value, out=value)
                np.minimum(np.maximum(value, limits.low, out=value), limits.high, out=value)
                if partners is not None and is_rounded[partners[column]]:
                    partner = values[partners[column]].astype(np.float32)
                    value += partner
                    np.minimum(np.maximum(value, -limits.pair, out=value), limits.pair, out=value)
                    value -= partner
                values[column], is_rounded[column] = value, True
                value *= step
                errors[:, at] -= value
    return values.transpose(1, 2, 0)


def _feedback(covariance: NDArray, damping: float) -> tuple[NDArray, NDArray]:
    """Columns by falling variance, and [groups, n, n] shares of each earlier column's error to add."""
    variance = np.maximum(np.einsum("gii->gi", covariance), 0).astype(np.float64)
    typical = variance.mean(axis=1, keepdims=True) + 1e-30
    rising = np.argsort((variance / typical).sum(axis=0), kind="stable")
    damped = covariance[:, rising][:, :, rising].astype(np.float64)
    np.einsum("gii->gi", damped)[:] += (
        damping * (variance[:, rising] + 0.1 * np.median(variance)) + 1e-5 * typical
    )
    lower = np.linalg.cholesky(damped)
    lower /= np.einsum("gii->gi", lower)[:, None, :].copy()
    return rising[::-1], np.ascontiguousarray(lower[:, ::-1, ::-1].transpose(0, 2, 1), np.float32)
