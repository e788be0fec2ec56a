"""Which nodes really run, once a runtime has folded constants and fused quantized groups."""

from collections.abc import Sequence
from dataclasses import replace

from slim.graph import Graph, Kind, Node, View

_NEVER_FOLDED = (Kind.CONTROL, Kind.STATEFUL, Kind.OPAQUE)
_LONGEST_SHAPE = 8


def stored_tensors(view: View) -> dict[str, str]:
    """What `fixed_tensors` gives for a runtime that folds nothing."""
    return {name: name for name, tensor in view.tensors.items() if tensor.constant and not tensor.is_state}


def fixed_tensors(view: View) -> dict[str, str]:
    """The tensors that are known before any input arrives, each with the one whose buffer it uses."""
    tensors = view.tensors
    fixed = stored_tensors(view)
    from_shapes: set[str] = set()
    for node in view.nodes:
        facts, operands = node.facts, [name for name in node.inputs if name]
        if facts.kind is Kind.SHAPE:
            if not operands or tensors[operands[0]].size is None:
                continue
            from_shapes.update(node.outputs)
        elif facts.kind in _NEVER_FOLDED or not all(name in fixed for name in operands):
            continue
        elif not from_shapes.isdisjoint(operands):
            # Arithmetic on sizes is settled when they are bound; a mask built from them is an activation.
            sizes = [tensors[name].size for name in node.outputs if name]
            if any(size is None or size > _LONGEST_SHAPE for size in sizes):
                continue
            from_shapes.update(node.outputs)
        source = aliased_input(node)
        fixed.update((name, fixed.get(source, name)) for name in node.outputs if name)
    return fixed


def aliased_input(node: Node) -> str:
    """The tensor whose buffer the node hands on, or "" if it writes its own."""
    return next(iter(node.data_inputs), "") if node.facts.aliases_input else ""


def running_nodes(
    view: View, nodes: Sequence[Node], outputs: Sequence[str], fixed: dict[str, str]
) -> list[Node]:
    """One graph's nodes as they execute. A fused node reads and writes its group's integer tensors."""
    running = [node for node in nodes if not _is_folded(node, fixed)]
    if view.qdq_ops:
        running = _fuse_quantized_groups(view, running, set(outputs))
    return running if view.follows_file_order else _without_dead_nodes(running, outputs)


def runnable_subgraphs(node: Node) -> list[Graph]:
    return [graph for graph in node.subgraphs if graph.can_run]


def _is_folded(node: Node, fixed: dict[str, str]) -> bool:
    return bool(node.outputs) and node.outputs[0] in fixed


def _fuse_quantized_groups(view: View, nodes: list[Node], graph_outputs: set[str]) -> list[Node]:
    absorbed: set[str] = set()
    fused = []
    for node in nodes:
        if node.name in absorbed:
            continue
        if node.op in view.qdq_ops and (sources := _integer_sources(view, node)):
            tails = [_quantizing_tail(view, name, graph_outputs) for name in node.outputs]
            # A matrix product has an integer kernel with a float result, too.
            if all(tails) or node.kind is Kind.MATMUL:
                absorbed.update(follower.name for tail in tails for follower in tail)
                pairs = zip(node.outputs, tails, strict=True)
                node = replace(
                    node,
                    facts=replace(node.facts, in_place=False),
                    inputs=tuple(sources.get(name, name) for name in node.inputs),
                    outputs=tuple(tail[-1].outputs[0] if tail else name for name, tail in pairs),
                )
        fused.append(node)
    return fused


def _integer_sources(view: View, node: Node) -> dict[str, str]:
    """The integer tensor behind each real-valued operand; empty unless every one of them has one."""
    sources = {}
    for name in node.data_inputs:
        producer = view.producers.get(name)
        if producer is not None and producer.kind is Kind.DEQUANTIZE:
            sources[name] = producer.inputs[0]
        elif view.tensors[name].is_float and not (node.layer and name == node.layer.bias):
            return {}
    return sources


def _quantizing_tail(view: View, tensor: str, graph_outputs: set[str]) -> list[Node]:
    """The clamps and the QUANTIZE that alone consume a tensor; empty if its float values are needed."""
    tail: list[Node] = []
    while tensor not in graph_outputs and len(readers := view.readers(tensor)) == 1 and len(tail) < 2:
        tail += readers
        if readers[0].kind is Kind.QUANTIZE and len(readers[0].outputs) == 1:
            return tail
        if readers[0].kind is not Kind.CLAMP:
            break
        tensor = readers[0].outputs[0]
    return []


def _without_dead_nodes(nodes: list[Node], outputs: Sequence[str]) -> list[Node]:
    producers = {name: at for at, node in enumerate(nodes) for name in node.outputs if name}
    needed, pending = set(), [producers[name] for name in outputs if name in producers]
    while pending:
        at = pending.pop()
        if at not in needed:
            needed.add(at)
            pending += [producers[name] for name in nodes[at].reads if name in producers]
    return [node for at, node in enumerate(nodes) if at in needed]


def loop_spans(nodes: Sequence[Node]) -> list[tuple[int, int]]:
    """The first and last position of each stretch that a TensorFlow 1 loop repeats, in order."""
    producers = {name: at for at, node in enumerate(nodes) for name in node.outputs if name}
    spans: list[tuple[int, int]] = []
    for at, node in enumerate(nodes):
        for name in node.inputs:
            if (end := producers.get(name, -1)) > at:
                start, earlier_end = spans.pop() if spans and at <= spans[-1][1] else (at, end)
                spans.append((start, max(end, earlier_end)))
    return spans
