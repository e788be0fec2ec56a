"""Each operator as a node: its facts, its layer, and the axes that it works along."""

import dataclasses
import math
from collections.abc import Mapping

from slim.formats.tflite.ops import ACTIVATION, CLAMPS, FUSED_CLAMPS, LAYER_OPERANDS, OPS, RELU, SAME_PADDING
from slim.formats.tflite.program import Operator
from slim.graph import OPAQUE, Graph, Kind, Layer, Node, ScaleRule, Tensor

Tensors = Mapping[str, Tensor]

_LAYOUTS = {
    "CONV_2D": "OHWI",
    "DEPTHWISE_CONV_2D": "IHWO",
    "CONV_3D": "DHWIO",
    "FULLY_CONNECTED": "OI",
    "TRANSPOSE_CONV": "OHWI",
    "CONV_3D_TRANSPOSE": "DHWOI",
}
_LARGEST_AXIS_LIST = 64
_MEDIAPIPE_TRANSPOSED_CONV = "Convolution2DTransposeBias"


def describe(operator: Operator, tensors: Tensors, subgraphs: tuple[Graph, ...]) -> Node:
    facts = OPS.get(operator.type, OPAQUE)
    inputs = operator.inputs[::-1] if operator.type == "EMBEDDING_LOOKUP" else operator.inputs
    clamp = CLAMPS.get(operator.type)
    # A recurrent op's activation is that of its gates.
    if (fused := operator.options.get(ACTIVATION)) and facts.kind is not Kind.RECURRENT:
        clamp = FUSED_CLAMPS.get(fused)
        facts = (
            dataclasses.replace(facts, passes_scale=facts.passes_scale and clamp == RELU) if clamp else OPAQUE
        )
    if is_global_average(operator, tensors):
        facts = dataclasses.replace(facts, scale_rule=ScaleRule.FREE)
    node = Node(
        name=operator.name,
        op=operator.code.name,
        facts=facts,
        inputs=inputs,
        outputs=operator.outputs,
        clamp=clamp,
        subgraphs=subgraphs,
        repeats=None if "WHILE" in operator.type else 1,
        attributes=None if facts is OPAQUE else operator.options,
    )
    if facts.kind is Kind.RECURRENT:
        return dataclasses.replace(node, macs=_recurrent_macs(operator, tensors))
    if node.op == _MEDIAPIPE_TRANSPOSED_CONV:
        return dataclasses.replace(node, macs=_transposed_macs(operator, tensors))
    if operator.type in LAYER_OPERANDS:
        return dataclasses.replace(node, layer=_layer(operator, tensors))
    axes = _axes(operator, node, tensors)
    return node if axes is None else dataclasses.replace(node, axes=axes)


def is_global_average(operator: Operator, tensors: Tensors) -> bool:
    """Such a pool can be lowered to MEAN, whose output need not share its input's coarser grid."""
    if operator.type != "AVERAGE_POOL_2D" or operator.options.get(ACTIVATION):
        return False
    window = (operator.options.get("filterHeight"), operator.options.get("filterWidth"))
    source, result = (tensors[name].shape or () for name in (operator.inputs[0], operator.outputs[0]))
    return source[1:3] == window and result[1:3] == (1, 1)


def _layer(operator: Operator, tensors: Tensors) -> Layer | None:
    source, weight, bias = map(operator.input, LAYER_OPERANDS[operator.type])
    shape, options = tensors[weight].shape, operator.options
    channels = (tensors[source].shape or (None,))[-1]
    if shape is None:
        return None
    if operator.type == "BATCH_MATMUL":
        layout = "B" * (len(shape) - 2) + ("OI" if options.get("adjY") else "IO")
        # A transposed input is summed over another axis than the output's channels lie on.
        is_plain = not (options.get("adjX") and tensors[weight].constant)
        return Layer(source, weight, layout, -2 if options.get("adjX") else -1, plain=is_plain)
    layout = _LAYOUTS[operator.type]
    if len(shape) != len(layout) or options.get("weightsFormat"):
        return None
    inputs, outputs = shape[layout.index("I")], shape[layout.index("O")]
    has_vector = bool(bias) and tensors[bias].shape == (outputs,)
    layer = Layer(source, weight, layout, -1, bias if has_vector else None, plain=has_vector or not bias)
    if operator.type == "FULLY_CONNECTED":
        # It flattens an input whose last axis is not the weight's.
        return layer if channels in (None, inputs) else dataclasses.replace(layer, plain=False)
    groups = channels // inputs if channels and inputs else outputs if layout == "IHWO" else 1
    if not groups or (outputs or 0) % groups:
        return None
    spatial = [letter for letter in "DHW" if letter in layout]
    return dataclasses.replace(
        layer,
        groups=groups,
        strides=tuple(options.get(f"stride{letter}", 1) for letter in spatial),
        dilations=tuple(options.get(f"dilation{letter}Factor", 1) for letter in spatial),
        pads="same" if options.get("padding") == SAME_PADDING else (),
    )


def _recurrent_macs(operator: Operator, tensors: Tensors) -> int | None:
    """Every step of every sequence passes through each weight matrix once."""
    shape = tensors[operator.inputs[0]].shape
    operands = [tensors[name] for name in operator.inputs[1:] if name]
    sizes = [tensor.size for tensor in operands if not tensor.is_state and len(tensor.shape or ()) == 2]
    if not shape or None in (*shape, *sizes):
        return None
    return math.prod(size or 0 for size in shape[:-1]) * sum(size or 0 for size in sizes)


def _transposed_macs(operator: Operator, tensors: Tensors) -> int | None:
    """Every position of the input meets the whole weight once."""
    source, weight = (tensors.get(operator.input(at)) for at in (0, 1))
    if not (source and source.shape and source.size and weight and weight.size):
        return None
    return source.size // (source.shape[-1] or 1) * weight.size


def _axes(operator: Operator, node: Node, tensors: Tensors) -> tuple[int, ...] | None:
    shape = tensors[node.data_inputs[0]].shape if node.data_inputs else None
    if not shape:
        return None
    axes = _stated_axes(operator, node.kind, shape, tensors)
    if axes is None or not all(-len(shape) <= axis < len(shape) for axis in axes):
        return None
    axes = [axis % len(shape) for axis in axes]
    if node.kind is Kind.TRANSPOSE:
        return tuple(axes) if sorted(axes) == list(range(len(shape))) else None
    return tuple(sorted(set(axes)))


def _stated_axes(
    operator: Operator, kind: Kind, shape: tuple[int | None, ...], tensors: Tensors
) -> list[int] | None:
    def integers(position: int) -> list[int] | None:
        tensor = tensors.get(operator.input(position))
        if not tensor or not tensor.constant or "int" not in tensor.dtype:
            return None
        return tensor.constant.load().ravel().tolist() if (tensor.size or 0) <= _LARGEST_AXIS_LIST else None

    options = operator.options
    match kind, operator.type:
        case (Kind.POOL | Kind.RESIZE, _):
            return [1, 2]
        case (Kind.SOFTMAX | Kind.NORM, _):
            return [-1]
        case (Kind.REDUCE | Kind.TRANSPOSE, _):
            return integers(1)
        case (Kind.CONCAT | Kind.GATHER, _) | (_, "UNPACK"):
            return None if options.get("batchDims") else [options.get("axis", 0)]
        case (_, "SPLIT" | "SPLIT_V"):
            return integers(0 if operator.type == "SPLIT" else 2)
        case (Kind.PAD, _):
            pads = integers(1)
            return pads and [at // 2 for at, pad in enumerate(pads) if pad]
        case (Kind.SLICE, _):
            result = tensors[operator.outputs[0]].shape
            steps = integers(3) if operator.type == "STRIDED_SLICE" else [1]
            if (
                result is None
                or len(result) != len(shape)
                or options.get("newAxisMask")
                or min(steps or [0]) < 1
            ):
                return None
            return [axis for axis, size in enumerate(shape) if size is None or size != result[axis]]
    return None
