"""The one way to change an ONNX model: a mutable copy of its skeleton that shares its weights."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from slim.errors import InputError, first_line
from slim.formats.onnx import tensors
from slim.formats.onnx.model import OnnxModel
from slim.formats.onnx.normalize import Names, drop_constant_inputs, normalize, sort_nodes
from slim.formats.onnx.opset import convert
from slim.formats.onnx.proto import (
    copy_of,
    defined_names,
    opsets,
    pb,
    retain,
    set_attribute,
    walk,
)
from slim.formats.onnx.view import listed_constants
from slim.graph import Array

# The first IR version that goes with each opset, for the opsets that need more than IR 4.
_IR_VERSIONS = {10: 5, 11: 6, 12: 7, 15: 8, 19: 9, 21: 10, 23: 11, 24: 12, 25: 13, 28: 14}


class Draft:
    """Nodes and tensors have their names from the view. Nodes may be added in any order."""

    def __init__(self, model: OnnxModel) -> None:
        self._model = model
        self._payloads = list(model.payloads)
        self.proto = copy_of(model.proto)
        # A weight that is also an input could be overridden, which any change to it would break.
        drop_constant_inputs(self.graph, listed_constants(self.graph))
        self._index()

    def _index(self) -> None:
        graphs = list(self.graphs())
        self._nodes = {node.name: (node, graph) for graph in graphs for node in graph.node}
        self._constants = {tensor.name: tensor for graph in graphs for tensor in graph.initializer}
        self._homes = {name: graph for graph in graphs for name in defined_names(graph)}
        self._names = Names([*self._nodes, *self._homes, *(v.name for g in graphs for v in g.value_info)])

    @property
    def graph(self) -> pb.GraphProto:
        return self.proto.graph

    @property
    def opset(self) -> int:
        return opsets(self.proto).get("", 1)

    def graphs(self) -> Iterator[pb.GraphProto]:
        return walk(self.graph)

    def unique(self, stem: str) -> str:
        """A name that no node or tensor has."""
        return self._names.fresh(stem)

    def node(self, name: str) -> pb.NodeProto:
        return self._nodes[name][0]

    def graph_of_node(self, name: str) -> pb.GraphProto:
        return self._nodes[name][1]

    def graph_of_tensor(self, name: str) -> pb.GraphProto:
        """The graph that defines the tensor; the main graph for a new name."""
        return self._homes.get(name, self.graph)

    def constant(self, name: str) -> Array:
        return tensors.to_array(self._constants[name], self._payloads)

    def set_constant(
        self, name: str, values: Array, dtype: str | None = None, graph: pb.GraphProto | None = None
    ) -> str:
        """Makes `name` a constant, or changes the one it is. The array is kept, so leave it unchanged.

        `dtype` is the type to store, such as "int4" for int8 values; by default the array's own.
        """
        if name not in self._constants:
            home = self._homes[name] = self.graph_of_tensor(name) if graph is None else graph
            retain(home.sparse_initializer, lambda sparse: sparse.values.name != name)
            self._constants[name] = home.initializer.add()
        tensor = self._constants[name]
        tensor.Clear()
        tensor.name = name
        tensors.fill(tensor, np.asarray(values), dtype, self._payloads)
        return name

    def add_constant(
        self, stem: str, values: Array, dtype: str | None = None, graph: pb.GraphProto | None = None
    ) -> str:
        """A new constant, by default of the main graph, which all graphs can read. Returns its name."""
        return self.set_constant(self.unique(stem), values, dtype, graph)

    def add_node(
        self,
        op: str,
        inputs: Sequence[str],
        outputs: Sequence[str],
        *,
        name: str | None = None,
        domain: str = "",
        graph: pb.GraphProto | None = None,
        **attributes: float | str | Sequence[float],
    ) -> pb.NodeProto:
        """Without a `name`, the node is unnamed in the saved file. A removed node's name is free again."""
        graph = self.graph if graph is None else graph
        if name is None:
            name = self._names.fresh(f"{op}#{len(self._nodes)}", "#")
        elif name in self._nodes:
            name = self.unique(name)
        node = graph.node.add(op_type=op, input=inputs, output=outputs, name=name, domain=domain or None)
        for key, value in attributes.items():
            set_attribute(node, key, value)
        if domain not in opsets(self.proto):
            self.proto.opset_import.add(domain=domain, version=1)
        self._nodes[name] = node, graph
        self._homes |= dict.fromkeys(outputs, graph)
        return node

    def remove_nodes(self, names: Collection[str]) -> None:
        """Takes time for the whole graph, so remove many at once."""
        doomed = set(names)
        graphs = [self._nodes.pop(name)[1] for name in doomed]
        for graph in {id(graph): graph for graph in graphs}.values():
            retain(graph.node, lambda node: node.name not in doomed)

    def redirect(self, aliases: Mapping[str, str]) -> None:
        """Every node that reads a key reads its value instead. Graphs' outputs stay as they are."""
        for node, _ in self._nodes.values():
            if any(name in aliases for name in node.input):
                node.input[:] = [aliases.get(name, name) for name in node.input]

    def raise_opset(self, version: int) -> None:
        """Converts the nodes to at least this opset. Call it first: NodeProtos fetched before go stale."""
        if self.opset >= version:
            return
        try:
            convert(self.proto, version, self._model.symbolic_shapes.types)
        except Exception as error:
            raise InputError(
                f"cannot convert {self._model.path} from opset {self.opset} to {version} "
                f"({first_line(error)}); export it with opset {version} or newer"
            ) from error
        needed = [ir for opset, ir in _IR_VERSIONS.items() if opset <= version]
        self.proto.ir_version = max([self.proto.ir_version, *needed])
        normalize(self.proto, self._model.path)
        self._index()

    def finish(self) -> OnnxModel:
        """Sorts the nodes and drops what nothing reads: constants, and types of vanished tensors."""
        graphs = list(self.graphs())
        read = {name for graph in graphs for node in graph.node for name in node.input}
        read |= {value.name for graph in graphs for value in (*graph.input, *graph.output)}
        for graph in graphs:
            sort_nodes(graph, self._model.path)
            _drop_unread(graph, read)
        # A copy, because protobuf keeps all that a message ever held in memory.
        proto = copy_of(self.proto)
        return replace(self._model, proto=proto, payloads=self._used_payloads(proto), constant_nodes=0)

    def _used_payloads(self, proto: pb.ModelProto) -> list[tensors.Payload]:
        places: dict[int, int] = {}
        for tensor in tensors.all_tensors(proto):
            if (index := tensors.payload_index(tensor)) is not None:
                tensors.point_to(tensor, {tensors.PAYLOAD_KEY: places.setdefault(index, len(places))})
        return [self._payloads[index] for index in places]


def _drop_unread(graph: pb.GraphProto, read: set[str]) -> None:
    retain(graph.initializer, lambda tensor: tensor.name in read)
    retain(graph.sparse_initializer, lambda sparse: sparse.values.name in read)
    produced = {name for node in graph.node for name in node.output}
    retain(graph.value_info, lambda value: value.name in produced)
