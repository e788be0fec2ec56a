"""A model's nodes, ops and parameters, summed up."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from slim.analyzer.cost import node_macs
from slim.analyzer.memory import ActivationMemory, total
from slim.analyzer.parameters import stored_bytes
from slim.analyzer.records import LayerSummary, OpSummary, TensorSummary, TypeSummary
from slim.graph import Node, Tensor, View


def summary(tensor: Tensor, name: str | None = None) -> TensorSummary:
    size = tensor.constant.stored_bytes if tensor.constant else tensor.bytes
    return TensorSummary(name or tensor.name, tensor.dtype, tensor.shape, size)


def by_type(parameters: Sequence[Tensor]) -> tuple[TypeSummary, ...]:
    groups = defaultdict(list)
    for tensor in parameters:
        groups[tensor.dtype].append(tensor)
    rows = [TypeSummary(dtype, _count(group), stored_bytes(group)) for dtype, group in groups.items()]
    return tuple(sorted(rows, key=lambda row: -row.bytes))


def by_node(parameters: Sequence[Tensor], owners: Mapping[str, Node]) -> dict[str, list[Tensor]]:
    owned = defaultdict(list)
    for tensor in parameters:
        if tensor.name in owners:
            owned[owners[tensor.name].name].append(tensor)
    return dict(owned)


def by_op(view: View, owned: Mapping[str, list[Tensor]]) -> tuple[OpSummary, ...]:
    """Costliest first. A node in a loop counts once."""
    groups = defaultdict(list)
    for node in view.nodes:
        groups[node.op].append(node)
    rows = [
        OpSummary(
            op,
            len(nodes),
            tuple(sorted({view.tensors[name].dtype for node in nodes for name in node.outputs[:1] if name})),
            sum(stored_bytes(owned[node.name]) for node in nodes if node.name in owned),
            total(node_macs(node, view) for node in nodes),
        )
        for op, nodes in groups.items()
    ]
    rows += [OpSummary(op, count, (), 0, 0) for op, count in view.constant_ops.items() if count]
    return tuple(sorted(rows, key=lambda row: (-(row.macs or 0), -row.parameter_bytes, -row.count, row.op)))


def layer_summaries(
    view: View, owned: Mapping[str, list[Tensor]], memory: ActivationMemory
) -> tuple[LayerSummary, ...]:
    live = dict(zip(memory.steps, memory.live_bytes, strict=False))
    return tuple(
        LayerSummary(
            node.name,
            node.op,
            next((summary(view.tensors[name]) for name in node.outputs if name), None),
            _count(owned.get(node.name, ())),
            stored_bytes(owned.get(node.name, ())),
            node_macs(node, view),
            None if memory.peak_bytes is None else live.get(node.name),
        )
        for node in view.nodes
    )


def _count(tensors: Sequence[Tensor]) -> int:
    return sum(tensor.size or 0 for tensor in tensors)
