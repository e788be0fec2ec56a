"""Values beyond which nothing downstream can tell a difference, so that no grid is spent on them."""

import dataclasses
from collections.abc import Mapping

import numpy as np

from slim.graph import Kind, Node, View
from slim.numerics.channels import Channels

Bounds = tuple[float, float]

_UNBOUNDED = (-np.inf, np.inf)
_SOFTMAX_DEPTH = 10.0
"""A logit this far below its row's largest gets a probability under 5e-5."""


def without_useless_extremes(view: View, channels: Mapping[str, Channels]) -> dict[str, Channels]:
    needed: dict[str, Bounds] = dict.fromkeys(view.graph.outputs, _UNBOUNDED)
    for node in reversed(view.graph.nodes):
        for name in node.reads:
            low, high = _needed_by(node, name, needed, view, channels)
            known = needed.get(name, (np.inf, -np.inf))
            needed[name] = (min(low, known[0]), max(high, known[1]))

    def bounded(found: Channels, bounds: Bounds) -> Channels:
        lows, highs = np.clip(found.lows, *bounds), np.clip(found.highs, *bounds)
        return dataclasses.replace(found, lows=lows, highs=highs, bounds=bounds)

    return {name: bounded(found, needed.get(name, _UNBOUNDED)) for name, found in channels.items()}


def _needed_by(
    node: Node, name: str, needed: Mapping[str, Bounds], view: View, channels: Mapping[str, Channels]
) -> Bounds:
    if name not in node.data_inputs or not node.outputs:
        return _UNBOUNDED
    low, high = needed.get(node.outputs[0], _UNBOUNDED)
    if node.clamp:
        low, high = max(low, node.clamp[0]), min(high, node.clamp[1])
    if node.kind in (Kind.CLAMP, Kind.IDENTITY, Kind.RESHAPE, Kind.TRANSPOSE):
        return low, high
    if node.kind is Kind.SOFTMAX and name in channels:
        last_axis = len(view.tensors[name].shape or ()) - 1
        if node.axes == (last_axis,) and (low, high) == _UNBOUNDED and channels[name].lowest_peak < np.inf:
            return channels[name].lowest_peak - _SOFTMAX_DEPTH, np.inf
    if node.kind is Kind.ADD:
        other = channels.get(node.inputs[name == node.inputs[0]])
        if other is not None:
            return low - float(other.highs.max()), high - float(other.lows.min())
    return node.facts.varies_within
