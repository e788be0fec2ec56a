"""The convolutions and matrix products among ONNX's ops, and the work of those that are neither."""

import math
from typing import Any

from slim.formats.onnx.rules import Operands, product
from slim.formats.onnx.steps import UNKNOWN
from slim.graph import Kind, Layer

_OPERANDS = {
    "Conv": (1, 2), "FusedConv": (1, 2), "ConvTranspose": (1, 2), "DeformConv": (1, 3),
    "ConvInteger": (1, None), "QLinearConv": (3, 8),
    "MatMul": (1, None), "FusedMatMul": (1, None), "MatMulInteger": (1, None), "QLinearMatMul": (3, None),
    "DynamicQuantizeMatMul": (1, 4), "MatMulIntegerToFloat": (1, 6),
    "Gemm": (1, 2), "FusedGemm": (1, 2), "QGemm": (3, 6),
}  # fmt: skip
"""Which inputs are the weight and the bias."""
_PLAIN_OPS = ("Conv", "ConvTranspose", "MatMul", "Gemm")
_AUTOMATIC_PADS = {b"SAME_UPPER": "same", b"SAME_LOWER": "same_lower", b"VALID": ()}


def layer_of(node: Operands) -> Layer | None:
    step = node.step
    if step.op not in _OPERANDS:
        return None
    weight_at, bias_at = _OPERANDS[step.op]
    if not step.input(0) or not step.input(weight_at):
        raise ValueError(f"node {step.proto.name!r} lacks an operand")
    bias = "" if bias_at is None else step.input(bias_at)
    if step.facts.kind is Kind.MATMUL:
        return _product(node, weight_at, bias)
    return _convolution(node, weight_at, bias)


def _product(node: Operands, weight_at: int, bias: str) -> Layer | None:
    step, settings = node.step, node.step.attributes
    dims = node.dims(weight_at)
    rank = 2 if dims is None else len(dims)
    if rank == 0 or settings.get("transBatchA") or settings.get("transBatchB"):
        return None
    layout = "I" if rank == 1 else "B" * (rank - 2) + ("OI" if settings.get("transB") else "IO")
    width = dims[layout.index("O")] if dims and rank > 1 else None
    is_vector = width is not None and node.types.get(bias, UNKNOWN).dims == (width,)
    has_plain_bias = is_vector and settings.get("beta", 1.0) == 1
    scaled = settings.get("alpha", 1.0) != 1 or bool(bias and not has_plain_bias)
    return Layer(
        input=step.inputs[0],
        weight=step.inputs[weight_at],
        layout=layout,
        channel_axis=-2 if settings.get("transA") else -1,
        bias=bias if has_plain_bias else None,
        plain=step.op in _PLAIN_OPS and rank > 1 and not scaled and not settings.get("transA"),
    )


def _convolution(node: Operands, weight_at: int, bias: str) -> Layer | None:
    step, settings = node.step, node.step.attributes
    dims = node.dims(weight_at)
    spatial = len(node.dims(0) or () if dims is None else dims) - 2
    if not 1 <= spatial <= 3:
        return None
    groups, flat = settings.get("group", 1), settings.get("pads", (0,) * 2 * spatial)
    strides, dilations = (settings.get(name) or (1,) * spatial for name in ("strides", "dilations"))
    if min(groups, *strides, *dilations) < 1 or {len(strides), len(dilations), len(flat) / 2} != {spatial}:
        raise ValueError(f"node {step.proto.name!r} has impossible groups, strides, dilations or pads")
    explicit = tuple(zip(flat[:spatial], flat[spatial:], strict=True))
    pads: Any = _AUTOMATIC_PADS.get(settings.get("auto_pad", b""), explicit if any(flat) else ())
    return Layer(
        input=step.inputs[0],
        weight=step.inputs[weight_at],
        layout=("IO" if step.facts.kind is Kind.TRANSPOSED_CONV else "OI") + "DHW"[-spatial:],
        channel_axis=1,
        bias=bias or None,
        groups=groups,
        strides=strides,
        dilations=dilations,
        pads=pads,
        plain=step.op in _PLAIN_OPS,
    )


def macs_of(node: Operands) -> int | None:
    """Multiply-accumulates of an op without a layer; None if it has none or a size is unknown."""
    step = node.step
    if step.facts.kind is Kind.RECURRENT:
        # Every weight of every direction is used once per step and sample.
        uses = product((node.dims(0) or (None,))[:2])
        return _total(_times(uses, product(node.dims(1))), _times(uses, product(node.dims(2))))
    if step.op in ("MatMulNBits", "MatMulBnb4"):
        return _times(product(node.dims(0)), step.attributes["N"])
    if step.op == "Einsum":
        return _einsum_macs(node)
    if step.op.endswith("Attention") and step.facts.kind is Kind.OTHER:
        return _attention_macs(node)
    return None


def _times(*factors: int | None) -> int | None:
    return product(factors)


def _total(*terms: int | None) -> int | None:
    return None if None in terms else sum(term or 0 for term in terms)


def _einsum_macs(node: Operands) -> int | None:
    terms = node.step.attributes["equation"].decode().replace(" ", "").partition("->")[0].split(",")
    if len(terms) == 1:
        return 0
    sizes: dict[object, int] = {}
    for index, term in enumerate(terms):
        dims: Any = node.dims(index)
        before, _, after = term.partition("...")
        labels = [*before, *range(len(before) + len(after) - len(dims or ()), 0), *after]
        if product(dims) is None or len(labels) != len(dims):
            return None
        for label, size in zip(labels, dims, strict=True):
            sizes[label] = max(size, sizes.get(label, 0))
    return math.prod(sizes.values())


def _attention_macs(node: Operands) -> int | None:
    """Queries times keys and scores times values, and the input projection of the ops that have one."""
    step = node.step
    query, output = node.dims(0), node.types[step.outputs[0]].dims
    if not query or len(query) < 3:
        return None
    projection: int | None = 0
    if step.op == "GroupQueryAttention":
        length, query = (node.integers(6) or (None,))[0], output
    elif step.op in ("com.microsoft.Attention", "QAttention"):
        projection = _times(product(query[:2]), product(node.dims(1)))
        length, query = _length(node, 0, 4 if step.op != "QAttention" else 8), output
    else:
        length = _length(node, 1, 4 if step.op == "Attention" else 6)
    return _total(projection, _times(product(query), length), _times(product(output), length))


def _length(node: Operands, keys_at: int, past_at: int) -> int | None:
    """How many positions are attended to: the new keys and the cached ones."""
    parts = [(node.dims(at) or ())[-2:-1] or None for at in (keys_at, past_at) if node.has(at)]
    return _total(*map(product, parts)) if parts else None
