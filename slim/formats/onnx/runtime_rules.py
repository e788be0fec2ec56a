"""Output types of the ops that ONNX Runtime adds to the standard, and that ONNX cannot infer."""

from dataclasses import dataclass

from slim.formats.onnx.proto import pb
from slim.formats.onnx.rules import Operands, Rule, broadcast
from slim.formats.onnx.steps import Dim, Type

_FLOAT, _INT32 = pb.TensorProto.FLOAT, pb.TensorProto.INT32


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


def _multi_head_attention(node: Operands) -> list[Type]:
    is_unpacked = len(node.dims(2) or ()) == 3
    return [_with_last(node.type(0), _dim(node, 2, 2)) if is_unpacked else Type(node.type(0).element)]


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
    "MultiHeadAttention": _multi_head_attention,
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
