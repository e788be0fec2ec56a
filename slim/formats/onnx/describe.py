"""One ONNX node as a node of the view: its op's facts, narrowed by its attributes and operands."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from slim.formats.onnx.layers import layer_of, macs_of
from slim.formats.onnx.rules import Operands
from slim.formats.onnx.values import is_partial
from slim.graph import Graph, Kind, Node, OpFacts, ScaleRule

_PER_ELEMENT = (Kind.CLAMP, Kind.ELEMENTWISE, Kind.IDENTITY, Kind.CAST)
_ARITHMETIC = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV)
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def describe(node: Operands, opset: int, subgraphs: tuple[Graph, ...], repeats: int | None) -> Node:
    step = node.step
    kind = step.facts.kind
    clamp = _clamp(node) if kind is Kind.CLAMP else None
    axes = _axes(node, opset)
    return Node(
        name=step.proto.name,
        op=step.op,
        facts=_facts(node, clamp, axes),
        inputs=step.inputs,
        outputs=step.outputs,
        layer=layer_of(node),
        clamp=clamp,
        axes=axes,
        epsilon=float(step.attributes.get("epsilon", 1e-5)) if kind in (Kind.BATCH_NORM, Kind.NORM) else 0.0,
        macs=macs_of(node),
        subgraphs=subgraphs,
        repeats=repeats,
        captures=step.captures,
        attributes=step.signature,
    )


def _scalar(node: Operands, index: int, attribute: str, default: float) -> float | None:
    """An optional input, or in older opsets an attribute; None if it is only known at run time."""
    if not node.step.input(index):
        return float(node.step.attributes.get(attribute, default))
    value = node.value(index)
    return None if value is None or value.size != 1 or is_partial(value) else float(value.item())


def _clamp(node: Operands) -> tuple[float, float] | None:
    if node.step.op == "Relu":
        return 0.0, math.inf
    low, high = _scalar(node, 1, "min", -math.inf), _scalar(node, 2, "max", math.inf)
    if low is None or high is None or not low <= high:
        return None
    return -math.inf if low == -_FLOAT32_MAX else low, math.inf if high == _FLOAT32_MAX else high


def _facts(node: Operands, clamp: tuple[float, float] | None, axes: tuple[int, ...] | None) -> OpFacts:
    step, facts = node.step, node.step.facts
    kind, settings = facts.kind, step.attributes
    if kind is Kind.CLAMP:
        if clamp is None:
            return OpFacts(Kind.ELEMENTWISE, in_place=True)
        if not all(bound == 0 or math.isinf(bound) for bound in clamp):
            return replace(facts, passes_scale=False)
    elif kind in _ARITHMETIC and "axis" in settings:
        # Before opset 7, this aligns the second operand at an axis instead of at the end.
        return OpFacts(Kind.OTHER)
    elif kind is Kind.BATCH_NORM:
        if settings.get("training_mode") or any(step.outputs[1:]) or not settings.get("spatial", 1):
            return OpFacts(Kind.OTHER)
    elif kind is Kind.CAST and node.type(0).dtype == "float8":
        # The view has one name for all 8-bit floats, so a cast between two would look like an identity.
        return OpFacts(Kind.OTHER, (0,))
    elif step.op == "Dropout" and _scalar(node, 2, "", 0) != 0:
        return OpFacts(Kind.STATEFUL, (0,))
    elif (kind is Kind.PAD and _scalar(node, 2, "value", 0) != 0) or settings.get("extrapolation_value"):
        return replace(facts, passes_scale=False, scale_rule=ScaleRule.FREE)
    elif kind is Kind.RESIZE and settings.get("mode") == b"cubic":
        # Cubic interpolation overshoots the range of its input.
        return replace(facts, scale_rule=ScaleRule.FREE)
    elif kind is Kind.REDUCE and not settings.get("keepdims", 1):
        # The axes that are left keep their numbers only if the last ones go.
        if not axes or min(axes) + len(axes) != len(node.dims(0) or ()):
            return replace(facts, passes_scale=False)
    elif step.op == "HardSigmoid" and (slope := settings.get("alpha", 0.2)) > 0:
        offset = settings.get("beta", 0.5)
        return replace(facts, varies_within=(-offset / slope, (1 - offset) / slope))
    elif step.op == "QLinearConcat":
        return replace(facts, data_inputs=tuple(range(2, len(step.inputs), 3)))
    return facts


def _axes(node: Operands, opset: int) -> tuple[int, ...] | None:
    kind, dims = node.step.facts.kind, node.dims(0)
    if kind in _PER_ELEMENT:
        return ()
    if kind is Kind.BATCH_NORM:
        return (1,)
    if dims is None:
        return node.step.attributes.get("perm") if kind is Kind.TRANSPOSE else None
    axes = _stated_axes(node, len(dims), opset)
    if axes is None or not all(-len(dims) <= axis < len(dims) for axis in axes):
        return None
    return tuple(axis % len(dims) for axis in axes)


def _stated_axes(node: Operands, rank: int, opset: int) -> Any:
    """Axes as the node gives them, which may count from the end."""
    op, settings = node.step.op, node.step.attributes
    match node.step.facts.kind:
        case Kind.POOL:
            return range(1, rank - 1) if settings.get("channels_last") else range(2, rank)
        case Kind.TRANSPOSE:
            return settings.get("perm", range(rank)[::-1])
        case Kind.GATHER | Kind.CONCAT:
            return (settings.get("axis", 0),)
        case Kind.SLICE:
            return (settings.get("axis", 0),) if op == "Split" else node.sliced_axes()
        case Kind.SOFTMAX if settings.get("opset", opset) < 13:
            return _from_axis(settings.get("axis", 1), rank)
        case Kind.SOFTMAX:
            return (settings.get("axis", -1),)
        case Kind.REDUCE if op in ("ArgMax", "ArgMin"):
            return (settings.get("axis", 0),)
        case Kind.REDUCE:
            axes = node.integers(1, "axes") if node.has(1, "axes") else ()
            return range(rank) if axes == () and not settings.get("noop_with_empty_axes") else axes
        case Kind.NORM:
            return _normalized_axes(node, rank)
        case Kind.PAD:
            axes = node.integers(3) if node.has(3) else tuple(range(rank))
            pads = node.entries(1, "paddings" if "paddings" in settings else "pads")
            if axes is None or pads is None or len(pads) != 2 * len(axes):
                return axes
            return [axis for at, axis in enumerate(axes) if pads[at] != 0 or pads[at + len(axes)] != 0]
        case Kind.RESIZE:
            return _resized_axes(node, rank, opset)
    return None


def _from_axis(axis: int, rank: int) -> range:
    return range(axis, rank if axis >= 0 else 0)


def _normalized_axes(node: Operands, rank: int) -> Any:
    settings = node.step.attributes
    match node.step.op:
        case "InstanceNormalization":
            return range(2, rank)
        case "GroupNormalization":
            return range(1, rank)
        case "LRN":
            return (1,)
        case "LpNormalization":
            return (settings.get("axis", -1),)
        case "MeanVarianceNormalization":
            return settings.get("axes", (0, 2, 3))
    return _from_axis(settings.get("axis", -1), rank)


def _resized_axes(node: Operands, rank: int, opset: int) -> Any:
    settings, before = node.step.attributes, node.dims(0) or ()
    axes = settings.get("axes", range(rank))
    if settings.get("coordinate_transformation_mode") == b"tf_crop_and_resize":
        return axes
    scales = node.entries(1 if opset < 11 else 2, "scales")
    if scales and len(scales) == len(axes):
        return [axis for axis, scale in zip(axes, scales, strict=True) if scale != 1]
    after = node.types[node.step.outputs[0]].dims
    if after is None or len(after) != rank:
        return axes
    return [axis for axis in range(rank) if before[axis] is None or before[axis] != after[axis]]
