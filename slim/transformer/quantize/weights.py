"""Which constants are weights, and how each is laid out as a [groups, out, fan_in] matrix."""

import dataclasses
import math
from collections import Counter
from dataclasses import dataclass

import numpy as np

from slim.graph import Array, Constant, Kind, Layer, Node, QuantizedWeight, View
from slim.numerics.scales import lattice_scales

_SMALLEST_TABLE = 1024
_TELLING_ROW = 16
_PRODUCTS = (Kind.CONV, Kind.MATMUL)
_WEIGHTED = (*_PRODUCTS, Kind.TRANSPOSED_CONV, Kind.RECURRENT, Kind.GATHER)


@dataclass(frozen=True)
class Weight:
    name: str
    shape: tuple[int, ...]
    dtype: str
    constant: Constant
    readers: tuple[Node, ...]
    uses: tuple[tuple[Node, Layer | None], ...]
    """The readers, seen through a transpose as tied embeddings have, and how each multiplies by it."""
    layer: Layer | None
    """None for a table: a constant with no matrix form, which gets a scale per entry of `axis`."""
    axis: int | None
    node: Node | None
    """The main graph's first node that computes `layer`."""

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * np.dtype(self.dtype).itemsize

    @property
    def is_private(self) -> bool:
        """One plain layer reads it and nothing else does, so it may be rescaled."""
        return self.node is not None and self.readers == (self.node,) and self.node.layer is self.layer

    @property
    def has_integer_form(self) -> bool:
        """Every reader multiplies by it in the same way."""
        layouts = {(layer.layout, layer.groups) if layer and layer.plain else None for _, layer in self.uses}
        return (
            len(layouts) == 1 and None not in layouts and self.readers == tuple(use for use, _ in self.uses)
        )

    @property
    def is_tied(self) -> bool:
        """Its rows are both looked up and multiplied by, as a decoder's embeddings are."""
        return self.layer is not None and all(
            (layer.plain and layer.layout == "OI")
            if layer
            else (use.kind is Kind.GATHER and use.axes == (0,))
            for use, layer in self.uses
        )

    @property
    def products(self) -> tuple[Node, ...]:
        return tuple(use for use, layer in self.uses if layer is not None)

    @property
    def is_incidental(self) -> bool:
        """Not for a product or a lookup: anchors and positional terms, which tolerate little error."""
        return self.layer is None and not any(node.kind in _WEIGHTED for node in self.readers)

    @property
    def taps(self) -> int:
        return math.prod(self.layer.kernel(self.shape)) if self.layer else 1

    def matrix(self) -> Array:
        """In the stored type, and a view of the file where the layout allows."""
        values = self.constant.load()
        if self.layer is not None:
            return self.layer.to_matrix(values)
        if self.axis is None:
            return values.reshape(1, 1, -1)
        return np.moveaxis(values, self.axis, 0).reshape(1, self.shape[self.axis], -1)

    def was_rounded(self) -> bool:
        """Its first rows lie on 8-bit grids already, as after training with simulated quantization."""
        rows = self.matrix()[:1, :4].astype(np.float32)
        return rows.shape[-1] >= _TELLING_ROW and bool(rows.any()) and lattice_scales(rows) is not None

    def stored(self, values: Array, scales: Array, bits: int, block_size: int) -> QuantizedWeight:
        """From matrix form back to the stored layout. `scales` is [groups, out, blocks], or one number."""
        if self.layer is not None:
            values = self.layer.from_matrix(values, self.shape)
        elif self.axis is None:
            values = values.reshape(self.shape)
        else:
            rest = [size for axis, size in enumerate(self.shape) if axis != self.axis]
            values = np.ascontiguousarray(np.moveaxis(values.reshape(-1, *rest), 0, self.axis))
        if block_size:
            block_axis = self.layer.layout.index("I") if self.layer else 1
            return QuantizedWeight(
                values, scales[0] if block_axis else scales[0].T, bits, block_axis, block_size
            )
        if scales.size == 1:
            return QuantizedWeight(values, scales.reshape([1] * values.ndim), bits)
        if self.layer is not None:
            return QuantizedWeight(values, self.layer.per_output(scales, self.shape), bits)
        shape = [size if axis == self.axis else 1 for axis, size in enumerate(self.shape)]
        return QuantizedWeight(values, scales.reshape(shape), bits)


def find_weights(view: View) -> dict[str, Weight]:
    """The float constants worth storing smaller, by name."""
    main = {node.name for node in view.graph.nodes}
    buffers = Counter(tensor.constant.storage for tensor in view.tensors.values() if tensor.constant)
    weights = {}
    for name, tensor in view.tensors.items():
        if (
            tensor.constant is None
            or tensor.dtype not in ("float32", "float16", "float64")
            or not tensor.size
        ):
            continue
        readers = tuple(node for node in view.readers(name) if name in node.inputs)
        if not readers or any(node.kind is Kind.OPAQUE for node in readers):
            continue
        shape = tuple(size or 0 for size in tensor.shape or ())
        uses = tuple(use for node in readers for use in _uses(name, node, view))
        layers = [(node, layer) for node, layer in uses if layer is not None]
        node, layer = next((use for use in layers if _has_matrix(*use, shape)), (None, None))
        if layers or (len(shape) > 1 and tensor.size >= _SMALLEST_TABLE):
            # Tensors that share a buffer are rounded without regard to any layer, so that they stay equal.
            is_shared = tensor.constant.storage is not None and buffers[tensor.constant.storage] > 1
            node = node if node and node.name in main and not is_shared else None
            axis = _table_axis(shape, readers)
            weights[name] = Weight(
                name, shape, tensor.dtype, tensor.constant, readers, uses, layer, axis, node
            )
    return weights


def _uses(name: str, reader: Node, view: View) -> list[tuple[Node, Layer | None]]:
    if reader.kind is not Kind.TRANSPOSE or reader.axes != (1, 0) or reader.outputs[0] in view.graph.outputs:
        return [(reader, _layer_with_weight(name, reader))]
    result = reader.outputs[0]
    layers = [(node, _layer_with_weight(result, node)) for node in view.readers(result)]
    return [
        (node, dataclasses.replace(layer, weight=name, layout=layer.layout[::-1]))
        if layer
        else (reader, None)
        for node, layer in layers
    ]


def _layer_with_weight(name: str, node: Node) -> Layer | None:
    return node.layer if node.layer and node.layer.weight == name and node.inputs.count(name) == 1 else None


def _has_matrix(node: Node, layer: Layer, shape: tuple[int, ...]) -> bool:
    layout = layer.layout
    return node.kind in _PRODUCTS and len(layout) == len(shape) and "B" not in layout and "O" in layout


def _table_axis(shape: tuple[int, ...], readers: tuple[Node, ...]) -> int | None:
    """The axis along which scales vary; None for one scale."""
    reader = readers[0]
    if reader.layer is not None and len(reader.layer.layout) == len(shape):
        layout = reader.layer.layout
        return layout.index("O") if "O" in layout and "B" not in layout else None
    if reader.kind is Kind.GATHER and reader.axes:
        return reader.axes[0]
    # Each scale costs four bytes, so it has to serve a good many values.
    return next((axis for axis, size in enumerate(shape) if 1 < size <= math.prod(shape) // 16), None)
