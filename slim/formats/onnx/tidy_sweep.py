"""One walk over a model's nodes, in which each may be replaced by another way to compute its outputs.

No rule changes a tensor's value, so what was inferred before the walk stays true throughout it.
"""

from collections.abc import Iterator

import numpy as np

from slim.formats.onnx.draft import Draft
from slim.formats.onnx.edit import count_uses
from slim.formats.onnx.model import OnnxModel
from slim.formats.onnx.proto import captures, pb
from slim.formats.onnx.shapes import NodeInference, Shapes
from slim.formats.onnx.steps import Body, Step, Type, read_body, read_type
from slim.graph import Array


class _ProvenShapes(Shapes):
    """Every free size has a name, and two have the same one only if the ops themselves make them equal.

    The names and sizes that a file declares are left aside, because no runtime holds callers to them.
    """

    def _completed(self, name: str, found: Type) -> Type:
        completed = super()._completed(name, found)
        if found.dims is None:
            completed = completed._replace(dims=completed.dims and (None,) * len(completed.dims))
        return _with_names(name, completed)


def _with_names(tensor: str, given: Type) -> Type:
    if given.dims is None or None not in given.dims:
        return given
    return given._replace(
        dims=tuple(f"{tensor}[{at}]" if n is None else n for at, n in enumerate(given.dims))
    )


class Sweep:
    def __init__(self, model: OnnxModel) -> None:
        self.draft = Draft(model)
        body = read_body(model.proto.graph)
        declared = {value.name: read_type(value.type) for value in self.draft.graph.input}
        inputs = {name: _with_names(name, t._replace(dims=t.shape)) for name, t in declared.items()}
        self.shapes = _ProvenShapes(body, model.payloads, NodeInference(model.proto), inputs, {})
        self.steps = list(_steps(body))
        self.producers = {name: step for step in self.steps for name in step.outputs if name}
        self.uses = count_uses(self.draft)
        graphs = list(self.draft.graphs())
        self.ends = {value.name for graph in graphs for value in graph.output}
        self.stored = {tensor.name for graph in graphs for tensor in graph.initializer} - inputs.keys()
        self.removed: set[str] = set()
        self._aliases: dict[str, str] = {}

    def node(self, step: Step) -> pb.NodeProto:
        """The draft's copy of the node, to be changed in place."""
        return self.draft.node(step.proto.name)

    def graph(self, step: Step) -> pb.GraphProto:
        return self.draft.graph_of_node(step.proto.name)

    def feeder(self, step: Step, index: int, *ops: str) -> Step | None:
        """The node that computes an operand, if it is one of these ops and serves nothing else."""
        name = step.input(index)
        producer = self.producers.get(name)
        if producer is None or producer.op not in ops or producer.proto.name in self.removed:
            return None
        return producer if self.uses[name] == 1 and self.graph(producer) is self.graph(step) else None

    def add_integers(self, step: Step, values: object) -> str:
        array = np.array(values, np.int64)
        name = self.draft.add_constant("ints", array, graph=self.graph(step))
        self.stored.add(name)
        return name

    def remove(self, step: Step, aliases: dict[str, str]) -> None:
        self.removed.add(step.proto.name)
        self._aliases |= aliases

    def replace(self, step: Step, result: str | Array) -> bool:
        """Drops a node with one output for another tensor or for a constant, unless a graph ends in it."""
        (name,) = step.outputs
        if name in self.ends:
            return False
        if not isinstance(result, str):
            self.draft.set_constant(name, result)
        self.remove(step, {name: result} if isinstance(result, str) else {})
        return True

    def finish(self) -> OnnxModel:
        for name, target in self._aliases.items():
            while target in self._aliases:
                target = self._aliases[target]
            self._aliases[name] = target
        self.draft.remove_nodes(self.removed)
        self.draft.redirect(self._aliases)
        needed, unread = set(self.ends), []
        for step in reversed(self.steps):
            if step.proto.name in self.removed:
                continue
            node = self.node(step)
            if needed.isdisjoint(node.output):
                unread.append(node.name)
            else:
                needed.update(node.input, captures(node) if step.bodies else ())
                needed.discard("")
        self.draft.remove_nodes(unread)
        return self.draft.finish()


def _steps(body: Body) -> Iterator[Step]:
    """All nodes, each after those whose outputs it or its subgraphs read."""
    for step in body.steps:
        for inner in step.bodies:
            yield from _steps(inner)
        yield step
