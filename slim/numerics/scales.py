"""Scales for symmetric integer weights. Matrices are [groups, out, fan_in]."""

import numpy as np
from numpy.typing import NDArray

TINY = np.float32(1e-30)
_INT4_REACHES = (8.6, 8.2, 7.8, 7.4, 7.0)


def pair_partners(fan_in: int, taps: int) -> NDArray:
    """For each column in (channel, tap) order, the one that a kernel packing by (tap, channel) adds it to.

    An odd column out is its own partner.
    """
    packed = np.arange(fan_in).reshape(-1, taps).T.ravel()
    partners = np.arange(fan_in)
    first, second = packed[0 : fan_in - 1 : 2], packed[1::2]
    partners[first], partners[second] = second, first
    return partners


def row_scales(matrix: NDArray, partners: NDArray | None = None, pair_limit: int = 0) -> NDArray:
    """[groups, out, 1] int8 scales under which every weight, and every pair's sum, fits."""
    scales = _magnitude(matrix) / np.float32(127)
    if partners is not None:
        firsts = np.flatnonzero(partners > np.arange(len(partners)))
        if len(firsts):
            sums = matrix[..., firsts] + matrix[..., partners[firsts]]
            scales = np.maximum(scales, _magnitude(sums) / np.float32(pair_limit))
    return np.maximum(scales, TINY)


def _magnitude(matrix: NDArray) -> NDArray:
    return np.maximum(matrix.max(axis=-1, keepdims=True), -matrix.min(axis=-1, keepdims=True))


def lattice_scales(matrix: NDArray) -> NDArray | None:
    """[groups, out, 1] scales that store the matrix exactly, if it was rounded to 8 bits before."""
    if len(np.unique(matrix[0, 0, :1024])) > 256:
        return None
    for rows in (matrix[:1, :4], matrix):  # a few rows settle it for almost every real weight
        smallest = np.where(rows == 0, np.inf, np.abs(rows)).min(axis=-1, keepdims=True)
        candidates = [row_scales(rows), np.full_like(smallest, smallest.min()), smallest]
        scales = np.zeros_like(smallest)
        for candidate in candidates:
            steps = rows / candidate
            exact = (np.abs(steps - np.rint(steps)) < 1e-3) & (steps > -128.5) & (steps < 127.5)
            fits = exact.all(axis=-1, keepdims=True) & np.isfinite(candidate) & (scales == 0)
            scales[fits] = candidate[fits]
        if not scales.all():
            return None
    return scales


def block_scales(matrix: NDArray, block_size: int, importance: NDArray | None = None) -> NDArray:
    """[groups, out, blocks] int4 scales of least squared error, weighted by [groups, fan_in] importance."""
    groups, out, fan_in = matrix.shape
    padding = ((0, 0), (0, 0), (0, -fan_in % block_size))
    blocks = np.pad(matrix, padding).reshape(groups, out, -1, block_size)
    weights = np.ones((groups, fan_in), np.float32) if importance is None else importance
    weights = np.pad(weights[:, None], padding).reshape(groups, -1, block_size)
    reach = np.maximum(blocks.max(axis=-1) * np.float32(8 / 7), -blocks.min(axis=-1))[..., None]
    best, least = np.maximum(reach, TINY), np.full(reach.shape, np.inf, np.float32)
    for steps in _INT4_REACHES:
        scales = np.maximum(reach / np.float32(steps + 0.6), TINY)
        residual = blocks / scales
        residual -= np.clip(np.rint(residual), -8, 7)
        error = np.einsum("gobk,gobk,gbk->gob", residual, residual, weights)[..., None] * scales**2
        best, least = np.where(error < least, scales, best), np.minimum(error, least)
    # Scales that float16 holds exactly can be stored in half the bytes.
    halves = np.clip(best[..., 0], 2**-24, 65504).astype(np.float16).astype(np.float32)
    return halves if np.median(best) > 1e-4 and best.max() < 65504 else best[..., 0]


def bias_floor(bias: NDArray, input_scale: float, output_scale: float) -> NDArray:
    """The least weight scale per output under which the bias fits int32 and kernels accept the rescale."""
    # Half of int32 is left for the products that are added to the bias.
    return np.maximum(np.abs(bias) / 2**30, output_scale / 2**30).astype(np.float32) / np.float32(input_scale)
