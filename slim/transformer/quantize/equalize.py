"""Per-channel gains that let every channel use the whole of its tensor's one 8-bit grid."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from slim.graph import Array, View
from slim.numerics.channels import Channels
from slim.numerics.ranges import Range, best_range, typical_reach
from slim.transformer.quantize.groups import ChannelGroup
from slim.transformer.quantize.sensitivity import active_importance, sampled_rows
from slim.transformer.quantize.weights import Weight

# (exponent, floor): gain = (reach + floor * median reach) ** -exponent
_STRENGTHS = ((0.0, 0.0), (0.3, 0.05), (0.55, 0.05), (0.8, 0.05), (1.0, 0.05), (1.0, 0.4))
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
        steps = (self.peaks / gains[:, None].astype(np.float32)).max(axis=-1).astype(float) / 100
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
    members = {name: channels[name] for name in group.axes if name in gridded and name in channels}
    bounds = _gain_bounds(group, view, channels)
    if not (group.is_free and members and bounds is not None) or not members.keys() <= importance.keys():
        return None
    typical, held_out = typical_reach(_joint_reach(members))
    if not typical.any():
        return None
    median = np.median(typical[typical > 1e-20]) if (typical > 1e-20).any() else 1.0
    costs = [cost for weight in group.readers if (cost := _rounding_cost(weight, channels, importance))]
    best, least = None, np.inf
    for exponent, floor in _STRENGTHS:
        top = typical.max() + floor * median
        gains, new_gains = (
            np.clip((top / (reach + floor * median + 1e-30)) ** exponent, 1, bounds)
            for reach in (typical, held_out)
        )
        ranges = {
            name: tensor_range(found, importance[name], gains, new_gains) for name, found in members.items()
        }
        error = sum(found.error for found in ranges.values()) + sum(cost.at(gains) for cost in costs)
        if error < least:
            best, least = Equalization(group, gains, ranges), error
    return best


def tensor_range(
    channels: Channels, importance: Array, gains: Array | float = 1.0, new_gains: Array | float = 1.0
) -> Range:
    """`new_gains` [buckets, channels] are the gains as they would be had each bucket not been seen."""
    lows, highs = channels.lows * new_gains, channels.highs * new_gains
    return best_range(lows, highs, importance / gains**2, channels.density, channels.per_bucket)


def _joint_reach(members: Mapping[str, Channels]) -> Array:
    """[buckets, channels]: how far each channel goes relative to its tensor, averaged over the tensors."""
    reaches = [np.maximum(found.highs, -found.lows) for found in members.values()]
    buckets = min(map(len, reaches))
    return np.sqrt(np.mean([np.square(reach[:buckets] / (reach.max() + 1e-30)) for reach in reaches], axis=0))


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
            extremes = channels[name].highs if side else channels[name].lows
            used = np.maximum((extremes / limit).max(axis=0), 1 / _MOST_GAIN)
            bounds = np.minimum(bounds, np.maximum(1 / used, 1))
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
