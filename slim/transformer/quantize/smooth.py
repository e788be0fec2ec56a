"""Per-channel maps that tame the outlier channels of dynamically quantized layers' inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from slim.graph import Array, InputMap
from slim.numerics.channels import Channels
from slim.numerics.ranges import typical_reach
from slim.transformer.quantize.equalize import RoundingCost
from slim.transformer.quantize.sensitivity import input_importance
from slim.transformer.quantize.weights import Weight

_STRENGTHS = ((0.3, 0.1), (0.5, 0.1), (0.65, 1.0), (0.8, 0.1), (1.0, 1.0))
"""(exponent, floor): gain = (reach / median reach + floor) ** -exponent."""
_MOST_BYPASSED = 16
_OUTLIER = 2.0
"""How many times as far as the widest ordinary channel an outlier reaches."""
_MACS_PER_ELEMENT = 16
"""A float pass over one element takes about as long as this many int8 multiply-accumulates."""
_RARE_TOKENS = 6.0
"""Compensated rounding helps the usual tokens, so rare ones see this much more of the weights' error."""
_LEAST_GAIN = 0.85
_QUIET_SHARE = 0.6


@dataclass(frozen=True)
class Smoothing:
    map: InputMap | None
    cost: float
    """Added time per row, in int8 multiply-accumulates."""
    error: float
    """Estimated, relative to the layers' outputs."""


def smoothings(weights: Sequence[Weight], source: Channels, may_shift: bool) -> list[Smoothing]:
    """The maps worth their cost for the layers that read one input, cheapest first."""
    found: list[Smoothing] = []
    for each in sorted(_candidates(weights, source, may_shift), key=lambda each: (each.cost, each.error)):
        if not found or each.error < _LEAST_GAIN * found[-1].error:
            found.append(each)
    return found


def outlier_bypass(source: Channels) -> InputMap | None:
    """For coarse weights, whose error the few loudest inputs would multiply beyond all the others."""
    power = source.variance + source.mean**2
    ordinary = _ordinary(np.sqrt(power))
    return InputMap(ordinary.astype(np.float32)) if power @ ordinary < _QUIET_SHARE * power.sum() else None


def _candidates(weights: Sequence[Weight], source: Channels, may_shift: bool) -> Iterator[Smoothing]:
    rows, width = np.ones(1), len(source.mean)
    importance = np.sum([input_importance(weight, rows) for weight in weights], axis=0)
    costs = [RoundingCost.of(weight, rows, source.variance) for weight in weights]
    # Outliers carry much of the variance but little of the meaning.
    signal = float(importance @ (source.variance * _ordinary(source.variance**0.5))) + 1e-30

    def error(centre: Array | float, gains: Array, new_gains: Array) -> float:
        highs, lows = (source.highs - centre) * new_gains, (source.lows - centre) * new_gains
        steps = (np.maximum(highs.max(axis=1), 0) - np.minimum(lows.min(axis=1), 0)) / 255
        exposure = importance @ (source.density / np.where(gains == 0, np.inf, gains) ** 2)
        weights_error = _RARE_TOKENS * sum(cost.at(gains) for cost in costs)
        return (float(np.mean(steps**2) / 12 * exposure) + weights_error) / signal

    ones = np.ones(width)
    yield Smoothing(None, 0, error(0.0, ones, ones))
    # A weight with other readers cannot be rescaled, but its outlier inputs can still go around it.
    strengths = _STRENGTHS if all(weight.is_private for weight in weights) else ((0.0, 1.0),)
    middle = (source.highs.mean(axis=0) + source.lows.mean(axis=0)) / 2
    for centre in [None, middle] if may_shift else [None]:
        offset = 0.0 if centre is None else centre
        typical, held_out = typical_reach(np.maximum(source.highs - offset, offset - source.lows))
        median = float(np.median(typical)) + 1e-6 * float(typical.max()) + 1e-30
        ordinary = _ordinary(typical)
        for kept in [ones] if ordinary.all() else [ones, ordinary]:
            # A bypass writes a second product, and adds it.
            bypass = 0 if kept is ones else 3 * sum(weight.size for weight in weights) // width
            cost = _MACS_PER_ELEMENT * (width * (1 if centre is None else 2) + bypass)
            for exponent, floor in strengths:
                gains, new_gains = (
                    kept * (each / median + floor) ** -exponent for each in (typical, held_out)
                )
                shift = None if centre is None else (-centre * gains).astype(np.float32)
                yield Smoothing(
                    InputMap(gains.astype(np.float32), shift), cost, error(offset, gains, new_gains)
                )


def _ordinary(reach: Array) -> Array:
    """False for the few channels that reach far beyond all others."""
    most = min(_MOST_BYPASSED, len(reach) // 32)
    return reach <= _OUTLIER * np.sort(reach)[-most - 1]
