"""Static regions as float ops between QuantizeLinear and DequantizeLinear, which runtimes fuse."""

from collections.abc import Sequence

import numpy as np

from slim.formats.onnx.draft import Draft
from slim.formats.onnx.lower_products import emit
from slim.formats.onnx.lower_weights import StoredWeights
from slim.graph import Grid, Kind, Node, Plan, View

_UNSIGNED = 128  # uint8 activations with int8 weights are what x86 kernels multiply


def lower_static(draft: Draft, view: View, plan: Plan, nodes: Sequence[Node], weights: StoredWeights) -> None:
    """A static node's result keeps its name, on the DequantizeLinear that follows it."""
    parameters: dict[Grid, list[str]] = {}
    rounded: dict[str, str] = {}
    static = {node.name for node in nodes}
    implied = {node.inputs[0]: node for node in nodes if _is_implied_clamp(node, view, plan, static)}
    draft.remove_nodes([node.name for node in implied.values()])

    def grid_of(name: str) -> list[str]:
        grid = plan.grids[name]
        if grid not in parameters:
            scale, zero_point = (
                np.array(grid.scale, np.float32),
                np.array(grid.zero_point + _UNSIGNED, np.uint8),
            )
            parameters[grid] = [draft.add_constant("s", scale), draft.add_constant("z", zero_point)]
        return parameters[grid]

    def on_grid(name: str) -> str:
        if name not in rounded:
            if view.is_constant(name):
                steps = plan.grids[name].quantize(draft.constant(name)).astype(np.int16) + _UNSIGNED
                integers = draft.add_constant("q", steps.astype(np.uint8))
            else:
                integers = emit(draft, "QuantizeLinear", name, *grid_of(name))
            rounded[name] = emit(draft, "DequantizeLinear", integers, *grid_of(name))
        return rounded[name]

    for node in nodes:
        if node.kind is Kind.CLAMP and node.inputs[0] in implied:
            continue
        proto = draft.node(node.name)
        operands = set(node.data_inputs) & plan.grids.keys()
        proto.input[:] = [on_grid(name) if name in operands else name for name in proto.input]
        if node.layer is not None and node.layer.weight in plan.weights:
            proto.input[1] = weights.dequantized(node.layer.weight)
            if len(proto.input) > 2 and proto.input[2]:
                scales = (
                    np.float32(plan.grids[node.layer.input].scale) * plan.weights[node.layer.weight].scales
                )
                proto.input[2] = _integer_bias(draft, proto.input[2], scales.ravel())
        for index, name in enumerate(proto.output):
            if name in plan.grids:
                result = implied[name].outputs[0] if name in implied else name
                proto.output[index] = draft.unique("t")
                integers = emit(draft, "QuantizeLinear", proto.output[index], *grid_of(result))
                draft.add_node("DequantizeLinear", [integers, *grid_of(result)], [result])
                rounded[result] = result


def _is_implied_clamp(node: Node, view: View, plan: Plan, static: set[str]) -> bool:
    """The grid ends within the clamp's bounds, so rounding to it clamps as well."""
    if node.kind is not Kind.CLAMP or node.clamp is None:
        return False
    source, grid = node.inputs[0], plan.grids[node.outputs[0]]
    producer = view.producers.get(source)
    if producer is None or producer.name not in static or producer.kind is Kind.CLAMP:
        return False
    low, high = ((end - grid.zero_point) * grid.scale for end in (-127.5, 126.5))
    is_only_reader = len(view.readers(source)) == 1 and source not in view.graph.outputs
    return is_only_reader and node.clamp[0] <= low and high <= node.clamp[1]


def _integer_bias(draft: Draft, name: str, scales: np.ndarray) -> str:
    limits = np.iinfo(np.int32)
    steps = np.clip(np.rint(draft.constant(name).astype(float) / scales), limits.min, limits.max)
    stored = [draft.add_constant("b", steps.astype(np.int32)), draft.add_constant("s", scales.squeeze())]
    return emit(draft, "DequantizeLinear", *stored, axis=0)
