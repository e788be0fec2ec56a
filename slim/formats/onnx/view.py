"""The neutral view of a skeleton."""

import functools
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from slim.formats.files import parsing
from slim.formats.onnx import tensors
from slim.formats.onnx.describe import describe
from slim.formats.onnx.proto import constant_names, pb
from slim.formats.onnx.shapes import Shapes
from slim.formats.onnx.steps import Body, Step, read_type
from slim.graph import Array, Constant, Graph, Kind, Port, Quantization, Tensor, limits


def listed_constants(graph: pb.GraphProto) -> set[str]:
    """The initializers that are listed as inputs only because the exporter lists its weights.

    Unless most of the weights are among them, they are inputs that were given a default on purpose.
    """
    listed = set(constant_names(graph)) & {value.name for value in graph.input}
    if not listed:
        return listed
    weights = {
        tensor.name: math.prod(tensor.dims)
        for tensor in graph.initializer
        if len(tensor.dims) > 1 or tensors.payload_index(tensor) is not None
    }
    return listed if 2 * sum(weights.get(name, 0) for name in listed) > sum(weights.values()) else set()


def ports(graph: pb.GraphProto, payloads: tensors.Payloads) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
    stored = {tensor.name: tensor for tensor in graph.initializer}
    constants = listed_constants(graph)
    ends = {value.name for value in (*graph.input, *graph.output)} - constants
    grids = quantizations(graph.node, stored, payloads, ends)

    def port(value: pb.ValueInfoProto, has_default: bool) -> Port:
        declared = read_type(value.type)
        default = tensors.to_array(stored[value.name], payloads) if has_default else None
        return Port(value.name, value.name, declared.dtype, declared.dims, grids.get(value.name), default)

    inputs = tuple(port(value, value.name in stored) for value in graph.input if value.name not in constants)
    return inputs, tuple(port(value, False) for value in graph.output)


def quantizations(
    nodes: Iterable[pb.NodeProto],
    stored: Mapping[str, pb.TensorProto],
    payloads: tensors.Payloads,
    wanted: Collection[str],
) -> dict[str, Quantization]:
    """The constant grids, other than block-wise ones, on which tensors are quantized or dequantized."""
    found = {}
    for node in nodes:
        if node.op_type not in ("QuantizeLinear", "DequantizeLinear"):
            continue
        name = node.output[0] if node.op_type == "QuantizeLinear" else node.input[0]
        grid = [stored.get(operand) for operand in node.input[1:3] if operand]
        if name not in wanted or not all(t is not None and len(t.dims) < 2 for t in grid):
            continue
        scales, *zeros = (tensors.to_array(t, payloads).reshape(-1) for t in grid if t is not None)
        offsets = zeros[0].astype(np.int64) if zeros else np.zeros(len(scales), np.int64)
        axis = next((a.i for a in node.attribute if a.name == "axis"), 1) if len(scales) > 1 else None
        found[name] = Quantization(tuple(scales.astype(float).tolist()), tuple(offsets.tolist()), axis)
    return found


def build_graph(
    body: Body, shapes: Shapes, opset: int, inputs: tuple[str, ...], can_run: bool = True
) -> Graph:
    def below(step: Step) -> tuple[Graph, ...]:
        live = shapes.live_branches.get(step.proto.name, range(len(step.bodies)))
        return tuple(
            build_graph(inner, shapes, opset, inner.inputs, at in live)
            for at, inner in enumerate(step.bodies)
        )

    nodes = [
        describe(shapes.operands(step), opset, below(step), shapes.repeats.get(step.proto.name, 1))
        for step in body.steps
    ]
    return Graph(tuple(nodes), inputs, body.outputs, str(body.proto.name), can_run=can_run)


def build_tensors(
    body: Body, shapes: Shapes, payloads: tensors.Payloads, inputs: Collection[str], path: Path
) -> dict[str, Tensor]:
    bodies = list(_bodies(body))
    stored = {t.name: t for inner in bodies for t in inner.proto.initializer if t.name not in inputs}
    constants = {
        name: Constant(
            tensors.stored_bytes(tensor, payloads),
            functools.partial(_load, tensor, payloads, path),
            tensors.payload_index(tensor),
        )
        for name, tensor in stored.items()
    }
    for sparse in (tensor for inner in bodies for tensor in inner.proto.sparse_initializer):
        size = sum(tensors.stored_bytes(part, payloads) for part in (sparse.values, sparse.indices))
        constants[sparse.values.name] = Constant(size, functools.partial(_load, sparse, payloads, path))
    converting = (Kind.QUANTIZE, Kind.DEQUANTIZE)
    nodes = [step.proto for inner in bodies for step in inner.steps if step.facts.kind in converting]
    grids = quantizations(nodes, stored, payloads, shapes.types)

    described = {found: (found.dtype, found.shape) for found in set(shapes.types.values())}
    for found, name in {found: name for name, found in shapes.types.items()}.items():
        limits.check_shape(path, name, found.dims)
    return {
        name: Tensor(name, *described[found], constants.get(name), grids.get(name))
        for name, found in shapes.types.items()
    }


def _load(tensor: "pb.TensorProto | pb.SparseTensorProto", payloads: tensors.Payloads, path: Path) -> Array:
    with parsing(path):
        if isinstance(tensor, pb.SparseTensorProto):
            return tensors.sparse_to_array(tensor, payloads)
        return tensors.to_array(tensor, payloads)


def _bodies(body: Body) -> Iterator[Body]:
    yield body
    for step in body.steps:
        for inner in step.bodies:
            yield from _bodies(inner)
