"""How many bits each weight gets: spare bytes go where they remove the most error."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from slim.graph import Kind, Target
from slim.numerics.knapsack import spend
from slim.transformer.quantize.fit import BLOCK_SIZE
from slim.transformer.quantize.weights import Weight

KEPT = 32
TYPE_NAMES = {4: "int4", 8: "int8", 16: "float16"}
_INT4_ERROR = 8e-3
"""Relative squared error of bell-shaped values in blocks of 32."""
_FLOAT16_ERROR = 4e-8
_INCIDENTAL_WEIGHT = 100.0
_NODE_BYTES = 100
"""About what the nodes that widen a stored weight add to the file."""


@dataclass(frozen=True)
class Width:
    bits: int
    bytes: int
    error: float


def widths_of(weight: Weight, least_bits: int, target: Target, influence: float) -> list[Width]:
    """The ways to store a weight, smallest first. `influence` is how much its relative error matters."""
    matrix = weight.matrix()
    rows = matrix[:, :: -(-matrix.shape[1] // 64)].astype(np.float32)
    channels = matrix.shape[0] * matrix.shape[1]
    peaks = np.abs(rows).max(axis=-1).astype(float)
    kept = Width(KEPT, weight.bytes, 0.0)
    if not peaks.max() < 1e20:  # masks
        return [kept]
    influence *= _INCIDENTAL_WEIGHT if weight.is_incidental else 1
    int8_error = float(
        np.mean((peaks / 127) ** 2 / 12 / (np.square(rows, dtype=float).mean(axis=-1) + 1e-60))
    )
    candidates = [
        Width(4, weight.size // 2 + 2 * (weight.size // BLOCK_SIZE) + _NODE_BYTES, _INT4_ERROR * influence),
        Width(8, weight.size + 4 * channels + _NODE_BYTES, min(int8_error, _INT4_ERROR / 2) * influence),
        Width(16, 2 * weight.size + _NODE_BYTES, _FLOAT16_ERROR * influence),
    ]
    allowed = {4: _takes_blocks(weight), 8: True, 16: least_bits > 8 or _fits_float16(peaks)}
    usable = [
        w for w in candidates if w.bits >= least_bits and w.bits in target.weight_bits and allowed[w.bits]
    ]
    return [*(width for width in usable if width.bytes < kept.bytes), kept]


def _takes_blocks(weight: Weight) -> bool:
    """A matrix of whole blocks that is only multiplied by, or whose rows are looked up."""
    if len(weight.shape) != 2 or weight.dtype == "float64" or weight.matrix().shape[-1] % BLOCK_SIZE:
        return False
    has_rows = weight.axis == 0 if weight.layer is None else weight.layer.layout == "OI"
    return all(
        (use.kind is Kind.GATHER and use.axes == (0,) and has_rows)
        or (
            layer is not None
            and layer.plain
            and weight.layer is not None
            and layer.layout == weight.layer.layout
        )
        for use, layer in weight.uses
    )


def _fits_float16(row_peaks: np.ndarray) -> bool:
    """float16 has few digits left below 1e-5, where an int8 row with its own scale still has all."""
    return bool(
        row_peaks.max() < 6e4 and row_peaks[row_peaks > 0].min(initial=1) > 1e-4 * row_peaks.max() > 1e-9
    )


def smallest_bytes(widths: Mapping[str, list[Width]]) -> int:
    return sum(options[0].bytes for options in widths.values())


def allocate(widths: Mapping[str, list[Width]], spare_bytes: float) -> dict[str, int]:
    """Bits by weight, starting from the smallest and widening greedily within `spare_bytes`."""
    # Next to float16's error, a wider type has nothing left to remove.
    options = {
        name: [(w.bytes, w.error) for at, w in enumerate(own) if not at or own[at - 1].bits != 16]
        for name, own in widths.items()
    }
    chosen = spend(options, spare_bytes)
    return {name: widths[name][at].bits for name, at in chosen.items() if widths[name][at].bits != KEPT}
