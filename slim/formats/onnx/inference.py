"""Asks ONNX's own shape inference about one node at a time."""

from collections.abc import Sequence

from slim.errors import first_line
from slim.formats.onnx import tensors
from slim.formats.onnx.proto import domain_of, native_onnx, opsets, pb
from slim.formats.onnx.steps import UNKNOWN, Step, Type, read_type, write_type
from slim.graph import Array


class NodeInference:
    """Most questions repeat, so the answers are kept."""

    def __init__(self, model: pb.ModelProto) -> None:
        self._opsets = opsets(model)
        self._answers: dict[object, list[Type] | str] = {}

    def __call__(
        self, step: Step, types: Sequence[Type | None], data: Sequence[Array | None], op: str = ""
    ) -> list[Type] | str:
        """The outputs' types, or why the inputs do not fit. `op` is a standard op to ask about instead."""
        key = (step.signature, *types, *(value is not None and value.tobytes() for value in data))
        if key not in self._answers:
            self._answers[key] = self._ask(step, types, data, op)
        return self._answers[key]

    def _ask(
        self, step: Step, types: Sequence[Type | None], data: Sequence[Array | None], op: str
    ) -> list[Type] | str:
        model = pb.ModelProto(ir_version=pb.IR_VERSION)
        domain = "" if op else domain_of(step.proto)
        model.opset_import.add(domain=domain, version=13 if op else self._opsets.get(domain, 1))
        graph = model.graph
        node = graph.node.add(op_type=op or step.proto.op_type, domain=domain, attribute=step.proto.attribute)
        node.output.extend(name and f"o{index}" for index, name in enumerate(step.outputs))
        for index, (given, value) in enumerate(zip(types, data, strict=True)):
            node.input.append("" if given is None else f"i{index}")
            if value is not None:
                tensors.fill(graph.initializer.add(name=f"i{index}"), value, None, None)
            elif given is not None:
                write_type(graph.input.add(name=f"i{index}").type, given)
        try:
            answer = native_onnx().shape_inference.infer_shapes(model.SerializeToString(), False, True, False)
        except Exception as error:
            return first_line(error).rpartition("Error] ")[2]
        found = {
            info.name: read_type(info.type) for info in pb.ModelProto.FromString(answer).graph.value_info
        }
        return [_without_made_up_names(found.get(name, UNKNOWN), types) for name in node.output]


def _without_made_up_names(found: Type, inputs: Sequence[Type | None]) -> Type:
    """ONNX names each unknown size afresh, and would use the same names for the next node."""
    names = {dim for given in inputs if given for dim in given.dims or ()}
    dims = found.dims and tuple(dim if isinstance(dim, int) or dim in names else None for dim in found.dims)
    return found._replace(dims=dims)
