"""Multiply-accumulates of convolutions, matrix products and the ops built from them."""

from dataclasses import dataclass

from slim.analyzer.execution import runnable_subgraphs
from slim.analyzer.memory import why_unknown
from slim.graph import Graph, Kind, Node, View

_KINDS_WITH_MACS = (Kind.CONV, Kind.TRANSPOSED_CONV, Kind.MATMUL, Kind.RECURRENT)
_SMALLEST_WEIGHT = 64


@dataclass(frozen=True)
class Cost:
    macs: int | None
    known_macs: int
    """Of the nodes that can be counted, with one pass through each loop of unknown length."""
    unknown_reason: str | None = None


def node_macs(node: Node, view: View) -> int | None:
    """For one execution of the node itself, without its subgraphs. Bias additions are not counted."""
    if node.macs is not None:
        return node.macs
    if node.layer is None:
        return None if node.kind in _KINDS_WITH_MACS or _hides_a_layer(node, view) else 0
    weight, output = view.tensors[node.layer.weight], view.tensors[node.outputs[0]]
    if weight.shape is None or weight.size is None or len(weight.shape) != len(node.layer.layout):
        return None
    if node.kind is not Kind.TRANSPOSED_CONV:
        return None if output.size is None else output.size * node.layer.fan_in(weight.shape)
    # Every input position meets the whole weight once.
    source = view.tensors[node.layer.input]
    if not source.shape or source.size is None:
        return None
    return source.size // (source.shape[node.layer.channel_axis] or 1) * weight.size


def model_cost(view: View) -> Cost:
    """One run: the costlier of two branches, and a loop's body as often as it repeats."""
    return _graph_cost(view.graph, view, {})


def _graph_cost(graph: Graph, view: View, done: dict[int, Cost]) -> Cost:
    if id(graph) in done:
        return done[id(graph)]
    known, reason = 0, None
    for node in graph.nodes:
        macs = node_macs(node, view)
        if macs is None:
            macs, reason = 0, reason or _why_uncounted(node, view)
        if costs := [_graph_cost(subgraph, view, done) for subgraph in runnable_subgraphs(node)]:
            macs += max(cost.known_macs for cost in costs)
            reason = reason or next((cost.unknown_reason for cost in costs if cost.unknown_reason), None)
        if macs and node.repeats is None:
            reason = reason or f"how often the loop at {node.name!r} repeats is known only while it runs"
        known += macs * (1 if node.repeats is None else node.repeats)
    done[id(graph)] = Cost(None if reason else known, known, reason)
    return done[id(graph)]


def _hides_a_layer(node: Node, view: View) -> bool:
    """An unknown op with weights probably multiplies by them."""
    if node.kind is not Kind.OPAQUE:
        return False
    operands = [view.tensors[name] for name in node.inputs if name]
    sources = [
        view.producers[tensor.name].inputs for tensor in operands if _is_dequantized(tensor.name, view)
    ]
    operands += [view.tensors[inputs[0]] for inputs in sources if inputs and inputs[0]]
    return any(tensor.constant and (tensor.size or 0) >= _SMALLEST_WEIGHT for tensor in operands)


def _is_dequantized(name: str, view: View) -> bool:
    return name in view.producers and view.producers[name].kind is Kind.DEQUANTIZE


def _why_uncounted(node: Node, view: View) -> str:
    tensors = [view.tensors[name] for name in node.inputs + node.outputs if name]
    unsized = [tensor for tensor in tensors if tensor.size is None]
    if unsized and node.kind is not Kind.OPAQUE:
        return why_unknown(unsized[0], view)
    return f"slim cannot count what {node.op} computes at {node.name!r}"
