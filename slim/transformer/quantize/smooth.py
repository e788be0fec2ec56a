"""Per-channel maps that tame the outlier channels of a dynamically quantized layer's input."""

from collections.abc import Sequence

import numpy as np

from slim.graph import Array, InputMap
from slim.numerics.channels import Channels
from slim.numerics.ranges import typical_reach
from slim.transformer.quantize.equalize import RoundingCost
from slim.transformer.quantize.sensitivity import input_importance
from slim.transformer.quantize.weights import Weight

_EXPONENTS = (0.3, 0.5, 0.65, 0.8, 1.0)
_FLOORS = (0.1, 1.0)
_WORTH_AN_OP = 0.75
"""Scaling and shifting each cost a pass over the input, so each must cut the error to this share."""


def smooth(weights: Sequence[Weight], source: Channels, may_shift: bool) -> InputMap | None:
    """The map of least estimated error for the layers that read one input; None if no map pays."""
    rows = np.ones(1)
    importance = np.sum([input_importance(weight, rows) for weight in weights], axis=0)
    costs = [RoundingCost.of(weight, rows, source.variance) for weight in weights]

    def error(centre: Array | float, gains: Array, new_gains: Array) -> float:
        highs, lows = (source.highs - centre) * new_gains, (source.lows - centre) * new_gains
        steps = (np.maximum(highs.max(axis=1), 0) - np.minimum(lows.min(axis=1), 0)) / 255
        rounding = float(np.mean(steps**2)) / 12 * float(importance @ (source.density / gains**2))
        return rounding + sum(cost.at(gains) for cost in costs)

    ones = np.ones(len(importance))
    best, least = None, error(0.0, ones, ones)
    middle = (source.highs.mean(axis=0) + source.lows.mean(axis=0)) / 2
    for centre in [None, middle] if may_shift else [None]:
        offset = 0.0 if centre is None else centre
        typical, held_out = typical_reach(np.maximum(source.highs - offset, offset - source.lows))
        median = float(np.median(typical)) + 1e-6 * float(typical.max()) + 1e-30
        trials = []
        for exponent in _EXPONENTS:
            for floor in _FLOORS:
                gains, new_gains = ((reach / median + floor) ** -exponent for reach in (typical, held_out))
                trials.append((error(offset, gains, new_gains), gains))
        trial, gains = min(trials, key=lambda trial: trial[0])
        if trial < _WORTH_AN_OP * least:
            scale = gains.astype(np.float32)
            shift = None if centre is None else (-centre * scale).astype(np.float32)
            best, least = InputMap(scale, shift), trial
    return best
