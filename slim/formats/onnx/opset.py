"""Raises a model's opset with ONNX's version converter, and mends what that loses."""

from slim.formats.onnx import tensors
from slim.formats.onnx.proto import attributes, domain_of, native_onnx, opsets, pb, set_attribute, walk

_FIRST_OPSET_WITH_RESIZE_MODES = 11


def convert(model: pb.ModelProto, version: int) -> None:
    """Takes only nodes and constants from the converter, which drops metadata and adds inferred types."""
    names = {node.output[0]: node.name for graph in walk(model.graph) for node in graph.node if node.output}
    data = native_onnx().version_converter.convert_version(model.SerializeToString(), version)
    converted = pb.ModelProto.FromString(data).graph
    for graph in walk(converted):
        del graph.value_info[:]
        for node in graph.node:
            if not node.name and node.output:
                node.name = names.get(node.output[0], "")
    if opsets(model)[""] < _FIRST_OPSET_WITH_RESIZE_MODES <= version:
        _keep_rounding(converted)
    for field in ("node", "initializer"):
        model.graph.ClearField(field)
        getattr(model.graph, field).extend(getattr(converted, field))
    for entry in model.opset_import:
        if not domain_of(entry):
            entry.version = version


def _keep_rounding(main: pb.GraphProto) -> None:
    """An old Resize picks the nearest pixel by rounding down when it enlarges, and up when it shrinks."""
    stored = {tensor.name: tensor for graph in walk(main) for tensor in graph.initializer}
    for node in (node for graph in walk(main) for node in graph.node if node.op_type == "Resize"):
        if attributes(node).get("mode", b"nearest") == b"nearest":
            scales = stored.get(node.input[2])
            shrinks = scales is not None and tensors.to_array(scales, ()).min() < 1
            set_attribute(node, "nearest_mode", "ceil" if shrinks else "floor")
