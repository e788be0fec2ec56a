"""Which nodes can compute on integers, and which of them make regions that are worth the conversions."""

from collections.abc import Callable, Collection, Iterable, Mapping

from slim.analyzer.cost import node_macs
from slim.graph import Kind, Node, Target, View
from slim.transformer.quantize.groups import has_constant_bias
from slim.transformer.quantize.weights import Weight

_MACS_PER_CONVERSION = 24
"""Converting one element costs about as much time as int8 saves on this many multiply-accumulates."""
_HEAD_SHARE = 0.05


def real_operands(node: Node, view: View) -> list[str]:
    """What a static node needs a grid for: its float operands, but for a layer's stored weight and bias."""
    stored = (
        (node.layer.weight, node.layer.bias) if node.layer and view.is_constant(node.layer.weight) else ()
    )
    names = (*node.data_inputs, *node.outputs)
    return [name for name in names if name and name not in stored and view.tensors[name].is_float]


def can_be_static(node: Node, view: View, weights: Mapping[str, Weight], target: Target) -> bool:
    operands = real_operands(node, view)
    if node.op not in target.static_ops or {view.tensors[name].dtype for name in operands} != {"float32"}:
        return False
    if node.layer is None:
        return True
    if not view.is_constant(node.layer.weight):
        return node.kind is Kind.MATMUL and node.layer.bias is None and node.layer.plain
    weight = weights.get(node.layer.weight)
    return weight is not None and weight.has_integer_form and has_constant_bias(node, view)


def can_be_dynamic(node: Node, weight: Weight, target: Target) -> bool:
    if weight.layer is None or node.op not in target.dynamic_ops or weight.dtype != "float32":
        return False
    return weight.has_integer_form or (weight.is_tied and target.maps_inputs)


def worthwhile_region(view: View, eligible: Collection[str], target: Target) -> frozenset[str]:
    """The eligible layers, and the eligible nodes that lie between two of them.

    What comes before the first layer or after the last gains no speed from integers, and that is where
    values of unlike scales tend to meet (boxes and scores, say).
    """
    nodes = [node for node in view.graph.nodes if node.name in eligible]
    layers = [node for node in nodes if node.layer is not None and view.is_constant(node.layer.weight)]
    after = _reach(layers, lambda node: _readers(node, view), eligible)
    before = _reach(layers, lambda node: _producers(node, view), eligible)
    region = after.keys() & before.keys()
    region |= {
        node.name
        for node in nodes
        if node.kind is Kind.CLAMP and any(producer.name in region for producer in _producers(node, view))
    }
    if not target.timed_on_host:
        return frozenset(region)
    kept: set[str] = set()
    visited: set[str] = set()
    for node in layers:
        if node.name not in visited:
            island = _reach([node], lambda node: _readers(node, view) + _producers(node, view), region)
            visited.update(island)
            if _pays_for_its_conversions(island, view):
                kept.update(island)
    return frozenset(kept)


def last_layers(view: View) -> set[str]:
    """Those that reach an output through no other layer, and through no norm."""
    passing = {node.name for node in view.graph.nodes if not node.layer and node.kind is not Kind.NORM}
    ends = [view.producers[name] for name in view.graph.outputs if name in view.producers]
    tail = _reach(
        [node for node in ends if node.name in passing], lambda node: _producers(node, view), passing
    )
    return {
        node.name
        for node in [*ends, *(p for node in tail.values() for p in _producers(node, view))]
        if node.layer
    }


def light_head(view: View) -> set[str]:
    """The last layers, if they do little of the work: their rounding would reach the outputs undiluted."""
    macs, head = {node.name: node_macs(node, view) or 0 for node in view.graph.nodes}, last_layers(view)
    return head if sum(macs.get(name, 0) for name in head) <= _HEAD_SHARE * sum(macs.values()) else set()


def _pays_for_its_conversions(island: Mapping[str, Node], view: View) -> bool:
    converted = set()
    for node in island.values():
        for name in real_operands(node, view):
            sides = [view.producers.get(name), *view.readers(name)]
            is_inner = all(side and side.name in island for side in sides) and name not in view.graph.outputs
            if not is_inner and not view.is_constant(name):
                converted.add(name)
    elements = sum(view.tensors[name].size or 0 for name in converted)
    return sum(node_macs(node, view) or 0 for node in island.values()) >= _MACS_PER_CONVERSION * elements


def _readers(node: Node, view: View) -> list[Node]:
    return [reader for name in node.outputs for reader in view.readers(name)]


def _producers(node: Node, view: View) -> list[Node]:
    return [view.producers[name] for name in node.data_inputs if name in view.producers]


def _reach(
    starts: Iterable[Node], neighbours: Callable[[Node], list[Node]], allowed: Collection[str]
) -> dict[str, Node]:
    found = {node.name: node for node in starts}
    pending = list(found.values())
    while pending:
        for node in neighbours(pending.pop()):
            if node.name in allowed and node.name not in found:
                found[node.name] = node
                pending.append(node)
    return found
