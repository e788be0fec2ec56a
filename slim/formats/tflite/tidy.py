"""Rewrites that keep a model's outputs, for the roundabout ways in which converters spell common layers."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from slim.formats.tflite import values, versions
from slim.formats.tflite.edit import FUSED_CODES, add_constant, count_reads, with_bias, with_clamp
from slim.formats.tflite.ops import ACTIVATION, CLAMPS
from slim.formats.tflite.program import Operator, Program, Subgraph, builtin
from slim.formats.tflite.schema import make_options
from slim.graph import Array, Shape

_TAKES_CLAMP = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "SUB", "MUL")
_RESHAPES = ("RESHAPE", "EXPAND_DIMS")


def tidy(program: Program) -> Program:
    """Returns `program` itself if there is nothing to do."""
    kept = sorted(program.reachable([0, *(signature.subgraph for signature in program.signatures)]))
    taken = set(program.tensors)
    result = program.with_subgraphs(kept).changed(
        lambda graph: _Rewriter(graph, program.declared_shapes, taken).rewritten()
    )

    def outline(program: Program) -> list[object]:
        return [(len(graph.tensors), graph.operators) for graph in program.subgraphs]

    return program if outline(result) == outline(program) else result


class _Rewriter:
    """A rule looks back from an op, and returns one op that computes the same output from further up."""

    def __init__(self, graph: Subgraph, shapes: Mapping[str, Shape | None], taken: set[str]) -> None:
        self.graph, self.shapes, self.taken = graph, shapes, taken
        self.tensors, self.reads = dict(graph.tensors), count_reads(graph)
        self.producers: dict[str, Operator] = {}

    def rewritten(self) -> Subgraph:
        operators = []
        for operator in self.graph.operators:
            for rule in _RULES.get(operator.type, ()):
                if replacement := rule(self, operator):
                    operator = dataclasses.replace(replacement, outputs=operator.outputs)
                    break
            self.producers |= dict.fromkeys(operator.outputs, operator)
            operators.append(operator)
        return dataclasses.replace(self.graph, tensors=self.tensors, operators=self._live(operators))

    def _live(self, operators: list[Operator]) -> tuple[Operator, ...]:
        """Without the ops whose readers have all been rewritten away."""
        needed, live = set(self.graph.outputs), []
        for operator in reversed(operators):
            was_read = any(self.reads[name] for name in operator.outputs)
            has_state = any(self.tensors[name].is_variable for name in filter(None, operator.inputs))
            if not was_read or has_state or operator.callees or not needed.isdisjoint(operator.outputs):
                live.append(operator)
                needed.update(operator.inputs)
        return tuple(reversed(live))

    def source(self, name: str, *types: str) -> Operator | None:
        """The op of one of these types that computes a float tensor for one reader only."""
        operator = self.producers.get(name)
        is_private = self.reads[name] == 1 and self.tensors[name].dtype == "float32"
        return operator if operator and operator.type in types and is_private else None

    def stored(self, name: str) -> Array | None:
        tensor = self.tensors.get(name)
        return values.load(tensor) if tensor and tensor.data and name not in self.graph.inputs else None

    def constant(self, operator: Operator, role: str, array: Array) -> str:
        return add_constant(self.tensors, f"{operator.name}/{role}", array, self.taken)

    def sizes(self, name: str) -> list[object]:
        """What an integer tensor holds: numbers, and (tensor, axis) for free sizes. [] if that is unclear."""
        operator, stored = self.producers.get(name), self.stored(name)
        if stored is not None:
            return stored.ravel().tolist()
        if operator is not None and operator.type == "SHAPE":
            return self.axes(operator.inputs[0])
        if operator is not None and operator.type == "CONCATENATION":
            parts = [self.sizes(part) for part in operator.inputs]
            return [size for part in parts for size in part] if all(parts) else []
        if operator is not None and operator.type == "GATHER":
            sizes, indices = self.sizes(operator.inputs[0]), self.stored(operator.inputs[1])
            if indices is not None and all(0 <= index < len(sizes) for index in indices.flat):
                return [sizes[index] for index in indices.flat]
        return []

    def axes(self, name: str) -> list[object]:
        return [size or (name, axis) for axis, size in enumerate(self.shapes.get(name) or ())]


def _fused_clamp(graph: _Rewriter, clamp: Operator) -> Operator | None:
    before = graph.source(clamp.inputs[0], *_TAKES_CLAMP)
    return with_clamp(before, CLAMPS[clamp.type]) if before and not before.options.get(ACTIVATION) else None


def _plain_product(graph: _Rewriter, product: Operator) -> Operator | None:
    """BATCH_MATMUL by one stored matrix is FULLY_CONNECTED, which has a bias and channel scales."""
    source, weight = product.inputs[:2]
    if product.options.get("adjX") or graph.reads[weight] > 1 or graph.tensors[weight].dtype != "float32":
        return None
    matrix = graph.stored(weight)
    if matrix is None or matrix.ndim != 2:
        return None
    weight = weight if product.options.get("adjY") else graph.constant(product, "weight", matrix.T)
    return _keeping_dims(Operator(product.name, builtin("FULLY_CONNECTED"), (source, weight, ""), ()))


def _fused_bias(graph: _Rewriter, addition: Operator) -> Operator | None:
    product, bias = graph.source(addition.inputs[0], "FULLY_CONNECTED"), graph.tensors[addition.inputs[1]]
    if not product or product.input(2) or product.options.get(ACTIVATION) or not bias.data:
        return None
    if bias.shape != graph.tensors[product.inputs[1]].shape[:1]:
        return None
    activation = {ACTIVATION: addition.options.get(ACTIVATION, 0)}
    return with_bias(product, bias.name).with_options("FullyConnectedOptions", **activation)


def _unflattened_product(graph: _Rewriter, reshape: Operator) -> Operator | None:
    """A dense layer on more than two axes comes between two reshapes, with sizes found while running."""
    product = graph.source(reshape.inputs[0], "FULLY_CONNECTED")
    flatten = product and graph.producers.get(product.inputs[0])
    if not product or not flatten or flatten.type != "RESHAPE":
        return None
    source, weight = flatten.inputs[0], graph.tensors[product.inputs[1]].shape
    before, after = graph.shapes.get(source), graph.shapes.get(reshape.outputs[0])
    if not before or len(weight) != 2 or before[-1] != weight[1]:
        return None
    # With one free size, the number of elements settles it.
    is_stated = after == (*before[:-1], weight[0]) and before.count(None) < 2
    if not is_stated and graph.sizes(reshape.input(1)) != [*graph.axes(source)[:-1], weight[0]]:
        return None
    return _keeping_dims(product.with_input(0, source))


def _keeping_dims(product: Operator) -> Operator:
    product = product.with_options("FullyConnectedOptions", keepNumDims=True)
    return versions.at_least(product, versions.FULLY_CONNECTED_KEEPING_DIMS)


def _nearest_resize(graph: _Rewriter, reshape: Operator) -> Operator | None:
    """Keras 3 upsamples by tiling along a new axis, for which TFLite Micro has no kernel."""
    tile = graph.source(reshape.inputs[0], "TILE")
    expand = tile and graph.source(tile.inputs[0], *_RESHAPES)
    if not tile or not expand:
        return None
    source, counts = expand.inputs[0], graph.stored(tile.inputs[1])
    before, after = graph.shapes.get(source) or (), graph.shapes.get(reshape.outputs[0])
    if counts is None or len(before) != 4 or None in before[1:] or (counts != 1).sum() != 1:
        return None
    axis = int(counts.argmax())
    if axis not in (2, 3) or graph.shapes[expand.outputs[0]] != (*before[:axis], 1, *before[axis:]):
        return None
    if after != tuple(
        size and size * (counts[axis] if at == axis - 1 else 1) for at, size in enumerate(before)
    ):
        return None
    # Sampling at pixel centres stays clear of the rounding of a ratio such as 1/3.
    options = make_options("ResizeNearestNeighborOptions", halfPixelCenters=True)
    earlier = graph.producers.get(source)
    if earlier and earlier.options == options and graph.axes(earlier.inputs[0])[axis - 1] == before[axis - 1]:
        source = earlier.inputs[0]
    size = graph.constant(reshape, "size", np.array(after[1:3], np.int32))
    code = builtin("RESIZE_NEAREST_NEIGHBOR", versions.RESIZE_AT_CENTRES)
    return Operator(reshape.name, code, (source, size), (), options)


def _stored_shape(graph: _Rewriter, reshape: Operator) -> Operator | None:
    """A -1 in the shape does the work of the ops that compute one free size."""
    shape = graph.shapes.get(reshape.outputs[0])
    if reshape.input(1) not in graph.producers or not shape or shape.count(None) != 1 or 0 in shape:
        return None
    sizes = np.array([size or -1 for size in shape], np.int32)
    return reshape.with_input(1, graph.constant(reshape, "shape", sizes))


_RULES: dict[str, tuple[Callable[[_Rewriter, Operator], Operator | None], ...]] = {
    **{op: (_fused_clamp,) for op, clamp in CLAMPS.items() if clamp in FUSED_CODES},
    "ADD": (_fused_bias,),
    "BATCH_MATMUL": (_plain_product,),
    "RESHAPE": (_unflattened_product, _nearest_resize, _stored_shape),
}
