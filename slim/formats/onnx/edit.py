"""Applies `Edits` to an ONNX model."""

from collections import Counter

from slim.formats.onnx.draft import Draft
from slim.formats.onnx.model import OnnxModel
from slim.formats.onnx.proto import arrange, pb, retain
from slim.graph import Array, Edits, LayerEdit


def apply(model: OnnxModel, edits: Edits) -> OnnxModel:
    draft = Draft(model)
    draft.remove_nodes(edits.removed)
    draft.redirect(edits.aliases)
    for name, values in edits.constants.items():
        draft.set_constant(name, values)
    if edits.order is not None:
        arrange(draft.graph.node, [draft.node(name) for name in edits.order])
    if edits.layers:
        uses = count_uses(draft)
        for name, edit in edits.layers.items():
            _edit_layer(draft, draft.node(name), edit, uses)
    return draft.finish()


def count_uses(draft: Draft) -> Counter[str]:
    """How often each tensor is an operand of a node or an output of a graph."""
    uses: Counter[str] = Counter()
    for graph in draft.graphs():
        uses.update(name for node in graph.node for name in node.input)
        uses.update(value.name for value in graph.output)
    return uses


def _edit_layer(draft: Draft, node: pb.NodeProto, edit: LayerEdit, uses: Counter[str]) -> None:
    graph = draft.graph_of_node(node.name)

    def store(name: str, values: Array) -> str:
        if uses[name] == 1:
            return draft.set_constant(name, values)
        return draft.add_constant(name, values, graph=graph)

    weight = node.input[1] = store(node.input[1], edit.weight)
    if edit.bias is None:
        node.output[0] = edit.output
        return
    has_bias = any(node.input[2:])
    bias = (
        store(node.input[2], edit.bias)
        if has_bias
        else draft.add_constant(f"{weight}_b", edit.bias, graph=graph)
    )
    if node.op_type == "MatMul":
        draft.add_node("Add", [node.output[0], bias], [edit.output], graph=graph)
    else:
        node.input[2:], node.output[0] = [bias], edit.output
        retain(node.attribute, lambda attribute: attribute.name != "beta")
