"""When each activation buffer is written and last read, over one timeline that includes subgraphs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate

from slim.analyzer.execution import (
    aliased_input,
    loop_spans,
    runnable_subgraphs,
    running_nodes,
)
from slim.errors import InputError
from slim.graph import Graph, Kind, Node, View

# Calls that call others twice over make a timeline that is exponential in the size of the file.
_MAX_STEPS_PER_NODE = 20
_MIN_STEP_LIMIT = 200_000


@dataclass(slots=True, eq=False)
class Buffer:
    name: str
    """The first tensor that it holds."""
    bytes: int | None
    first_step: int
    last_step: int


@dataclass(frozen=True)
class Lifetimes:
    steps: list[Node]
    buffers: list[Buffer]
    weights: set[str]
    """The fixed tensors that running nodes read."""

    def live_bytes(self) -> list[int]:
        """Per step, the bytes of the live buffers whose size is known."""
        changes = [0] * (max(len(self.steps), 1) + 1)
        for buffer in self.buffers:
            changes[buffer.first_step] += buffer.bytes or 0
            changes[buffer.last_step + 1] -= buffer.bytes or 0
        return list(accumulate(changes[:-1]))


def lifetimes(
    view: View, fixed: dict[str, str], order: Sequence[Node] | None = None, *, shares: bool = True
) -> Lifetimes:
    """`fixed` is from `fixed_tensors`: the nodes that write those do not run.

    With `shares`, reshapes reuse their input's buffer and in-place ops overwrite one that is done with.
    """
    timeline = _Timeline(view, fixed, shares)
    graph = view.graph if order is None else Graph(tuple(order), view.graph.inputs, view.graph.outputs)
    # The caller's inputs may be dropped once they are read, but never overwritten.
    inputs = {timeline.create(name) for name in graph.inputs if name not in timeline.fixed}
    timeline.run(graph)
    last_step = max(len(timeline.steps) - 1, 0)
    outputs = timeline.read(graph.outputs, last_step)
    owners: dict[Buffer, Buffer] = {}
    for output, candidates in timeline.overwrites:
        for candidate in candidates:
            owner = owners.get(candidate, candidate)
            is_done = candidate.last_step == owner.last_step == output.first_step
            if is_done and owner.bytes == output.bytes and owner not in inputs and candidate not in outputs:
                owners[output], owner.last_step = owner, output.last_step
                break
    return Lifetimes(
        timeline.steps, [item for item in timeline.buffers if item not in owners], timeline.weights
    )


@dataclass
class _Timeline:
    view: View
    fixed: dict[str, str]
    shares: bool
    steps: list[Node] = field(default_factory=list)
    buffers: list[Buffer] = field(default_factory=list)
    weights: set[str] = field(default_factory=set)
    holders: dict[str, Buffer] = field(default_factory=dict)
    overwrites: list[tuple[Buffer, list[Buffer]]] = field(default_factory=list)
    """Outputs of in-place ops with their inputs; which input is free is known only at the end."""

    def create(self, name: str) -> Buffer:
        tensor, step = self.view.tensors[name], len(self.steps)
        buffer = self.holders[name] = Buffer(name, tensor.bytes, step, step)
        if not tensor.is_state:
            self.buffers.append(buffer)
        return buffer

    def read(self, names: Sequence[str], step: int) -> set[Buffer]:
        found = set()
        for name in names:
            if (buffer := self.holders.get(name)) is not None:
                buffer.last_step = max(buffer.last_step, step)
                found.add(buffer)
            elif name in self.fixed:
                self.weights.add(self.fixed[name])
        return found

    def alias(self, name: str, source: str) -> None:
        if source in self.holders:
            self.holders[name] = self.holders[source]
        else:
            self.holders.pop(name, None)

    def run(self, graph: Graph) -> None:
        nodes = running_nodes(self.view, graph.nodes, graph.outputs, self.fixed)
        if len(self.steps) > _MIN_STEP_LIMIT + _MAX_STEPS_PER_NODE * len(self.view.nodes):
            raise InputError("the model's subgraphs call each other too often to follow; export it again")
        ends = dict(loop_spans(nodes))
        needed = {name for node in nodes for name in node.reads}.union(graph.outputs)
        kept: dict[int, list[str]] = {}
        for at, node in enumerate(nodes):
            if at in ends:
                # What a TensorFlow 1 loop reads from outside is needed again after its last node.
                loop = nodes[at : ends[at] + 1]
                kept[ends[at]] = [name for member in loop for name in member.inputs if name in self.holders]
            began = len(self.steps)
            if node.subgraphs:
                self._run_subgraphs(node)
            self._step(node, needed, len(self.steps) if self.shares else began)
            if at in kept:
                self.read(kept[at], len(self.steps) - 1)

    def _step(self, node: Node, needed: set[str], allocated_at: int) -> None:
        """A planner that shares nothing sets the outputs aside before the node's subgraphs run."""
        step = len(self.steps)
        if node.kind is Kind.OPAQUE:
            self._create_work_space(node)
        self.read(node.inputs + node.captures if node.subgraphs else node.inputs, step)
        source = aliased_input(node) if self.shares else ""
        for at, name in enumerate(node.outputs):
            # Kernels skip an optional output that nothing reads.
            if not name or (at and self.shares and name not in needed):
                continue
            if source and (at == 0 or self.view.tensors[name].bytes == self.view.tensors[source].bytes):
                self.alias(name, source)
                continue
            buffer = self.create(name)
            buffer.first_step = allocated_at
            if at == 0 and self.shares and node.facts.in_place and buffer.bytes:
                operands = [name for name in node.data_inputs if not self.view.tensors[name].is_state]
                self.overwrites.append((buffer, [self.holders[n] for n in operands if n in self.holders]))
        self.steps.append(node)

    def _create_work_space(self, node: Node) -> None:
        """An accelerator's op takes its memory as inputs that nothing writes."""
        for name in filter(None, node.inputs):
            if not (name in self.holders or name in self.fixed or name in self.view.producers):
                self.create(name)

    def _run_subgraphs(self, node: Node) -> None:
        """Branches follow each other on the timeline, so the peak is that of the larger one."""
        for graph in runnable_subgraphs(node):
            operands = node.inputs[len(node.inputs) - len(graph.inputs) :]
            # A loop's body carries values of its own, while a branch or call reads the caller's.
            is_handed_on = self.shares and node.repeats == 1 and len(operands) == len(graph.inputs)
            for at, name in enumerate(graph.inputs):
                if is_handed_on:
                    self.alias(name, operands[at])
                else:
                    self.create(name)
            self.run(graph)
            self.read(graph.outputs, len(self.steps) - 1)
