"""Output types that ONNX's own inference cannot give: with partly known shapes, and of ONNX Runtime's ops."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from slim.formats.onnx.proto import pb
from slim.formats.onnx.steps import UNKNOWN, Dim, Dims, Step, Type
from slim.graph import Array, limits

_FLOAT, _INT32, _INT64 = pb.TensorProto.FLOAT, pb.TensorProto.INT32, pb.TensorProto.INT64


@dataclass(frozen=True, slots=True)
class Operands:
    """What is known of one node's inputs."""

    step: Step
    types: Mapping[str, Type]
    value_of: Callable[[str], Array | None]

    def type(self, index: int) -> Type:
        return self.types.get(self.step.input(index), UNKNOWN)

    def dims(self, index: int) -> Dims | None:
        return self.type(index).dims

    def value(self, index: int) -> Array | None:
        return self.value_of(self.step.input(index))

    def entries(self, index: int, attribute: str = "") -> Dims | None:
        """A list of integers that is an input, or in older opsets an attribute. None if its length is unknown."""
        if attribute in self.step.attributes:
            return tuple(np.ravel(self.step.attributes[attribute]).tolist())
        if (value := self.value(index)) is not None:
            return tuple(value.reshape(-1).tolist())
        dims = self.dims(index)
        known = dims is not None and len(dims) == 1 and isinstance(dims[0], int)
        return (None,) * dims[0] if known and dims[0] <= 2 * limits.MAX_RANK else None  # type: ignore[index,operator]

    def integers(self, index: int, attribute: str = "") -> tuple[int, ...] | None:
        """`entries`, if all of them are known."""
        entries: Any = self.entries(index, attribute)
        return entries if entries is not None and all(isinstance(n, int) for n in entries) else None

    def has(self, index: int, attribute: str = "") -> bool:
        return bool(self.step.input(index)) or attribute in self.step.attributes

    def sliced_axes(self) -> tuple[int, ...] | None:
        if self.has(3, "axes"):
            return self.integers(3, "axes")
        starts = self.entries(1, "starts")
        return None if starts is None else tuple(range(len(starts)))


Rule: TypeAlias = Callable[[Operands], list[Type]]


def broadcast(*shapes: Dims | None) -> Dims | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    rank = max(map(len, known))
    dims: list[Dim] = []
    for column in zip(*((1,) * (rank - len(shape)) + shape for shape in known), strict=True):
        sizes = set(column) - {1} or {1}
        fixed = [size for size in sizes if isinstance(size, int)]
        dims.append(fixed[0] if fixed else sizes.pop() if len(sizes) == 1 else None)
    return tuple(dims)


def product(dims: Dims | None) -> int | None:
    sizes = [dim for dim in dims or () if isinstance(dim, int)]
    return math.prod(sizes) if dims is not None and len(sizes) == len(dims) else None


def _quotient(whole: Dims, part: Dims) -> Dim:
    """The size that `part` lacks to hold as many elements as `whole`."""
    if None in whole or None in part:
        return None
    names = Counter(dim for dim in whole if isinstance(dim, str))
    names.subtract(dim for dim in part if isinstance(dim, str))
    total, given = (math.prod(dim for dim in dims if isinstance(dim, int)) for dims in (whole, part))
    if -names or given <= 0 or total % given:
        return None
    left = list(names.elements())
    return total // given if not left else left[0] if len(left) == 1 and total == given else None


def _reshape(node: Operands) -> list[Type]:
    source, target = node.dims(0), node.entries(1, "shape")
    if target is not None and not node.step.attributes.get("allowzero"):
        copied = (source or ()) + (None,) * len(target)
        target = tuple(copied[axis] if dim == 0 else dim for axis, dim in enumerate(target))
    if target is not None and -1 in target:
        rest = None if source is None else _quotient(source, tuple(dim for dim in target if dim != -1))
        target = tuple(rest if dim == -1 else dim for dim in target)
    return [Type(node.type(0).element, target)]


def _slice(node: Operands) -> list[Type]:
    dims, axes = node.dims(0), node.sliced_axes()
    if dims:
        cut = range(len(dims)) if axes is None else [axis % len(dims) for axis in axes]
        dims = tuple(None if axis in cut else dim for axis, dim in enumerate(dims))
    return [Type(node.type(0).element, dims)]


def _resize(node: Operands) -> list[Type]:
    dims, settings = node.dims(0), node.step.attributes
    exact = "axes" not in settings and settings.get("keep_aspect_ratio_policy", b"stretch") == b"stretch"
    sizes = node.entries(3) if exact else None
    return [Type(node.type(0).element, sizes or (dims and (None,) * len(dims)))]


def _constant_of_shape(node: Operands) -> list[Type]:
    value = node.step.attributes.get("value")
    return [Type(_FLOAT if value is None else value.data_type, node.entries(0))]


def _range(node: Operands) -> list[Type]:
    start, limit, delta = (node.entries(index) for index in range(3))
    return [Type(node.type(0).element, limit if limit and (start, delta) == ((0,), (1,)) else (None,))]


def _same_rank(node: Operands) -> list[Type]:
    dims = node.dims(0)
    return [Type(node.type(0).element, dims and (None,) * len(dims))]


PARTIAL_RULES: dict[str, Rule] = {
    "Reshape": _reshape,
    "Expand": lambda node: [Type(node.type(0).element, broadcast(node.dims(0), node.entries(1)))],
    "ConstantOfShape": _constant_of_shape,
    "Slice": _slice,
    "Resize": _resize,
    "Range": _range,
    **dict.fromkeys(("Pad", "Tile", "Upsample"), _same_rank),
}
"""These fill in what ONNX's inference leaves open."""


def _with_last(value: Type, size: Dim) -> Type:
    return Type(value.element, value.dims and (*value.dims[:-1], size))


def _dim(node: Operands, index: int, axis: int) -> Dim:
    dims = node.dims(index)
    return dims[axis] if dims and -len(dims) <= axis < len(dims) else None


def _fused_matmul(node: Operands) -> list[Type]:
    settings, a, b = node.step.attributes, node.dims(0), node.dims(1)
    if (
        not a
        or not b
        or min(len(a), len(b)) < 2
        or settings.get("transBatchA")
        or settings.get("transBatchB")
    ):
        return [Type(node.type(0).element)]
    rows, columns = a[-1 if settings.get("transA") else -2], b[-2 if settings.get("transB") else -1]
    return [Type(node.type(0).element, (*(broadcast(a[:-2], b[:-2]) or ()), rows, columns))]


def _packed_attention(node: Operands) -> list[Type]:
    total, sizes = _dim(node, 1, 1), node.step.attributes.get("qkv_hidden_sizes")
    width = sizes[2] if sizes else total // 3 if isinstance(total, int) else None
    element = node.type(0).element if node.step.op != "QAttention" else _FLOAT
    return [_with_last(Type(element, node.dims(0)), width)]


def _grouped_attention(node: Operands) -> list[Type]:
    settings, query = node.step.attributes, node.type(0)
    heads, shared, width = settings["num_heads"], settings["kv_num_heads"], _dim(node, 0, 2)
    # Without a key, the first input holds queries, keys and values side by side.
    head = width // (heads if node.has(1) else heads + 2 * shared) if isinstance(width, int) else None
    total = node.integers(6)
    cache = Type(query.element, (_dim(node, 0, 0), shared, total[0] if total else None, head))
    return [_with_last(query, head and head * heads), cache, cache]


def _skip_norm(node: Operands) -> list[Type]:
    statistic = _with_last(Type(_FLOAT, node.dims(0)), 1)
    return [node.type(0), statistic, statistic, node.type(0)]


def _embed_norm(node: Operands) -> list[Type]:
    hidden = Type(node.type(2).element, (_dim(node, 0, 0), _dim(node, 0, 1), _dim(node, 2, 1)))
    return [hidden, Type(_INT32, (_dim(node, 0, 0),)), hidden]


def _gather_blocks(node: Operands) -> list[Type]:
    table, indices, settings = node.dims(0), node.dims(1), node.step.attributes
    if not table or indices is None:
        return [Type(node.type(2).element)]
    if node.type(0).element == pb.TensorProto.UINT8 and isinstance(table[-1], int):
        table = (*table[:-1], table[-1] * 8 // settings.get("bits", 4))
    axis = settings.get("gather_axis", 0) % len(table)
    return [Type(node.type(2).element, (*table[:axis], *indices, *table[axis + 1 :]))]


def _dynamic_lstm(node: Operands) -> list[Type]:
    state = (_dim(node, 1, 0), _dim(node, 0, 1), node.step.attributes["hidden_size"])
    return [Type(_FLOAT, (_dim(node, 0, 0), *state)), Type(_FLOAT, state), Type(_FLOAT, state)]


RULES: dict[str, Rule] = {
    **dict.fromkeys(
        (
            "com.microsoft.Gelu", "FastGelu", "BiasGelu", "QuickGelu", "QLinearSigmoid", "QLinearLeakyRelu",
            "QLinearSoftmax", "com.microsoft.RotaryEmbedding", "SimplifiedLayerNormalization",
            "GroupNormalization",
        ),
        lambda node: [node.type(0)],
    ),
    **dict.fromkeys(
        ("MatMulNBits", "MatMulBnb4"), lambda node: [_with_last(node.type(0), node.step.attributes["N"])]
    ),
    **dict.fromkeys(("com.microsoft.Attention", "QAttention"), _packed_attention),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _skip_norm),
    "com.microsoft.QuantizeLinear": lambda node: [
        Type(node.type(2).element or pb.TensorProto.UINT8, node.dims(0))
    ],
    "com.microsoft.DequantizeLinear": lambda node: [Type(node.type(1).element, node.dims(0))],
    "MultiHeadAttention": lambda node: [
        _with_last(node.type(0), _dim(node, 2, 2)) if len(node.dims(2) or ()) == 3 else Type(node.type(0).element)
    ],
    "FusedMatMul": _fused_matmul,
    "GroupQueryAttention": _grouped_attention,
    "EmbedLayerNormalization": _embed_norm,
    "GatherBlockQuantized": _gather_blocks,
    "DynamicQuantizeLSTM": _dynamic_lstm,
}  # fmt: skip


@dataclass(frozen=True)
class StandIn:
    """A standard op that gives the same shape from some of the inputs."""

    op: str
    inputs: slice
    element_of: int
    """The input that has the output's element type; the output is float32 if it is left out."""


STAND_INS = {
    "FusedConv": StandIn("Conv", slice(2), 0),
    "FusedGemm": StandIn("Gemm", slice(2), 0),
    "QGemm": StandIn("Gemm", slice(0, 4, 3), 8),
    "DynamicQuantizeMatMul": StandIn("MatMul", slice(2), 0),
    "MatMulIntegerToFloat": StandIn("MatMul", slice(2), 2),
    "QLinearAdd": StandIn("Add", slice(0, 4, 3), 0),
    "QLinearMul": StandIn("Mul", slice(0, 4, 3), 0),
    "QLinearWhere": StandIn("Sum", slice(1, 5, 3), 1),
    "QLinearConcat": StandIn("Concat", slice(2, None, 3), 1),
    "QLinearAveragePool": StandIn("AveragePool", slice(1), 0),
    "QLinearGlobalAveragePool": StandIn("GlobalAveragePool", slice(1), 0),
}
