"""Integer matrix products whose input is quantized while running."""

from collections.abc import Sequence

from slim.formats.onnx.draft import Draft
from slim.formats.onnx.lower_products import emit, mapped_input, product_output
from slim.formats.onnx.lower_weights import StoredWeights
from slim.formats.onnx.proto import pb
from slim.graph import Node, Plan, View


def lower_dynamic(
    draft: Draft, view: View, plan: Plan, nodes: Sequence[Node], weights: StoredWeights
) -> None:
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
            draft.add_node("DynamicQuantizeLinear", [mapped_input(draft, plan, node)], quantized[key])
        values, scale, zero_point = quantized[key]
        # A tied embedding reaches its product through a Transpose.
        stored = layer.weight if layer.weight in plan.weights else view.producers[layer.weight].inputs[0]
        matrix = weights.integers(stored)
        matrix = (
            matrix if (layer.layout == "IO") == (stored == layer.weight) else emit(draft, "Transpose", matrix)
        )
        sums = draft.unique("t")
        draft.add_node("MatMulInteger", [values, matrix, zero_point], [sums], name=node.name)
        factors = [
            emit(draft, "Cast", sums, to=pb.TensorProto.FLOAT),
            emit(draft, "Mul", scale, weights.channel_scales(stored)),
        ]
        draft.add_node("Mul", factors, [product_output(draft, plan, node, biases[node.name], draft.graph)])
