"""From a runtime's kernels to time per layer of the user's model."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from slim.analyzer.cost import node_macs
from slim.analyzer.memory import total
from slim.graph import Kind, Node, View
from slim.graph.trace import Kernel, Trace

_ENDS_A_CONVOLUTION = (Kind.BATCH_NORM, Kind.ADD, Kind.CLAMP, Kind.ELEMENTWISE, Kind.QUANTIZE)
_MINOR = (Kind.QUANTIZE, Kind.DEQUANTIZE, Kind.IDENTITY, Kind.RESHAPE, Kind.CAST, Kind.SHAPE)


@dataclass(frozen=True)
class LayerTime:
    name: str
    op: str
    nodes: tuple[str, ...]
    """Every node of the model that was fused into it; () for a step that the runtime added."""
    kernels: tuple[str, ...]
    provider: str | None
    ms: float
    macs: int | None
    bytes: int | None
    """The weights and activations that it reads and writes."""
    is_copy: bool


@dataclass(frozen=True)
class OpTime:
    op: str
    count: int
    ms: float
    macs: int | None
    bytes: int | None


def layer_times(trace: Trace, view: View) -> tuple[LayerTime, ...]:
    """In the order of execution. Kernels that compute the same node form one layer."""
    groups: list[list[Kernel]] = []
    owners: dict[str, int] = {}
    for kernel in dict.fromkeys(kernel for run in trace.runs for kernel in run):
        group = owners.get(kernel.nodes[0], len(groups)) if kernel.nodes else len(groups)
        groups += [[]] * (group == len(groups))
        groups[group].append(kernel)
        for name in kernel.nodes:
            owners.setdefault(name, group)
    members = _members(view, owners)
    return tuple(
        _layer(kernels, members[at], [sum(run.get(k, 0) for k in kernels) for run in trace.runs], view)
        for at, kernels in enumerate(groups)
    )


def op_times(layers: Iterable[LayerTime]) -> tuple[OpTime, ...]:
    by_op = defaultdict(list)
    for layer in layers:
        by_op[layer.op].append(layer)
    sums = (
        OpTime(
            op, len(rows), sum(r.ms for r in rows), total(r.macs for r in rows), total(r.bytes for r in rows)
        )
        for op, rows in by_op.items()
    )
    return tuple(sorted(sums, key=lambda row: -row.ms))


def _members(view: View, known: dict[str, int]) -> dict[int, list[Node]]:
    """Gives each node that has no kernel to the layer that it was most likely fused into."""
    owners, tails = dict(known), set()
    for node in view.nodes:
        sources = [
            view.producers[x] for x in node.inputs if x in view.producers and len(view.readers(x)) == 1
        ]
        if node.name not in owners and node.kind in _ENDS_A_CONVOLUTION:
            fused = [
                s for s in sources if s.name in owners and (s.name in tails or node.kind is Kind.QUANTIZE)
            ]
            if fused:
                owners[node.name] = max(owners[source.name] for source in fused)
        if node.kind is Kind.CONV or (
            node.kind in _ENDS_A_CONVOLUTION and any(s.name in tails for s in sources)
        ):
            tails.add(node.name)
    for node in reversed(view.nodes):
        readers = [owners[r.name] for x in node.outputs for r in view.readers(x) if r.name in owners]
        if node.name not in owners and readers:
            owners[node.name] = min(readers)
    members = defaultdict(list)
    for node in view.nodes:
        if node.name in owners:
            members[owners[node.name]].append(node)
    return members


def _layer(kernels: list[Kernel], nodes: list[Node], microseconds: Sequence[float], view: View) -> LayerTime:
    # The middle half resists interruptions like a median, but resolves less than the clock's tick.
    quarter = len(microseconds) // 4
    typical = max(float(np.mean(sorted(microseconds)[quarter : len(microseconds) - quarter])), 0)
    anchors = {name for kernel in kernels for name in kernel.nodes}
    ops = tuple(kernel.op for kernel in kernels)
    main = max(
        nodes,
        key=lambda node: (
            node_macs(node, view) != 0,
            node.op in ops,
            node.kind not in _MINOR,
            node.name in anchors,
        ),
        default=kernels[0],
    )
    return LayerTime(
        name=main.name,
        op=main.op,
        nodes=tuple(node.name for node in nodes),
        kernels=ops,
        provider=kernels[-1].provider,
        ms=typical / 1000,
        macs=total(node_macs(node, view) for node in nodes),
        bytes=_touched_bytes(nodes, view) if nodes else None,
        is_copy=kernels[0].is_copy,
    )


def _touched_bytes(nodes: list[Node], view: View) -> int | None:
    written = {name for node in nodes for name in node.outputs if name}
    read = {name for node in nodes for name in node.reads}
    tensors = {name: view.tensors[name] for name in read ^ written}
    for node in nodes:
        # A lookup or a slice reads only the values that it hands on.
        if node.kind in (Kind.GATHER, Kind.SLICE) and len(node.outputs) == 1 and node.inputs[0] in tensors:
            tensors[node.inputs[0]] = replace(
                tensors[node.inputs[0]], shape=view.tensors[node.outputs[0]].shape
            )
    return total(tensor.bytes for tensor in tensors.values())
