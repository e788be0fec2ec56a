"""How much error in each tensor's channels matters to the outputs, estimated in one backward sweep.

Errors are taken as independent, so that their variances add. That is too rough to predict an output's error,
which is always measured, but good enough to weigh channels and to rank layers.
"""

from collections.abc import Mapping

import numpy as np

from slim.graph import Array, Kind, Node, View
from slim.numerics.channels import Channels
from slim.transformer.quantize.weights import Weight

_MOVES = (Kind.ADD, Kind.SUB, Kind.IDENTITY, Kind.RESHAPE, Kind.TRANSPOSE, Kind.PAD, Kind.CONCAT, Kind.CLAMP)
_MOST_ROWS = 512


def find_importance(
    view: View, weights: Mapping[str, Weight], channels: Mapping[str, Channels]
) -> dict[str, Array]:
    """By tensor: per channel (or [1] for all), the outputs' relative error per unit of error variance."""
    importance: dict[str, Array] = {}
    for node in reversed(view.graph.nodes):
        for output in node.outputs:
            if output in view.graph.outputs:
                _accumulate(importance, output, _relative(channels.get(output), 1.0))
            if output not in importance:
                continue
            after = active_importance(node, importance[output], channels.get(output))
            for name in _activations(node, view):
                before = _through(node, after, weights, channels.get(name), channels.get(output))
                _accumulate(importance, name, _fitted(before, channels.get(name)))
    return importance


def active_importance(node: Node, importance: Array, output: Channels | None) -> Array:
    """The importance of a node's result before its clamp, which hides errors wherever it gives zero."""
    return importance * (output.density + 0.01) if node.clamp and output else importance


def input_importance(weight: Weight, output_importance: Array) -> Array:
    """Per input channel of the weight's layer."""
    rows, row_importance = sampled_rows(weight, output_importance, _MOST_ROWS)
    return np.einsum("goct,goct,go->gc", rows, rows, row_importance.astype(np.float32)).ravel().astype(float)


def sampled_rows(weight: Weight, output_importance: Array, limit: int) -> tuple[Array, Array]:
    """Up to `limit` evenly spaced rows [groups, rows, channels, taps], and the importance they stand for."""
    matrix = weight.matrix()
    groups, out, _ = matrix.shape
    stride = -(-out // limit)
    rows = np.ascontiguousarray(matrix[:, ::stride], np.float32)
    importance = _spread(output_importance, groups * out).reshape(groups, out)
    scaled = importance[:, ::stride] * (out / rows.shape[1])
    return rows.reshape(groups, rows.shape[1], -1, weight.taps), scaled


def _activations(node: Node, view: View) -> list[str]:
    names = () if node.kind is Kind.SHAPE else node.data_inputs + node.captures
    return [name for name in names if view.tensors[name].is_float and not view.is_constant(name)]


def _through(
    node: Node, after: Array, weights: Mapping[str, Weight], source: Channels | None, result: Channels | None
) -> Array:
    weight = weights.get(node.layer.weight) if node.layer else None
    if weight is not None and weight.layer is not None:
        return input_importance(weight, after)
    if node.kind in _MOVES or source is None or result is None:
        return after
    # Anything else is taken to pass on relative error unchanged.
    energy = after * result.variance
    if node.kind is Kind.SOFTMAX:
        return np.array([energy.sum()])
    if len(energy) == len(source.variance):
        return energy / (source.variance + 1e-3 * source.variance.mean() + 1e-30)
    return _relative(source, float(energy.sum()))


def _relative(channels: Channels | None, energy: float) -> Array:
    """Equal importance for all channels, such that an error as large as the tensor costs `energy`."""
    if channels is None:
        return np.array([energy])
    return np.full(len(channels.variance), energy / (channels.variance.sum() + 1e-30))


def _spread(importance: Array, count: int) -> Array:
    return importance if len(importance) == count else np.full(count, importance.sum() / count)


def _fitted(importance: Array, channels: Channels | None) -> Array:
    return importance if channels is None else _spread(importance, len(channels.variance))


def _accumulate(importance: dict[str, Array], name: str, more: Array) -> None:
    known = importance.get(name, np.zeros(1))
    count = max(len(known), len(more))
    importance[name] = np.minimum(_spread(known, count) + _spread(more, count), 1e30)
