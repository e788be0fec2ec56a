"""The parts of a skeleton that do not depend on input sizes, read out of protobuf once."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from slim.formats.onnx.ops import facts_of, op_name
from slim.formats.onnx.proto import attributes, captures, domain_of, pb, subgraphs
from slim.formats.onnx.tensors import DTYPES
from slim.graph import OpFacts, Shape

Dim: TypeAlias = int | str | None
Dims: TypeAlias = tuple[Dim, ...]


class Type(NamedTuple):
    element: int = 0
    """A TensorProto.DataType."""
    dims: Dims | None = None
    container: bytes = b""
    """The serialized TypeProto of a sequence, map or optional."""

    @property
    def dtype(self) -> str:
        return "sequence" if self.container else DTYPES.get(self.element, "unknown")

    @property
    def shape(self) -> Shape | None:
        return (
            None if self.dims is None else tuple(dim if isinstance(dim, int) else None for dim in self.dims)
        )


UNKNOWN = Type()


def read_type(proto: pb.TypeProto) -> Type:
    if not proto.HasField("tensor_type"):
        return Type(container=proto.SerializeToString() if proto.WhichOneof("value") else b"")
    tensor = proto.tensor_type
    return Type(
        tensor.elem_type, tuple(map(_read_dim, tensor.shape.dim)) if tensor.HasField("shape") else None
    )


def _read_dim(dim: pb.TensorShapeProto.Dimension) -> Dim:
    # Some exporters write -1 or "?" for a free size.
    if dim.HasField("dim_value"):
        return dim.dim_value if dim.dim_value >= 0 else None
    return dim.dim_param if isinstance(dim.dim_param, str) and dim.dim_param not in ("", "?") else None


def write_type(proto: pb.TypeProto, value: Type) -> None:
    if value.container:
        proto.MergeFromString(value.container)
    elif value.element:
        proto.tensor_type.elem_type = value.element
        if value.dims is not None:
            shape = proto.tensor_type.shape
            shape.SetInParent()
            for dim in value.dims:
                if isinstance(dim, str):
                    shape.dim.add(dim_param=dim)
                else:
                    shape.dim.add(dim_value=dim)


@dataclass(frozen=True, slots=True)
class Step:
    """A node."""

    proto: pb.NodeProto
    op: str
    facts: OpFacts
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    signature: tuple[object, ...] | None
    """Equal for nodes that compute the same function; None with subgraphs."""
    bodies: tuple["Body", ...]
    captures: tuple[str, ...]

    def input(self, index: int) -> str:
        return self.inputs[index] if index < len(self.inputs) else ""


@dataclass(frozen=True, slots=True)
class Body:
    """A graph."""

    proto: pb.GraphProto
    steps: tuple[Step, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]


def read_body(graph: pb.GraphProto) -> Body:
    inputs, outputs = (tuple(value.name for value in values) for values in (graph.input, graph.output))
    return Body(graph, tuple(map(_read_step, graph.node)), inputs, outputs)


def _read_step(node: pb.NodeProto) -> Step:
    domain, op_type, outputs = domain_of(node), node.op_type, tuple(node.output)
    bodies = tuple(map(read_body, subgraphs(node)))
    signature = None
    if not bodies:
        settings = sorted(attribute.SerializeToString() for attribute in node.attribute)
        signature = (domain, op_type, tuple(map(bool, outputs)), *settings)
    return Step(
        proto=node,
        op=op_name(domain, op_type),
        facts=facts_of(domain, op_type),
        inputs=tuple(node.input),
        outputs=outputs,
        attributes=attributes(node),
        signature=signature,
        bodies=bodies,
        captures=tuple(captures(node)) if bodies else (),
    )
