"""Tensor shapes for given input sizes. A file stores 1 for every free size, whatever it turns out to be."""

import dataclasses
import math
from collections.abc import Mapping

from slim.errors import NativeError
from slim.formats.tflite import run
from slim.formats.tflite.program import Program, StoredTensor
from slim.graph import Kind, Node, Shape, View
from slim.system.isolation import isolated

_KEEPS_BATCH = {
    *(Kind.CONV, Kind.TRANSPOSED_CONV, Kind.RECURRENT, Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.NORM),
    *(Kind.CLAMP, Kind.ELEMENTWISE, Kind.SOFTMAX, Kind.POOL, Kind.REDUCE, Kind.RESIZE, Kind.SLICE),
    *(Kind.CAST, Kind.QUANTIZE, Kind.DEQUANTIZE),
}


def bound_shapes(
    program: Program, index: int, symbolic: View, inputs: Mapping[str, Shape | None]
) -> dict[str, Shape | None]:
    """`inputs` are by tensor name. What depends on the data, or on a size not given, stays None."""
    shapes = {name: tensor.shape for name, tensor in symbolic.tensors.items()} | dict(inputs)
    sizes = {name: tuple(size or 0 for size in shape or ()) for name, shape in inputs.items()}
    if any(shape is None or None in shape for shape in inputs.values()):
        return shapes
    if all(sizes[name] == program.tensors[name].shape for name in inputs):
        _follow_batch(program, symbolic, shapes)
    reached = [program.subgraphs[other] for other in program.reachable([index])]
    unknown = [name for graph in reached for name in graph.tensors if not _is_known(shapes[name])]
    return shapes | (_ask_runtime(program, index, sizes, unknown) if unknown else {})


def _is_known(shape: Shape | None) -> bool:
    return shape is not None and None not in shape


def _follow_batch(program: Program, view: View, shapes: dict[str, Shape | None]) -> None:
    """Where only the batch is free and it passes from op to op unchanged, the stored shapes are right."""
    for node in view.graph.nodes:
        sources = [view.tensors[name].shape for name in node.data_inputs]
        if not all(_is_known(shapes[name]) for name in node.data_inputs):
            continue
        if any(shape is None or None in shape[1:] for shape in sources):
            continue
        for name in filter(None, node.outputs):
            declared, stored = shapes[name], program.tensors[name].shape
            is_batched = declared and declared[0] is None and None not in declared[1:]
            if is_batched and sources and _keeps_batch(node, program, stored, sources):
                shapes[name] = stored


def _keeps_batch(node: Node, program: Program, stored: tuple[int, ...], sources: list[Shape | None]) -> bool:
    source = program.tensors[node.data_inputs[0]].shape
    if not any(shape and shape[0] is None for shape in sources):
        return False
    if node.kind is Kind.RESHAPE:
        return math.prod(source) == math.prod(stored)
    if node.op == "FULLY_CONNECTED":
        outputs, inputs = program.tensors[node.inputs[1]].shape[-2:] or (0, 0)
        return math.prod(source) * outputs == math.prod(stored) * inputs
    if node.kind is Kind.TRANSPOSE:
        return node.axes is not None and node.axes[0] == 0
    if node.kind in (Kind.PAD, Kind.CONCAT):
        return node.axes is not None and 0 not in node.axes
    return node.kind in _KEEPS_BATCH


def _ask_runtime(
    program: Program, index: int, inputs: Mapping[str, tuple[int, ...]], unknown: list[str]
) -> dict[str, Shape]:
    """LiteRT sizes every tensor that it can before it runs anything. The others keep the 0 put there."""
    blanked = set(unknown)

    def blank(tensor: StoredTensor) -> StoredTensor:
        if tensor.name in inputs:
            return dataclasses.replace(tensor, shape=inputs[tensor.name])
        shape = tuple(max(size, 0) for size in tensor.signature)
        return dataclasses.replace(tensor, shape=shape) if tensor.name in blanked else tensor

    probe = run.rooted(program, index).changed(
        lambda graph: graph.with_tensors(map(blank, graph.tensors.values()))
    )
    try:
        found = isolated(run.prepared_shapes, run.to_file(probe))
    except NativeError:
        # A custom op, say. The sizes are then unknown, which is an answer.
        return {}
    return {
        name: shape
        for graph, shapes in zip(probe.subgraphs, found, strict=True)
        for name, shape in zip(graph.tensors, shapes, strict=False)
        if name in blanked and shape and 0 not in shape
    }
