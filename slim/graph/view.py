"""Nodes and graphs: what a model computes, for given input sizes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from slim.graph.layer import Layer
from slim.graph.ops import Kind, OpFacts
from slim.graph.tensor import Port, Tensor


@dataclass(frozen=True, slots=True)
class Node:
    """One op. Stored constants and model inputs are tensors, not nodes."""

    name: str
    """Unique in the whole model, and the same in every view of it."""
    op: str
    facts: OpFacts
    inputs: tuple[str, ...]
    """In the op's own order, with "" for an omitted operand."""
    outputs: tuple[str, ...]
    layer: Layer | None = None
    """Set on convolutions and matrix products, whether or not the weight is a constant."""
    clamp: tuple[float, float] | None = None
    """Bounds applied to the output: a CLAMP's own, or an activation fused into another op."""
    axes: tuple[int, ...] | None = None
    """The input axes (from 0) that the op pools, reduces, pads, resizes, joins, cuts, gathers from or
    normalizes. A TRANSPOSE's permutation. A BATCH_NORM's or bias add's channel axis. None if unknown."""
    epsilon: float = 0.0
    macs: int | None = None
    """Multiply-accumulates of an op that has them but no `layer`: LSTM, attention, Einsum."""
    subgraphs: tuple["Graph", ...] = ()
    repeats: int | None = 1
    """How often the subgraphs run: 1 for a call or one of several branches, None for an unknown count."""
    captures: tuple[str, ...] = ()
    """Tensors that it needs besides its inputs: those its subgraphs read, and control dependencies."""
    attributes: object = None
    """Hashable, and equal on two nodes of one op only if they compute the same function; None if unknown."""

    @property
    def kind(self) -> Kind:
        return self.facts.kind

    @property
    def reads(self) -> tuple[str, ...]:
        return tuple(name for name in self.inputs + self.captures if name)

    @property
    def data_inputs(self) -> tuple[str, ...]:
        wanted = self.facts.data_inputs
        return tuple(name for at, name in enumerate(self.inputs) if name and (wanted is None or at in wanted))


@dataclass(frozen=True)
class Graph:
    nodes: tuple[Node, ...]
    """In the order of execution. Only a TensorFlow 1 loop's back edge reads a later node's output."""
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    name: str = ""
    can_run: bool = True
    """False for a branch that inputs of the view's sizes never take, and whose shapes may be unknown."""

    def walk(self) -> Iterator["Graph"]:
        """This graph and all below it; one that several nodes call comes once."""
        pending, seen = [self], {id(self)}
        while pending:
            graph = pending.pop()
            yield graph
            for node in graph.nodes:
                for subgraph in node.subgraphs:
                    if id(subgraph) not in seen:
                        seen.add(id(subgraph))
                        pending.append(subgraph)


@dataclass(frozen=True)
class View:
    graph: Graph
    tensors: Mapping[str, Tensor]
    """Every tensor of every graph, unused constants included."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    other_graphs: tuple[Graph, ...] = ()
    """Graphs that the selected entry never reaches, such as other signatures."""
    notes: tuple[str, ...] = ()
    """Assumptions that the user should hear of, such as a free batch size taken as 1."""
    alignment: int = 16
    """The runtime's alignment of tensors in its arena, in bytes."""
    follows_file_order: bool = False
    """The runtime executes nodes in the order in which they are stored."""
    unbound_dims: tuple[str, ...] = field(default=())
    """Free input dimensions that were given no size, each as the option that would bind it."""
    constant_ops: Mapping[str, int] = field(default_factory=dict)
    """Counts of the file's ops that only hold a constant, and so are tensors here instead of nodes."""
    qdq_ops: frozenset[str] = frozenset()
    """Ops that the runtime fuses with the DEQUANTIZE nodes before and the QUANTIZE nodes after them."""

    @cached_property
    def nodes(self) -> tuple[Node, ...]:
        """All nodes, subgraphs included."""
        roots = (self.graph, *self.other_graphs)
        graphs = {id(graph): graph for root in roots for graph in root.walk()}
        return tuple(node for graph in graphs.values() for node in graph.nodes)

    @cached_property
    def producers(self) -> Mapping[str, Node]:
        return {name: node for node in self.nodes for name in node.outputs if name}

    @cached_property
    def _readers(self) -> Mapping[str, list[Node]]:
        readers = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.reads):
                readers[name].append(node)
        return readers

    def readers(self, tensor: str) -> list[Node]:
        return self._readers.get(tensor, [])

    def is_constant(self, tensor: str) -> bool:
        return tensor in self.tensors and self.tensors[tensor].constant is not None
