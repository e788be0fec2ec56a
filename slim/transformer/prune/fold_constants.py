"""Nodes that read only constants are computed once and stored, where that takes no more room."""

import contextlib
from collections import defaultdict
from collections.abc import Callable

import numpy as np

from slim.errors import SlimError
from slim.graph import Array, Edits, Kind, Model, Node, RunOptions, Tensor, View
from slim.graph.tensor import BITS
from slim.transformer.prune.structure import is_pure, pinned_tensors, stored_value, users

# Less than a node and its output's name take in any of the formats.
_NODE_BYTES = 32
# Results up to this size are computed even if they outgrow their operands: a later node may shrink them.
_SMALL_BYTES = 4096
# TensorFlow's and TFLite's runners return tensors of the main graph only.
_TAPS_SUBGRAPHS = ("onnx",)
_NUMPY_FLOATS = ("float16", "float32", "float64")
_PLAIN_TYPES = {
    "bool",
    *_NUMPY_FLOATS,
    *(f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)),
}


def fold_constants(model: Model, for_quantization: bool, view: View) -> Edits:
    pinned = pinned_tensors(view)
    weigh = _float_bytes if for_quantization else _stored_bytes
    nodes = _constant_nodes(view, pinned, weigh, for_quantization)
    values = _evaluate(model, view, nodes)
    nodes = _closed(nodes, view, lambda node: all(name in values for name in node.outputs if name))

    def size(name: str) -> int:
        if name not in values:
            return weigh(view.tensors[name]) or 0
        return weigh(Tensor(name, view.tensors[name].dtype, values[name].shape)) or 0

    folded = [
        node
        for group in _groups(nodes, size)
        for node in (group if for_quantization else _affordable(group, view, size))
    ]
    folded_names = {node.name for node in folded}
    kept = [node for node in nodes if node.name in folded_names]
    folded = _closed(kept, view, lambda node: True)
    return Edits(
        removed=frozenset(node.name for node in folded),
        constants={name: values[name] for name in _results(folded, view)},
    )


def _stored_bytes(tensor: Tensor) -> int | None:
    return tensor.constant.stored_bytes if tensor.constant else tensor.bytes


def _float_bytes(tensor: Tensor) -> int | None:
    """As if all floats were dense float32, so that widening them costs nothing."""
    return 4 * tensor.size if tensor.is_float and tensor.size is not None else tensor.bytes


def _closed(nodes: list[Node], view: View, accepts: Callable[[Node], bool]) -> list[Node]:
    """The accepted nodes that read only stored constants and results of other such nodes."""
    known: set[str] = set()
    result = []
    for node in nodes:
        ready = all(name in known or view.is_constant(name) for name in node.reads)
        if (ready or _static_shape(node, view) is not None) and accepts(node):
            result.append(node)
            known.update(node.outputs)
    return result


def _constant_nodes(
    view: View, pinned: set[str], weigh: Callable[[Tensor], int | None], for_quantization: bool
) -> list[Node]:
    # In TensorFlow 1's branches and loops, only what derives from their own tensors may be read.
    has_frames = any(node.kind is Kind.CONTROL and not node.subgraphs for node in view.nodes)

    def is_foldable(node: Node) -> bool:
        inputs = [view.tensors[name] for name in node.reads]
        outputs = [view.tensors[name] for name in node.outputs if name]
        if not inputs or not outputs or not is_pure(node, view) or (has_frames and node.kind is Kind.SHAPE):
            return False
        if not pinned.isdisjoint(node.outputs) or any(
            name in pinned for name in node.reads if view.is_constant(name)
        ):
            return False
        if any(tensor.dtype not in _PLAIN_TYPES for tensor in outputs):
            return False
        if _unpacks(node, view):
            return for_quantization and _is_stored_as_float(node, view)
        if node.kind is Kind.TRANSPOSE and len(users(inputs[0].name, view)) > 1:
            return (inputs[0].bytes or 0) <= _NODE_BYTES
        read = sum(weigh(tensor) or 0 for tensor in inputs)
        if any(weigh(tensor) is None for tensor in inputs):
            return True
        return sum(weigh(tensor) or 0 for tensor in outputs) <= max(read, _SMALL_BYTES)

    return _closed(list(view.nodes), view, is_foldable)


def _unpacks(node: Node, view: View) -> bool:
    """It turns values that are stored small into floats."""
    source, result = view.tensors[node.reads[0]], view.tensors[node.outputs[0]]
    is_small = source.dtype != "bool" and BITS.get(source.dtype, 64) < min(BITS[result.dtype], 32)
    return node.kind is Kind.DEQUANTIZE or (node.kind is Kind.CAST and is_small and result.is_float)


def _is_stored_as_float(node: Node, view: View) -> bool:
    """It widens float16, or ends a simulated quantization of float values."""
    name = node.inputs[0]
    while (producer := view.producers.get(name)) and not view.tensors[name].is_float:
        name = producer.inputs[0]
    return view.tensors[name].is_float


def _results(nodes: list[Node], view: View) -> list[str]:
    """The outputs that other nodes read."""
    inside = {node.name for node in nodes}
    outputs = (name for node in nodes for name in node.outputs if name)
    return [name for name in outputs if any(reader.name not in inside for reader in view.readers(name))]


def _groups(nodes: list[Node], size: Callable[[str], int]) -> list[list[Node]]:
    """Nodes that are linked by tensors of some size, which can only be dropped together."""
    parents: dict[str, str] = {}

    def root(name: str) -> str:
        while parents.setdefault(name, name) != name:
            parents[name] = name = parents[parents[name]]
        return name

    firsts = [next(filter(None, node.outputs)) for node in nodes]
    for node, first in zip(nodes, firsts, strict=True):
        for name in filter(None, node.inputs + node.outputs):
            if size(name) > _NODE_BYTES:
                parents[root(name)] = root(first)
    groups = defaultdict(list)
    for node, first in zip(nodes, firsts, strict=True):
        groups[root(first)].append(node)
    return list(groups.values())


def _affordable(group: list[Node], view: View, size: Callable[[str], int]) -> list[Node]:
    """The whole group if its results take no more room than what they replace, else nothing."""
    inside = {node.name for node in group}
    stored = {name for node in group for name in node.reads if view.is_constant(name)}
    freed = [name for name in stored if all(user.name in inside for user in users(name, view))]
    saved = sum(map(size, freed)) + _NODE_BYTES * len(group)
    return group if sum(map(size, _results(group, view))) <= saved else []


def _evaluate(model: Model, view: View, nodes: list[Node]) -> dict[str, Array]:
    """Outputs of the nodes: in numpy where values only move or widen, and by the runtime otherwise."""
    values: dict[str, Array] = {}
    main = {node.name for node in view.graph.nodes}
    for node in nodes:
        if (value := _in_numpy(node, view, values)) is not None:
            values[node.outputs[0]] = value
    # The runtime cannot know a shape without its input, so readers of one wait for the next round.
    tappable = [node for node in nodes if node.name in main or model.format in _TAPS_SUBGRAPHS]
    runnable = _closed(tappable, view, lambda node: _static_shape(node, view) is None)
    # Subgraphs are asked for apart, because a branch that is never taken need not be able to run.
    for is_main in (True, False):
        outputs = (name for node in runnable if (node.name in main) == is_main for name in node.outputs)
        if taps := tuple(name for name in outputs if name and name not in values):
            # On a refusal the nodes stay, and whoever runs the model hears the runtime's reason.
            with contextlib.suppress(SlimError):
                values |= model.runner(RunOptions(taps=taps, taps_only=True)).run({})
    return values


def _in_numpy(node: Node, view: View, values: dict[str, Array]) -> Array | None:
    if (shape := _static_shape(node, view)) is not None:
        return shape
    if len(node.outputs) != 1 or not node.data_inputs:
        return None
    source, result = view.tensors[node.data_inputs[0]], view.tensors[node.outputs[0]]
    moves = node.kind in (Kind.IDENTITY, Kind.RESHAPE, Kind.TRANSPOSE)
    widens = node.kind in (Kind.CAST, Kind.DEQUANTIZE) and {source.dtype, result.dtype} <= {*_NUMPY_FLOATS}
    if not (moves or widens) or result.size is None or source.quantization != result.quantization:
        return None
    value = values[source.name] if source.name in values else stored_value(source.name, view)
    if value is None or (node.kind is Kind.TRANSPOSE and node.axes is None):
        return None
    if widens:
        return value.astype(result.dtype)
    return value.transpose(node.axes) if node.kind is Kind.TRANSPOSE else value.reshape(result.shape)  # type: ignore[arg-type]


def _static_shape(node: Node, view: View) -> Array | None:
    """The result of a node that returns its input's whole shape, size or rank, if that never varies."""
    if node.kind is not Kind.SHAPE:
        return None
    source, result = view.tensors[node.inputs[0]], view.tensors[node.outputs[0]]
    if source.shape is None or result.dtype not in _PLAIN_TYPES:
        return None
    shape = None if source.size is None else source.shape
    answer = {"shape": shape, "size": source.size, "rank": len(source.shape)}.get(node.op.lower())
    value = None if answer is None else np.array(answer, result.dtype)
    return value if value is not None and value.shape == result.shape else None
