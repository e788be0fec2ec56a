"""The integers of one weight, and the bias correction that goes with them."""

from dataclasses import dataclass

import numpy as np

from slim.graph import Array
from slim.numerics.moments import Moments
from slim.numerics.rounding import Limits, round_compensated, round_nearest
from slim.numerics.scales import block_scales, lattice_scales, pair_partners, row_scales
from slim.transformer.quantize.weights import Weight

BLOCK_SIZE = 32
_CHUNK_ELEMENTS = 1 << 22
_LEAST_DAMPING = 0.01
_SHARED_DAMPING = 1.0
"""Compensation trades a larger plain error for a smaller one in one layer; other readers get the larger."""
_ERROR_ROWS = 32


@dataclass(frozen=True)
class FitOptions:
    bits: int = 8
    pair_limit: int | None = None
    per_tensor: bool = False
    corrects_bias: bool = False
    lowest: int = -127
    """Integer kernels may assume a symmetric range; a weight that is only stored can keep a -128."""
    input_gains: Array | None = None
    """Per input channel: the layer's input will arrive multiplied by these. Zero drops the channel."""
    least_scales: Array | None = None
    """[groups, out, 1]."""


@dataclass(frozen=True)
class Fit:
    values: Array
    """int8 [groups, out, fan_in]."""
    scales: Array
    """[groups, out, blocks], or [1, 1, 1]."""
    correction: Array
    """[groups * out]: the mean output that rounding lost."""
    relative_error: float
    """The layer's output error over its output, both as variances."""


def fit_weight(weight: Weight, moments: Moments | None, options: FitOptions) -> Fit:
    matrix = weight.matrix()
    groups, out, fan_in = matrix.shape
    gains = np.ones((groups, fan_in), np.float32)
    if options.input_gains is not None:
        gains = np.repeat(options.input_gains.astype(np.float32), weight.taps).reshape(groups, fan_in)
    # Other readers still need the weights of a dropped channel.
    divisors = np.where(gains == 0, np.float32(np.inf if weight.is_private else 1), gains)
    is_depthwise = groups > 1 and fan_in == weight.taps
    limits = Limits(-8, 7) if options.bits == 4 else Limits(-127, 127)
    if options.pair_limit and not is_depthwise:
        limits = Limits(-127, 127, pair_partners(fan_in, weight.taps), options.pair_limit)
    mean = np.zeros_like(gains) if moments is None else moments.mean * gains
    covariances = [] if moments is None else _covariances(moments, gains, not options.corrects_bias)
    damping = _damping(weight, moments)

    # Chunks of rows keep the copies small; compensation repeats its factorization, so its chunks are larger.
    rows = out if options.per_tensor else max(_CHUNK_ELEMENTS * (4 if moments else 1) // (groups * fan_in), 1)
    values, all_scales, corrections, error = np.empty_like(matrix, np.int8), [], [], 0.0
    for first in range(0, out, rows):
        part = np.divide(matrix[:, first : first + rows], divisors[:, None], dtype=np.float32, order="C")
        least = None if options.least_scales is None else options.least_scales[:, first : first + rows]
        exact = lattice_scales(part) if options.bits == 8 and limits.partners is None else None
        scales = _scales(part, covariances, limits, options) if exact is None else exact
        scales = scales if least is None else np.maximum(scales, least)
        scales = scales.max(keepdims=True) if options.per_tensor else scales
        steps = np.repeat(scales, BLOCK_SIZE, axis=-1)[..., :fan_in] if options.bits == 4 else scales
        if covariances and exact is None:
            rounded = round_compensated(part, steps, covariances, damping, limits)
        else:
            rounded = round_nearest(part / steps, limits if exact is None else Limits(options.lowest, 127))
        values[:, first : first + rows] = rounded
        lost = part - values[:, first : first + rows] * steps
        corrections.append(np.einsum("gof,gf->go", lost, mean))
        all_scales.append(scales)
        error = error or _relative_error(part, lost, covariances)
    return Fit(values, np.concatenate(all_scales, axis=1), np.concatenate(corrections, axis=1).ravel(), error)


def _covariances(moments: Moments, gains: Array, includes_mean: bool) -> list[Array]:
    """Of the gained input. A layer whose bias cannot be corrected has to cancel the mean's error too."""
    blocks, start = [], 0
    for block in moments.blocks:
        span = slice(start, start + block.shape[-1])
        start = span.stop
        if includes_mean:
            block = block + moments.mean[:, span, None] * moments.mean[:, None, span]
        blocks.append(block * gains[:, span, None] * gains[:, None, span] if (gains != 1).any() else block)
    return blocks


def _damping(weight: Weight, moments: Moments | None) -> float:
    """A covariance from few rows per input has many spuriously quiet directions."""
    if moments is None or not weight.is_private:
        return _SHARED_DAMPING
    block, width = moments.blocks[0], moments.blocks[0].shape[-1]
    inverse = 1 / np.sqrt(np.maximum(np.einsum("gii->gi", block), 0) + 1e-20)
    correlations = np.square(block * inverse[:, :, None] * inverse[:, None]).sum(dtype=float)
    live = np.count_nonzero(inverse < 1e9, axis=1)
    # The share of the correlations that chance alone would give (Ledoit and Wolf's shrinkage).
    chance = min(float(live @ (live - 1)) / moments.rows / max(correlations - live.sum(), 1e-9), 0.9)
    return _LEAST_DAMPING + max(0.1 * width / moments.rows, chance**2 / (1 - chance))


def _scales(part: Array, covariances: list[Array], limits: Limits, options: FitOptions) -> Array:
    if options.bits == 8:
        return row_scales(part, limits.partners, limits.pair)
    powers = [np.einsum("gii->gi", block) for block in covariances]
    return block_scales(part, BLOCK_SIZE, np.concatenate(powers, axis=1) if powers else None)


def _relative_error(part: Array, lost: Array, covariances: list[Array]) -> float:
    def variance(matrix: Array) -> float:
        rows = matrix[:, :: -(-matrix.shape[1] // _ERROR_ROWS)]
        if not covariances:
            return float(np.square(rows, dtype=float).sum())
        pieces = np.split(rows, np.cumsum([block.shape[-1] for block in covariances])[:-1], axis=-1)
        return sum(
            float((piece @ block * piece).sum()) for piece, block in zip(pieces, covariances, strict=True)
        )

    return variance(lost) / (variance(part) + 1e-30)
