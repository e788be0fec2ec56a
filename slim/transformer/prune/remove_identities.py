"""Nodes whose output is a tensor that already exists."""

import numpy as np

from slim.graph import Edits, Kind, Node, Shape, View
from slim.transformer.prune.structure import has_one_result, is_pure, pinned_tensors, stored_value

# By kind: the operand value that changes nothing, and the positions at which it may stand.
_NEUTRAL = {Kind.ADD: (0, (1, 0)), Kind.SUB: (0, (1,)), Kind.MUL: (1, (1, 0)), Kind.DIV: (1, (1,))}


def remove_identities(view: View) -> Edits:
    pinned = pinned_tensors(view)
    removed: set[str] = set()
    aliases: dict[str, str] = {}
    for node in view.nodes:
        source = _same_as(node, view) if node.inputs and node.outputs else None
        if not source or node.outputs[0] in pinned:
            continue
        before, after = view.tensors[source], view.tensors[node.outputs[0]]
        same_type = (before.dtype, before.quantization) == (after.dtype, after.quantization)
        if same_type and is_pure(node, view) and has_one_result(node, view, pinned):
            removed.add(node.name)
            aliases[after.name] = aliases.get(source, source)
    return Edits(removed=frozenset(removed), aliases=aliases)


def _same_as(node: Node, view: View) -> str | None:
    """The tensor that the node's first output equals, provided that their types agree."""
    source = node.inputs[0]
    producer = view.producers.get(source)
    if node.kind is Kind.CLAMP:
        inner, outer = producer and producer.clamp, node.clamp
        return source if inner and outer and outer[0] <= inner[0] <= inner[1] <= outer[1] else None
    if node.clamp is not None:
        return None
    match node.kind:
        case Kind.IDENTITY:
            return source
        case Kind.CAST if view.tensors[source].dtype != "unknown":
            return source
        case Kind.PAD if node.axes == ():
            return source
        case Kind.CONCAT if len(node.inputs) == 1:
            # Stacking one tensor adds an axis.
            shape = view.tensors[source].shape
            return source if shape is not None and shape == view.tensors[node.outputs[0]].shape else None
        case Kind.RESHAPE:
            return _unreshaped(node, view)
        case Kind.TRANSPOSE if node.axes is not None:
            if list(node.axes) == sorted(node.axes):
                return source
            if producer and producer.kind is Kind.TRANSPOSE and producer.axes == tuple(np.argsort(node.axes)):
                return producer.inputs[0]
        case Kind.ADD | Kind.SUB | Kind.MUL | Kind.DIV:
            return _unchanged_operand(node, view)
    return None


def _unreshaped(node: Node, view: View) -> str | None:
    """The input of this reshape, or of the one before it, if it has the resulting shape."""
    shape = view.tensors[node.outputs[0]].shape
    # Reshaping keeps the number of elements, so one free size is settled by the others.
    if shape is None or shape.count(None) > 1 or 0 in shape:
        return None
    sources = list(node.data_inputs[:1])
    producer = view.producers.get(sources[0])
    if producer is not None and producer.kind is Kind.RESHAPE:
        sources += producer.data_inputs[:1]
    return next((name for name in sources if view.tensors[name].shape == shape), None)


def _unchanged_operand(node: Node, view: View) -> str | None:
    neutral, positions = _NEUTRAL[node.kind]
    for position in positions:
        operand, other = view.tensors[node.inputs[position]], view.tensors[node.inputs[1 - position]]
        if operand.constant and not operand.quantization and _fits_in(operand.shape, other.shape):
            value = stored_value(operand.name, view)
            # The first element settles it for nearly all weights without reading them.
            if value is not None and value.size and value.flat[0] == neutral and (value == neutral).all():
                return other.name
    return None


def _fits_in(shape: Shape | None, other: Shape | None) -> bool:
    """Broadcasting `shape` against `other` gives `other`."""
    if shape is None or other is None:
        return shape == ()
    pairs = zip(reversed(shape), reversed(other), strict=False)
    return len(shape) <= len(other) and all(size in (1, full) for size, full in pairs)
