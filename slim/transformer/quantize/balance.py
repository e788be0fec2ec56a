"""A scale per input channel for weights that are stored as integers but multiplied in float.

A row's one scale is set by its largest weight, which often belongs to an input that hardly varies, while the
small weights on loud inputs get few steps. Balancing the columns first gives every input its due.
"""

import numpy as np

from slim.graph import Array, Kind
from slim.numerics.moments import Moments
from slim.transformer.quantize.equalize import RoundingCost
from slim.transformer.quantize.weights import Weight

_LEAST_ROWS = 16
"""Each scale costs four bytes, so it has to serve a good many values."""
_WORTH_THE_BYTES = 0.7
_WORTH_A_RISK = 0.25
"""Without data the estimate is a guess, and in matrix products rare tokens can undo it."""
_EXPONENTS = (0.0, 0.25, 0.5)
_QUIET_POWER = 0.02
"""An input that was quiet during calibration may not stay so."""


def balancing_gains(weight: Weight, moments: Moments | None) -> Array | None:
    """What to divide each input channel's weights by before rounding; None if that gains too little."""
    groups, out, fan_in = weight.matrix().shape
    if groups > 1 or fan_in == weight.taps or out * weight.taps < _LEAST_ROWS:
        return None
    peaks = RoundingCost.of(weight, np.ones(1), np.ones(fan_in // weight.taps)).peaks[0].astype(float)
    relative = peaks / (peaks.max(axis=1, keepdims=True) + 1e-30)
    size = np.sqrt(np.sqrt(np.mean(relative**4, axis=0))) + 1e-6
    if moments is None:
        power = np.ones(len(size))
    else:
        power = moments.variance.reshape(-1, weight.taps).mean(axis=1).astype(float)
        power += _QUIET_POWER * np.median(power) + 1e-6 * power.mean() + 1e-30
    cost = RoundingCost.of(weight, np.ones(1), power)
    candidates = [
        size ** (1 - exponent) * (power / power.max()) ** (-exponent / 2) for exponent in _EXPONENTS
    ]
    best = min(candidates, key=cost.at)
    is_reliable = moments is not None and weight.products[0].kind is Kind.CONV
    if not cost.at(best) < (_WORTH_THE_BYTES if is_reliable else _WORTH_A_RISK) * cost.at(np.ones(len(best))):
        return None
    return (best / np.median(best)).astype(np.float32)
