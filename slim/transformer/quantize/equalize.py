"""Per-channel gains that let every channel use the whole of its tensor's one 8-bit grid."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from slim.graph import Array, View
from slim.numerics.channels import Channels
from slim.numerics.ranges import Range, Spread
from slim.transformer.quantize.groups import ChannelGroup
from slim.transformer.quantize.sensitivity import active_importance, sampled_rows
from slim.transformer.quantize.weights import Weight

_STRENGTHS = ((0.0, 1.0), (0.4, 0.3), (0.7, 0.3), (1.0, 0.3))
"""How far to level the channels, and the share of error to accept for headroom."""
_MOST_GAIN = 1e3
_SAMPLED_ROWS = 48
_UNCOMPENSATED_SHARE = 0.3
"""Roughly what compensated rounding leaves of a weight's rounding error."""


@dataclass(frozen=True)
class Equalization:
    group: ChannelGroup
    gains: Array
    ranges: Mapping[str, Range]
    """Of the group's tensors, once the gains are applied."""


@dataclass(frozen=True)
class RoundingCost:
    """Estimates a layer's weight rounding error as a function of the gains on its input channels."""

    peaks: Array
    """[groups, rows, channels]: each sampled row's largest weight per channel."""
    row_importance: Array
    input_power: Array
    """[groups, channels], summed over the taps."""

    @classmethod
    def of(cls, weight: Weight, output_importance: Array, variance: Array) -> "RoundingCost":
        rows, row_importance = sampled_rows(weight, output_importance, _SAMPLED_ROWS)
        return cls(np.abs(rows).max(axis=-1), row_importance, variance.reshape(len(rows), -1) * weight.taps)

    def at(self, gains: Array) -> float:
        gains = gains.reshape(self.input_power.shape)
        divisors = np.where(gains == 0, np.inf, gains).astype(np.float32)
        steps = (self.peaks / divisors[:, None]).max(axis=-1).astype(float) / 100
        power = (self.input_power * gains**2).sum(axis=-1, keepdims=True)
        return _UNCOMPENSATED_SHARE * float((steps**2 / 12 * power * self.row_importance).sum())


def equalize(
    group: ChannelGroup,
    gridded: Collection[str],
    view: View,
    channels: Mapping[str, Channels],
    importance: Mapping[str, Array],
) -> Equalization | None:
    """The gains of least estimated error for the group's tensors that are in `gridded`."""
    names = [name for name in group.axes if name in gridded and name in channels]
    if not (group.is_free and names and importance.keys() >= set(names)):
        return None
    members = {name: spread_of(name, view, channels, importance) for name in names}
    bounds = _gain_bounds(group, view, channels)
    reaches = [spread.reach() for spread in members.values()]
    tops = [reach.max() + 1e-30 for reach in reaches]
    # Both as if each tensor's widest channel reached 1.
    reach = np.sqrt(np.mean([np.square(each / top) for each, top in zip(reaches, tops, strict=True)], axis=0))
    weight = sum(s.importance * s.density * top**2 for s, top in zip(members.values(), tops, strict=True))
    mean_cost = float(np.mean(weight * reach**2))
    if bounds is None or not mean_cost > 0:
        return None
    costs = [cost for weight in group.readers if (cost := _rounding_cost(weight, channels, importance))]
    best, least = None, np.inf
    for exponent, slack in _STRENGTHS:
        # A channel that matters little gains nothing from a fine grid, so it keeps room for surprises.
        wanted = np.sqrt(reach**2 + slack * mean_cost / (weight + 1e-9 * np.mean(weight)))
        gains = np.clip((reach.max() / wanted) ** exponent, 1, bounds)
        ranges = {name: spread.best_range(gains) for name, spread in members.items()}
        error = sum(found.error for found in ranges.values()) + sum(cost.at(gains) for cost in costs)
        if error < least:
            best, least = Equalization(group, gains, ranges), error
    return best


def spread_of(
    name: str, view: View, channels: Mapping[str, Channels], importance: Mapping[str, Array]
) -> Spread:
    found, producer = channels[name], view.producers.get(name)
    return Spread.of(
        found, importance.get(name, np.zeros(len(found.mean))), producer.clamp if producer else None
    )


def _gain_bounds(group: ChannelGroup, view: View, channels: Mapping[str, Channels]) -> Array | None:
    """The most gain per channel under which clamps such as ReLU6 still cut only what they cut before."""
    bounds = np.array([_MOST_GAIN])
    for name in group.axes:
        clamp = view.producers[name].clamp if name in view.producers else None
        for side, limit in enumerate(clamp or ()):
            if limit == 0 or np.isinf(limit):
                continue
            if name not in channels or (limit > 0) != bool(side):
                return None
            spread = spread_of(name, view, channels, {})
            used = (spread.above if side else spread.below).reach(spread.density) / abs(limit)
            bounds = np.minimum(bounds, 1 / np.clip(used, 1 / _MOST_GAIN, 1))
    return bounds


def _rounding_cost(
    weight: Weight, channels: Mapping[str, Channels], importance: Mapping[str, Array]
) -> RoundingCost | None:
    assert weight.node is not None and weight.layer is not None
    output, source = weight.node.outputs[0], channels.get(weight.layer.input)
    if source is None or output not in importance:
        return None
    after = active_importance(weight.node, importance[output], channels.get(output))
    return RoundingCost.of(weight, after, source.variance)
