"""Raises a model's opset with ONNX's version converter, and mends what that loses."""

from collections.abc import Mapping

from slim.formats.onnx import tensors
from slim.formats.onnx.proto import attributes, domain_of, native_onnx, opsets, pb, set_attribute, walk
from slim.formats.onnx.steps import UNKNOWN, Type

_SUCCEEDED_OPS = ("Upsample", "Resize", "Scatter", "ScatterElements")


def convert(model: pb.ModelProto, version: int, types: Mapping[str, Type]) -> None:
    """Takes only nodes and constants from the converter, which drops metadata and adds inferred types."""
    if opsets(model)[""] < 13 <= version:
        _count_from_end(model.graph, types)
        _replace_tensorflow_pixels(model.graph)
    data = native_onnx().version_converter.convert_version(model.SerializeToString(), version)
    converted = pb.ModelProto.FromString(data).graph
    for graph in walk(converted):
        del graph.value_info[:]
    _keep_names(model.graph, converted)
    if opsets(model)[""] < 11 <= version:
        _keep_rounding(converted)
    for field in ("node", "initializer"):
        model.graph.ClearField(field)
        getattr(model.graph, field).extend(getattr(converted, field))
    for entry in model.opset_import:
        if not domain_of(entry):
            entry.version = version


def _nodes(main: pb.GraphProto, *ops: str) -> list[pb.NodeProto]:
    nodes = (node for graph in walk(main) for node in graph.node)
    return [node for node in nodes if node.op_type in ops and not domain_of(node)]


def _count_from_end(main: pb.GraphProto, types: Mapping[str, Type]) -> None:
    """The converter wraps a softmax in reshapes unless it can see that its axis is the last."""
    for node in _nodes(main, "Softmax", "LogSoftmax", "Hardmax"):
        if attributes(node).get("axis", 1) + 1 == len(types.get(node.input[0], UNKNOWN).dims or ()):
            set_attribute(node, "axis", -1)


def _replace_tensorflow_pixels(main: pb.GraphProto) -> None:
    """Opset 13 drops tf_half_pixel_for_nn. Rounding it down is rounding half_pixel to the nearest."""
    for node in _nodes(main, "Resize"):
        settings = attributes(node)
        modes = settings.get("coordinate_transformation_mode"), settings.get("nearest_mode")
        if modes == (b"tf_half_pixel_for_nn", b"floor") and settings.get("mode", b"nearest") == b"nearest":
            set_attribute(node, "coordinate_transformation_mode", "half_pixel")
            set_attribute(node, "nearest_mode", "round_prefer_ceil")


def _keep_names(before: pb.GraphProto, after: pb.GraphProto) -> None:
    """Where the converter replaces an op by its successor, it names the node and its output anew."""
    originals = {}
    for old, new in zip(_nodes(before, *_SUCCEEDED_OPS), _nodes(after, *_SUCCEEDED_OPS), strict=True):
        originals[new.output[0]] = old.output[0]
        new.name, new.output[0] = old.name, old.output[0]
    for graph in walk(after) if originals else ():
        for node in graph.node:
            node.input[:] = [originals.get(name, name) for name in node.input]


def _keep_rounding(main: pb.GraphProto) -> None:
    """An old Resize picks the nearest pixel by rounding down when it enlarges, and up when it shrinks."""
    stored = {tensor.name: tensor for graph in walk(main) for tensor in graph.initializer}
    for node in _nodes(main, "Resize"):
        if attributes(node).get("mode", b"nearest") == b"nearest":
            scales = stored.get(node.input[2])
            shrinks = scales is not None and tensors.to_array(scales, ()).min() < 1
            set_attribute(node, "nearest_mode", "ceil" if shrinks else "floor")
