"""Integer matrix products whose input is quantized while running."""

from collections.abc import Sequence

import numpy as np

from slim.formats.onnx.draft import Draft
from slim.formats.onnx.lower_weights import StoredWeights, before_bias, emit
from slim.formats.onnx.proto import pb
from slim.graph import InputMap, Node, Plan


def lower_dynamic(draft: Draft, plan: Plan, nodes: Sequence[Node], weights: StoredWeights) -> None:
    """Emits the pattern that ONNX Runtime fuses, bias included, into one DynamicQuantizeMatMul."""
    biases = {node.name: draft.node(node.name).input[2:] for node in nodes}
    draft.remove_nodes([node.name for node in nodes])
    quantized: dict[tuple[str, bool], list[str]] = {}
    for node in nodes:
        layer, input_map = node.layer, plan.input_maps.get(node.name)
        assert layer is not None
        key = (layer.input, input_map is None)
        if key not in quantized:
            quantized[key] = [draft.unique(stem) for stem in "qsz"]
            draft.add_node("DynamicQuantizeLinear", [_mapped(draft, layer.input, input_map)], quantized[key])
        values, scale, zero_point = quantized[key]
        matrix = weights.integers(layer.weight)
        matrix = matrix if layer.layout == "IO" else emit(draft, "Transpose", matrix)
        sums = draft.unique("t")
        draft.add_node("MatMulInteger", [values, matrix, zero_point], [sums], name=node.name)
        factors = [
            emit(draft, "Cast", sums, to=pb.TensorProto.FLOAT),
            emit(draft, "Mul", scale, weights.channel_scales(layer.weight)),
        ]
        result = node.outputs[0]
        if input_map is not None and node.name in plan.bypasses:
            channels = draft.add_constant("i", input_map.bypassed)
            outliers = emit(draft, "Gather", layer.input, channels, axis=-1)
            exact = emit(draft, "MatMul", outliers, draft.add_constant("w", plan.bypasses[node.name]))
            result = draft.unique("t")
            draft.add_node("Add", [result, exact], node.outputs)
        draft.add_node("Mul", factors, [before_bias(draft, result, biases[node.name], draft.graph)])


def _mapped(draft: Draft, name: str, input_map: InputMap | None) -> str:
    if input_map is None:
        return name
    name = emit(draft, "Mul", name, draft.add_constant("g", input_map.scale.astype(np.float32)))
    if input_map.shift is None:
        return name
    return emit(draft, "Add", name, draft.add_constant("c", input_map.shift.astype(np.float32)))
