"""ONNX's protobuf classes and native routines, and ways to walk its graphs."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable, Collection, Iterator, Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any


def onnx_module(name: str) -> ModuleType:
    """Imports a self-contained module of `onnx` without the package, which takes ten times as long."""
    name = f"onnx.{name}"
    if name not in sys.modules:
        package = importlib.util.find_spec("onnx")
        spec = package and importlib.machinery.PathFinder.find_spec(name, package.submodule_search_locations)
        if spec is None or spec.loader is None:
            raise ModuleNotFoundError(f"No module named {name!r}", name=name)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        sys.modules[name] = module
    return sys.modules[name]


if TYPE_CHECKING:
    from onnx import onnx_ml_pb2 as pb
else:
    pb = onnx_module("onnx_ml_pb2")

_SCALAR_FIELDS: dict[int, str] = {
    pb.AttributeProto.FLOAT: "f",
    pb.AttributeProto.INT: "i",
    pb.AttributeProto.STRING: "s",
    pb.AttributeProto.TENSOR: "t",
}
_LIST_FIELDS: dict[int, str] = {
    pb.AttributeProto.FLOATS: "floats",
    pb.AttributeProto.INTS: "ints",
    pb.AttributeProto.STRINGS: "strings",
}


def native_onnx() -> ModuleType:
    """Shape inference, the inliner and the version converter, all from bytes to bytes."""
    return onnx_module("onnx_cpp2py_export")


def domain_of(owner: "pb.NodeProto | pb.OperatorSetIdProto | pb.FunctionProto") -> str:
    return "" if owner.domain == "ai.onnx" else owner.domain


def opsets(model: pb.ModelProto) -> dict[str, int]:
    """Versions by domain, with "" for the standard ops."""
    return {domain_of(entry): entry.version for entry in model.opset_import}


def attributes(node: pb.NodeProto) -> dict[str, Any]:
    """Numbers, bytes, tuples of them and TensorProtos, by name. Graphs are left to `subgraphs`."""
    values = {}
    for attribute in node.attribute:
        if field := _SCALAR_FIELDS.get(attribute.type):
            values[attribute.name] = getattr(attribute, field)
        elif field := _LIST_FIELDS.get(attribute.type):
            values[attribute.name] = tuple(getattr(attribute, field))
    return values


def set_attribute(node: pb.NodeProto, name: str, value: float | str | Sequence[float]) -> None:
    retain(node.attribute, lambda attribute: attribute.name != name)
    added = node.attribute.add(name=name)
    if isinstance(value, str):
        added.type, added.s = added.STRING, value.encode()
    elif isinstance(value, float):
        added.type, added.f = added.FLOAT, value
    elif not isinstance(value, Sequence):
        added.type, added.i = added.INT, int(value)
    elif any(isinstance(item, float) for item in value):
        added.type = added.FLOATS
        added.floats.extend(value)
    else:
        added.type = added.INTS
        added.ints.extend(map(int, value))


def subgraphs(node: pb.NodeProto) -> list[pb.GraphProto]:
    found: list[pb.GraphProto] = []
    for attribute in node.attribute:
        if attribute.HasField("g"):
            found.append(attribute.g)
        elif attribute.type == pb.AttributeProto.GRAPHS:
            found += attribute.graphs
    return found


def walk(graph: pb.GraphProto) -> Iterator[pb.GraphProto]:
    """This graph and all below it, outer ones first."""
    yield graph
    for node in graph.node:
        for subgraph in subgraphs(node):
            yield from walk(subgraph)


def constant_names(graph: pb.GraphProto) -> list[str]:
    return [tensor.name for tensor in graph.initializer] + [
        sparse.values.name for sparse in graph.sparse_initializer
    ]


def defined_names(graph: pb.GraphProto) -> list[str]:
    """The tensors that this graph itself provides."""
    outputs = [name for node in graph.node for name in node.output if name]
    return [value.name for value in graph.input] + constant_names(graph) + outputs


def captures(node: pb.NodeProto) -> list[str]:
    """The tensors of outer graphs that the node's subgraphs read."""
    found: dict[str, None] = {}
    for graph in subgraphs(node):
        own = {"", *defined_names(graph)}
        read = [name for inner in graph.node for name in (*inner.input, *captures(inner))]
        read += [value.name for value in graph.output]
        found |= dict.fromkeys(name for name in read if name not in own)
    return list(found)


def retain(repeated: Any, wanted: Callable[[Any], bool]) -> None:
    """Filters a repeated message field in one pass. References to the messages that stay remain valid."""
    messages = list(repeated)
    kept = [message for message in messages if wanted(message)]
    if len(kept) < len(messages):
        arrange(repeated, kept)


def arrange(repeated: Any, messages: Collection[Any]) -> None:
    """Leaves just these of the field's own messages in it, in this order, without copying any."""
    places = {id(message): place for place, message in enumerate(messages)}
    repeated.sort(key=lambda message: places.get(id(message), len(places)))
    del repeated[len(places) :]


def copy_of(model: pb.ModelProto) -> pb.ModelProto:
    copy = pb.ModelProto()
    copy.CopyFrom(model)
    return copy
