"""Tensors whose channels can be rescaled together without changing what the model computes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from slim.graph import Kind, Node, View
from slim.transformer.quantize.weights import Weight


@dataclass(frozen=True)
class ChannelGroup:
    axes: Mapping[str, int]
    """The channel axis of each tensor in the group."""
    writers: tuple[Weight, ...]
    readers: tuple[Weight, ...]
    """Layers that absorb the gains in their outputs, and that undo them on their inputs."""
    addends: Mapping[str, int]
    """Constants that are added along the way and scale with it, with their channel axis."""
    is_free: bool
    """False if something else touches the group, which then only tells where the channels are."""


def find_groups(view: View, weights: Mapping[str, Weight]) -> list[ChannelGroup]:
    groups: list[ChannelGroup] = []
    seen: set[str] = set()
    for node in view.graph.nodes:
        if node.layer is None or node.layer.weight not in weights:
            continue
        for name in (node.layer.input, node.outputs[0]):
            shape = view.tensors[name].shape
            if name not in seen and shape and not view.is_constant(name):
                groups.append(_grow(name, node.layer.channel_axis % len(shape), view, weights))
                seen.update(groups[-1].axes)
    return groups


def _grow(start: str, start_axis: int, view: View, weights: Mapping[str, Weight]) -> ChannelGroup:
    axes, pending = {start: start_axis}, [start]
    writers: list[Weight] = []
    readers: list[Weight] = []
    addends: dict[str, int] = {}
    ends = {*view.graph.inputs, *view.graph.outputs}
    is_free = True
    while pending:
        name = pending.pop()
        producer = view.producers.get(name)
        is_free &= name not in ends and producer is not None and not view.tensors[name].is_state
        for node in [*filter(None, [producer]), *view.readers(name)]:
            if node.kind is Kind.SHAPE:
                continue
            weight = _absorbing_weight(node, name, axes[name], view, weights)
            if weight is not None:
                (writers if node is producer else readers).append(weight)
                continue
            linked = channel_links(node, name, axes[name], view)
            is_free &= linked is not None
            for other, axis in (linked or {}).items():
                if view.is_constant(other):
                    addends[other] = axis
                    is_free &= len(view.readers(other)) == 1 and other not in weights
                elif other not in axes:
                    axes[other] = axis
                    pending.append(other)
                else:
                    is_free &= axes[other] == axis
    return ChannelGroup(axes, tuple(writers), tuple(readers), addends, is_free)


def _absorbing_weight(
    node: Node, name: str, axis: int, view: View, weights: Mapping[str, Weight]
) -> Weight | None:
    layer = node.layer
    weight = weights.get(layer.weight) if layer else None
    if layer is None or weight is None or not (weight.is_private and layer.plain):
        return None
    fits = name in (layer.input, node.outputs[0]) and has_constant_bias(node, view)
    return weight if fits and layer.channel_axis % len(view.tensors[name].shape or ()) == axis else None


def has_constant_bias(node: Node, view: View) -> bool:
    """A layer's bias, if it has one, is stored in the model."""
    return node.layer is not None and (node.layer.bias is None or view.is_constant(node.layer.bias))


def channel_links(node: Node, name: str, axis: int, view: View) -> dict[str, int] | None:
    """The operands that scale when tensor `name` scales along `axis`, each with its own channel axis.

    None if the node does not let such a scale through.
    """
    operands = _scaling_operands(node, view)
    shapes = {operand: view.tensors[operand].shape for operand in operands}
    shape = shapes.get(name)
    if not shape or not shape[axis] or any(not other for other in shapes.values()):
        return None
    links = {}
    for operand, other in shapes.items():
        assert other is not None
        same_side = (operand in node.outputs) == (name in node.outputs)
        if node.kind in (Kind.ADD, Kind.SUB, Kind.MUL):
            found = axis + len(other) - len(shape)
        elif same_side:
            found = axis
        else:
            pairs = _axis_pairs(node, *((other, shape) if name in node.outputs else (shape, other)))
            found = dict([pair[::-1] for pair in pairs] if name in node.outputs else pairs).get(axis, -1)
        if found < 0 or other[found] != shape[axis]:
            return None
        links[operand] = found
    return links


def _scaling_operands(node: Node, view: View) -> tuple[str, ...]:
    inputs = node.data_inputs
    if node.kind is Kind.MUL:
        # One factor carries the scale: the full-sized one, as opposed to a gate or a constant.
        output = view.tensors[node.outputs[0]].shape
        full = [name for name in inputs if view.tensors[name].shape == output and not view.is_constant(name)]
        return (full[0], node.outputs[0]) if full and inputs[0] != inputs[1] else ()
    if node.kind is Kind.CLAMP:
        return (inputs[0], node.outputs[0]) if node.clamp else ()
    if node.kind in (Kind.ADD, Kind.SUB) or node.facts.passes_scale:
        return inputs + tuple(name for name in node.outputs if name and view.tensors[name].is_float)
    return ()


def _axis_pairs(
    node: Node, source: tuple[int | None, ...], result: tuple[int | None, ...]
) -> list[tuple[int, int]]:
    """(input axis, output axis) for the axes that the node leaves alone."""
    if node.kind in (Kind.IDENTITY, Kind.CLAMP, Kind.ELEMENTWISE):
        return [(axis, axis) for axis in range(len(source))]
    if node.kind is Kind.RESHAPE:
        spans = {span: axis for axis, span in enumerate(_spans(result))}
        return [
            (axis, spans[span]) for axis, span in enumerate(_spans(source)) if all(span) and span in spans
        ]
    if node.axes is None:
        return []
    if node.kind is Kind.TRANSPOSE:
        return [(axis, position) for position, axis in enumerate(node.axes)]
    kept = [axis for axis in range(len(source)) if axis not in node.axes]
    if len(result) == len(source):
        return [(axis, axis) for axis in kept]
    return [(axis, position) for position, axis in enumerate(kept)] if len(result) == len(kept) else []


def _spans(shape: tuple[int | None, ...]) -> list[tuple[int, int]]:
    """Each axis as (stride, size), with 0 where that is unknown."""
    sizes = [size or 0 for size in shape]
    return [(math.prod(sizes[axis + 1 :]), size) for axis, size in enumerate(sizes)]
