"""What surrounds a replaced matrix product: its input map, its bias and its bypass."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from slim.formats.onnx.draft import Draft
from slim.formats.onnx.proto import pb
from slim.graph import Node, Plan


def emit(draft: Draft, op: str, *inputs: str, **options: Any) -> str:
    """Adds an unnamed node, and returns its one output."""
    return draft.add_node(op, inputs, [draft.unique("t")], **options).output[0]


def mapped_input(draft: Draft, plan: Plan, node: Node) -> str:
    name, input_map = node.inputs[0], plan.input_maps.get(node.name)
    if input_map is None:
        return name
    name = emit(draft, "Mul", name, draft.add_constant("g", input_map.scale.astype(np.float32)))
    if input_map.shift is None:
        return name
    return emit(draft, "Add", name, draft.add_constant("c", input_map.shift.astype(np.float32)))


def product_output(draft: Draft, plan: Plan, node: Node, bias: Sequence[str], graph: pb.GraphProto) -> str:
    """The tensor that the bare product must write, so that the node's own output comes out whole."""
    addends = list(filter(None, bias))
    if node.name in plan.bypasses:
        channels = draft.add_constant("i", plan.input_maps[node.name].bypassed)
        outliers = emit(draft, "Gather", node.inputs[0], channels, axis=-1)
        addends.append(emit(draft, "MatMul", outliers, draft.add_constant("w", plan.bypasses[node.name])))
    result = node.outputs[0]
    # The bias is added first, where the runtime fuses it with the product.
    for addend in reversed(addends):
        partial = draft.unique("t")
        draft.add_node("Add", [partial, addend], [result], graph=graph)
        result = partial
    return result
