"""Batch norms and per-channel arithmetic that follow a layer move into its weight and bias."""

import math

import numpy as np

from slim.graph import Array, Edits, Kind, Layer, LayerEdit, Node, View
from slim.transformer.prune.structure import has_one_result, is_pure, pinned_tensors, stored_value, users

Affine = tuple[Array, Array]
"""(scale, shift) of y = x * scale + shift: float64, each a scalar or one entry per channel."""

_ONE, _ZERO = np.ones(()), np.zeros(())


# A division by zero or an overflow shows in the folded weight, which is then not used.
@np.errstate(all="ignore")
def fold_scales(view: View) -> Edits:
    pinned = pinned_tensors(view)
    removed: set[str] = set()
    layers = {}
    for node in view.nodes:
        if node.layer is None or not _takes_scale(node, node.layer, view, pinned):
            continue
        chain, affine = _chain_after(node, node.layer, view, pinned)
        if _is_worth_folding(node, chain) and (edit := _folded(node.layer, chain[-1], affine, view)):
            layers[node.name] = edit
            removed.update(member.name for member in chain)
    return Edits(removed=frozenset(removed), layers=layers)


def _takes_scale(node: Node, layer: Layer, view: View, pinned: set[str]) -> bool:
    weight = view.tensors[layer.weight]
    return (
        layer.plain
        and weight.constant is not None
        # In 16 bits, rounding the scaled weight would change the outputs visibly.
        and weight.dtype in ("float32", "float64")
        and len(users(weight.name, view)) == 1
        and weight.name not in pinned
        and (layer.bias is None or view.is_constant(layer.bias))
        and "O" in layer.layout
        and layer.channel_axis != -2
        and (node.kind is not Kind.TRANSPOSED_CONV or layer.groups == 1)
        and is_pure(node, view)
    )


def _chain_after(node: Node, layer: Layer, view: View, pinned: set[str]) -> tuple[list[Node], Affine]:
    """The per-channel nodes that alone read the layer's result, one after another, and their joint map."""
    weight_shape, shape = view.tensors[layer.weight].shape or (), view.tensors[node.outputs[0]].shape
    channels = math.prod(n or 0 for c, n in zip(layer.layout, weight_shape, strict=True) if c in "GO")
    kernel = layer.kernel(weight_shape)
    rank = len(kernel) + 2 if kernel else None if shape is None else len(shape)
    chain: list[Node] = []
    scale, shift, last = _ONE, _ZERO, node
    while last.clamp is None and last.outputs[0] not in pinned:
        readers = view.readers(last.outputs[0])
        if len(readers) != 1 or not is_pure(readers[0], view) or not has_one_result(readers[0], view, pinned):
            break
        step = _affine(readers[0], last.outputs[0], layer.channel_axis, rank, view)
        if step is None or any(part.size not in (1, channels) for part in step):
            break
        scale, shift, last = scale * step[0], shift * step[0] + step[1], readers[0]
        chain.append(last)
    return chain, (np.broadcast_to(scale, channels), np.broadcast_to(shift, channels))


def _affine(node: Node, x: str, channel_axis: int, rank: int | None, view: View) -> Affine | None:
    """What the node does to `x`, if that varies along the channel axis at most."""
    if node.kind not in (Kind.BATCH_NORM, Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV):
        return None
    values = [stored_value(name, view) for name in node.inputs if name != x]
    operands = [value for value in values if value is not None]
    if len(operands) != len(node.inputs) - 1:
        return None
    if node.kind is Kind.BATCH_NORM or node.axes:
        if rank is None or not node.axes or node.axes[0] % rank != channel_axis % rank:
            return None
        if any(operand.ndim != 1 for operand in operands):
            return None
    elif not _lies_along(operands[0].shape, channel_axis, rank):
        return None
    operand, *rest = (value.astype(np.float64).ravel() for value in operands)
    is_first = node.inputs[0] == x
    match node.kind:
        case Kind.BATCH_NORM if is_first:
            offset, mean, variance = rest
            scale = operand / np.sqrt(variance + node.epsilon)
            return scale, offset - mean * scale
        case Kind.ADD:
            return _ONE, operand
        case Kind.SUB:
            return (_ONE, -operand) if is_first else (-_ONE, operand)
        case Kind.MUL:
            return operand, _ZERO
        case Kind.DIV if is_first:
            return 1 / operand, _ZERO
    return None


def _lies_along(shape: tuple[int, ...], channel_axis: int, rank: int | None) -> bool:
    """Broadcast against a tensor of this rank, the shape adds no axis and is 1 but on the channel axis."""
    if rank is None:
        return shape == () or (len(shape) == 1 and channel_axis == -1)
    axes = range(rank - len(shape), rank)
    return len(shape) <= rank and all(
        size == 1 or axis == channel_axis % rank for axis, size in zip(axes, shape, strict=True)
    )


def _is_worth_folding(node: Node, chain: list[Node]) -> bool:
    """A lone addition is how a layer without a bias operand holds its bias, and would only come back."""
    if len(chain) != 1:
        return bool(chain)
    if chain[0].kind is not Kind.ADD or (node.layer and node.layer.bias):
        return True
    return node.kind is Kind.CONV and not chain[0].axes


def _folded(layer: Layer, last: Node, affine: Affine, view: View) -> LayerEdit | None:
    scale, shift = affine
    weight, bias = stored_value(layer.weight, view), stored_value(layer.bias or "", view)
    assert weight is not None
    if bias is not None or shift.any():
        bias = (shift if bias is None else bias * scale + shift).astype(weight.dtype)
    if (scale != 1).any():
        weight = weight * layer.per_output(scale.astype(weight.dtype), weight.shape)
    if not np.isfinite(weight).all() or (bias is not None and not np.isfinite(bias).all()):
        return None
    return LayerEdit(weight, bias, last.outputs[0], last.clamp)
