"""Raises a model's opset with ONNX's version converter."""

from slim.formats.onnx.proto import domain_of, native_onnx, pb


def convert(model: pb.ModelProto, version: int) -> None:
    """Takes only nodes and constants from the converter, which drops metadata and adds inferred types."""
    data = native_onnx().version_converter.convert_version(model.SerializeToString(), version)
    converted = pb.ModelProto.FromString(data).graph
    for field in ("node", "initializer"):
        model.graph.ClearField(field)
        getattr(model.graph, field).extend(getattr(converted, field))
    for entry in model.opset_import:
        if not domain_of(entry):
            entry.version = version
