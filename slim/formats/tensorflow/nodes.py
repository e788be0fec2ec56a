"""The facts about one op that depend on its attributes and operands."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass

from slim.formats.tensorflow.ops import FACTS
from slim.formats.tensorflow.program import Body, Op, Program
from slim.formats.tensorflow.safety import reaches_outside
from slim.formats.tensorflow.values import INT8, type_name
from slim.graph import OPAQUE, Kind, Layer, OpFacts, Shape
from slim.graph.limits import MAX_RANK

_NO_ARITHMETIC = ("Conv2D", "Conv3D", "DepthwiseConv2dNative", "MatMul")


@dataclass(frozen=True)
class Scope:
    """A body with its shapes. The view tells its names from those of other bodies by a suffix."""

    name: str
    body: Body
    shapes: Mapping[str, Shape | None]

    def named(self, local: str) -> str:
        return f"{local}@{self.name}" if self.name else local

    def integers(self, tensor: str) -> list[int] | None:
        op = self.body.origin(tensor)
        if op.type != "Const" or not type_name(op.get("dtype")).startswith("int"):
            return None
        is_short = math.prod(size or 0 for size in op.shape or ()) <= 2 * MAX_RANK
        return op.array().ravel().tolist() if is_short else None


def local_name(name: str) -> tuple[str, str]:
    """The body that a name in the view belongs to, and the name within it."""
    local, _, scope = name.partition("@")
    return scope, local


def facts_of(op: Op, body: Body, program: Program) -> OpFacts:
    if program.callees(op):
        return OpFacts(Kind.CONTROL)
    facts = FACTS.get(op.type)
    if facts is None:
        if program.definition(op) is None:
            return OPAQUE
        return OpFacts(
            Kind.STATEFUL if program.is_stateful(op) or reaches_outside(op, program) else Kind.OTHER
        )
    if facts.kind is Kind.BATCH_NORM and op.get("is_training"):
        return OpFacts(Kind.NORM)
    if op.type == "Cast" and op.get("SrcT") == INT8 and body.origin(op.inputs[0]).type == "Const":
        return OpFacts(Kind.DEQUANTIZE)
    if op.type == "Div" and not type_name(op.get("T")).startswith("float"):
        return OpFacts(Kind.ELEMENTWISE, in_place=True)
    return facts


def channel_axis(op: Op) -> int:
    return 1 if op.get("data_format", b"").startswith(b"NC") else -1


def layer_of(op: Op, kind: Kind, scope: Scope) -> Layer | None:
    if kind is Kind.MATMUL and op.type != "Einsum":
        return _product(op, scope)
    if kind not in (Kind.CONV, Kind.TRANSPOSED_CONV):
        return None
    is_transposed, is_depthwise = kind is Kind.TRANSPOSED_CONV, "Depthwise" in op.type
    x, weight = op.inputs[2 if is_transposed else 0], op.inputs[1]
    kernel = "DHW" if "3D" in op.type else "HW"
    layout = kernel + ("GO" if is_depthwise else "OI" if is_transposed else "IO")
    axis, shape, weight_shape = channel_axis(op), scope.shapes[x], scope.shapes[weight]
    if weight_shape is not None and len(weight_shape) != len(layout):
        return None
    spatial = slice(2, None) if axis == 1 else slice(1, -1)
    per_group = weight_shape and weight_shape[-2]
    channels = shape[axis] if shape and len(shape) == len(layout) and not is_transposed else None
    groups = per_group if is_depthwise else channels and per_group and channels // per_group
    explicit = op.get("explicit_paddings", ())
    pads = tuple(zip(explicit[::2], explicit[1::2], strict=False))[spatial]
    return Layer(
        scope.named(x),
        scope.named(weight),
        layout,
        axis,
        groups=groups or 1,
        strides=op.get("strides")[spatial],
        dilations=op.get("dilations", ())[spatial],
        pads="same" if op.get("padding") == b"SAME" else pads,
        plain=is_transposed or op.type in _NO_ARITHMETIC,
    )


def _product(op: Op, scope: Scope) -> Layer | None:
    x, weight = op.inputs[:2]
    is_batched, shape = op.type.startswith("Batch"), scope.shapes[weight]
    rank = 2 if shape is None and not is_batched else len(shape or ())
    if rank < 2 or (rank > 2 and not is_batched):
        return None
    layout = "B" * (rank - 2) + ("OI" if op.get("transpose_b") or op.get("adj_y") else "IO")
    axis = -2 if op.get("transpose_a") or op.get("adj_x") else -1
    return Layer(scope.named(x), scope.named(weight), layout, axis, plain=is_batched or op.type == "MatMul")


def axes_of(op: Op, kind: Kind, scope: Scope) -> tuple[int, ...] | None:
    if kind is Kind.TRANSPOSE:
        order = scope.integers(op.inputs[1])
        return tuple(order) if order is not None and sorted(order) == list(range(len(order))) else None
    if not op.inputs:
        return None
    shape = scope.shapes[op.inputs[1 if op.type in ("Concat", "Split") else 0]]
    rank = len(shape) if shape else 4 if kind is Kind.BATCH_NORM else None
    if rank is None:
        # Without its axis, this would pass for a plain sum that broadcasts along the last one.
        return (1,) if op.type == "BiasAdd" and channel_axis(op) == 1 else None
    axes = _stated_axes(op, kind, rank, scope)
    return None if axes is None else tuple(axis % rank for axis in axes)


def _stated_axes(op: Op, kind: Kind, rank: int, scope: Scope) -> list[int] | None:
    if kind is Kind.BATCH_NORM or op.type.startswith("BiasAdd"):
        return [channel_axis(op)]
    match kind:
        case Kind.SOFTMAX:
            return [-1]
        case Kind.POOL:
            return [axis for axis, size in enumerate(op.get("ksize")) if size != 1]
        case Kind.RESIZE:
            return [1, 2]
        case Kind.REDUCE:
            return scope.integers(op.inputs[1])
        case Kind.PAD if (pads := scope.integers(op.inputs[1])) is not None:
            return [axis for axis in range(rank) if any(pads[2 * axis : 2 * axis + 2])]
    match op.type:
        case "ConcatV2" | "SplitV" | "GatherV2":
            return scope.integers(op.inputs[-1])
        case "Concat" | "Split":
            return scope.integers(op.inputs[0])
        case "Gather" | "Unpack":
            return [op.get("axis", 0)]
    return None


def macs_of(op: Op, kind: Kind, scope: Scope) -> int | None:
    """For the products that have no `Layer`."""
    shapes = [scope.shapes[name] for name in op.inputs]
    if op.type == "Einsum":
        factors = _einsum_sizes(op.get("equation").decode(errors="replace"), shapes)
        return None if factors is None else _product_of(factors)
    if kind is not Kind.RECURRENT:
        return None
    # Each row of x, joined with the state, goes through every weight matrix once.
    at = 1 if op.type.startswith("BlockLSTM") else 0
    x, weights = shapes[at], shapes[2:4] if op.type == "GRUBlockCell" else [shapes[at + 3]]
    counts = [_product_of((*x[:-1], *weight)) if x and weight else None for weight in weights]
    return None if None in counts else sum(filter(None, counts))


def _einsum_sizes(equation: str, shapes: list[Shape | None]) -> Shape | None:
    """The size of each distinct axis; all of their combinations are multiplied."""
    terms = equation.partition("->")[0].split(",")
    if len(terms) != 2 or len(shapes) != 2:
        return (0,)
    sizes: dict[object, int | None] = {}
    for term, shape in zip(terms, shapes, strict=True):
        if shape is None:
            return None
        before, after = re.split(r"\.\.\.|$", term + "...")[:2]
        labels = [*before, *range(len(before + after) - len(shape), 0), *after]
        for label, size in zip(labels, shape, strict=False):
            sizes[label] = size if sizes.get(label) in (None, 1) else sizes[label]
    return tuple(sizes.values())


def _product_of(sizes: Shape) -> int | None:
    return None if None in sizes else math.prod(size or 0 for size in sizes)
