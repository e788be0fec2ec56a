"""Rewrites that keep a model's outputs, for the roundabout ways in which converters spell common layers."""

import dataclasses
from collections.abc import Callable, Mapping

import numpy as np

from slim.formats.tflite import values, versions
from slim.formats.tflite.draft import Draft
from slim.formats.tflite.edit import FUSED_CODES, count_reads, with_bias, with_clamp
from slim.formats.tflite.ops import ACTIVATION, CLAMPS, SAME_PADDING
from slim.formats.tflite.program import Operator, Program, Subgraph, builtin
from slim.formats.tflite.schema import make_options
from slim.graph import Array, Shape

_TAKES_CLAMP = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "SUB", "MUL")
_RESHAPES = ("RESHAPE", "EXPAND_DIMS", "SQUEEZE")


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


class _Rewriter(Draft):
    """A rule looks back from an op, and returns one op that computes the same output from further up."""

    def __init__(self, graph: Subgraph, shapes: Mapping[str, Shape | None], taken: set[str]) -> None:
        super().__init__(graph, taken)
        self.graph, self.shapes, self.reads = graph, shapes, count_reads(graph)
        self.producers: dict[str, Operator] = {}
        self.row_lengths = {
            op.inputs[0]: (shapes[op.inputs[1]] or (None,))[-1]
            for op in graph.operators
            if op.type == "FULLY_CONNECTED"
        }

    def rewritten(self) -> Subgraph:
        for operator in self.graph.operators:
            for rule in _RULES.get(operator.type, ()):
                if replacement := rule(self, operator):
                    operator = dataclasses.replace(replacement, outputs=operator.outputs)
                    break
            self.producers |= dict.fromkeys(operator.outputs, operator)
            self.operators.append(operator)
        return dataclasses.replace(self.graph, tensors=self.tensors, operators=self._live())

    def _live(self) -> tuple[Operator, ...]:
        """Without the ops whose readers have all been rewritten away."""
        needed, live = set(self.graph.outputs), []
        for operator in reversed(self.operators):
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
    weight = weight if product.options.get("adjY") else graph.constant(f"{product.name}/weight", matrix.T)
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
    size = graph.constant(f"{reshape.name}/size", np.array(after[1:3], np.int32))
    code = builtin("RESIZE_NEAREST_NEIGHBOR", versions.RESIZE_AT_CENTRES)
    return Operator(reshape.name, code, (source, size), (), options)


def _dilated_convolution(graph: _Rewriter, merge: Operator) -> Operator | None:
    """TensorFlow dilates by moving pixels into the batch and back. In 1-D, reshapes lie in between."""
    block, crops = map(graph.stored, merge.inputs[1:])
    if block is None or crops is None or len(block) > 2:
        return None
    is_line, chain = len(block) == 1, [merge]
    reshapes = [_RESHAPES] * is_line
    for types in (*reshapes, ("CONV_2D", "DEPTHWISE_CONV_2D"), *reshapes, ("SPACE_TO_BATCH_ND",)):
        if (before := graph.source(chain[-1].inputs[0], *types)) is None:
            return None
        chain.append(before)
    conv, spread = chain[1 + is_line], chain[-1]
    (spread_block, pads), option = map(graph.stored, spread.inputs[1:]), conv.options.get
    steps = {option(name) for name in ("strideH", "strideW", "dilationHFactor", "dilationWFactor")}
    is_plain = steps == {1} and option("padding") != SAME_PADDING
    if not is_plain or pads is None or spread_block is None or not np.array_equal(block, spread_block):
        return None
    if is_line and not all(_only_adds_height(graph, reshape) for reshape in (chain[1], chain[3])):
        return None
    spans = (np.array(graph.tensors[conv.inputs[1]].shape[1 + is_line : 3]) - 1) * block
    is_same = np.array_equal(pads - crops, np.column_stack([spans // 2, spans - spans // 2]))
    if not is_same and (pads != crops).any():
        return None
    height, width = [1, *block.tolist()][-2:]
    padding = SAME_PADDING if is_same else option("padding")
    conv = conv.with_options(
        conv.options.table, padding=padding, dilationHFactor=height, dilationWFactor=width
    )
    conv = versions.at_least(conv, versions.DILATED_DEPTHWISE if conv.type != "CONV_2D" else 1)
    if not is_line:
        return conv.with_input(0, spread.inputs[0])
    source, result = (_with_height(graph, name) for name in (spread.inputs[0], merge.outputs[0]))
    axis = graph.constant(f"{source}/axis", np.array(1, np.int32))
    graph.add(builtin("EXPAND_DIMS"), [spread.inputs[0], axis], source)
    graph.add(conv.code, [source, *conv.inputs[1:]], result, conv.options)
    return Operator(
        merge.name, builtin("SQUEEZE"), (result,), (), make_options("SqueezeOptions", squeezeDims=(1,))
    )


def _only_adds_height(graph: _Rewriter, reshape: Operator) -> bool:
    """Between [batch, width, channels] and [batch, 1, width, channels], in either direction."""
    line, plane = sorted(
        (graph.shapes.get(name) or () for name in (reshape.inputs[0], *reshape.outputs)), key=len
    )
    return len(line) == 3 and None not in line[1:] and plane == (line[0], 1, *line[1:])


def _with_height(graph: _Rewriter, line: str) -> str:
    tensor = graph.tensors[line]
    shape, signature = (sizes and (sizes[0], 1, *sizes[1:]) for sizes in (tensor.shape, tensor.signature))
    return graph.like(line, "plane", shape=shape, signature=signature)


def _stored_shape(graph: _Rewriter, reshape: Operator) -> Operator | None:
    """A -1 in the shape does the work of the ops that compute one free size."""
    result = reshape.outputs[0]
    shape = graph.shapes.get(result)
    if shape == (None, None) and graph.reads[result] == 1 and result in graph.row_lengths:
        shape = (None, graph.row_lengths[result])
    if reshape.input(1) not in graph.producers or not shape or shape.count(None) != 1 or 0 in shape:
        return None
    sizes = np.array([size or -1 for size in shape], np.int32)
    return reshape.with_input(1, graph.constant(f"{reshape.name}/shape", sizes))


_RULES: dict[str, tuple[Callable[[_Rewriter, Operator], Operator | None], ...]] = {
    **{op: (_fused_clamp,) for op, clamp in CLAMPS.items() if clamp in FUSED_CODES},
    "ADD": (_fused_bias,),
    "BATCH_TO_SPACE_ND": (_dilated_convolution,),
    "BATCH_MATMUL": (_plain_product,),
    "RESHAPE": (_unflattened_product, _nearest_resize, _stored_shape),
}
