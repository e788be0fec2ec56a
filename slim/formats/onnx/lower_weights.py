"""Weights stored in few bits, and the nodes that widen them for each kind of reader."""

import functools
from typing import Any

import numpy as np

from slim.formats.onnx.draft import Draft
from slim.formats.onnx.lower_products import emit, mapped_input, product_output
from slim.formats.onnx.ops import MICROSOFT
from slim.formats.onnx.proto import pb
from slim.graph import Array, Kind, Mode, Node, Plan, QuantizedWeight, View

_FLOAT_TYPES = {
    "float32": pb.TensorProto.FLOAT,
    "float16": pb.TensorProto.FLOAT16,
    "float64": pb.TensorProto.DOUBLE,
}
_INT8_COMPUTE = 4  # MatMulNBits' accuracy level at which it rounds each block of its input to int8


class StoredWeights:
    """Stores each weight once, however many readers it has and whichever form they need."""

    def __init__(self, draft: Draft, view: View, plan: Plan) -> None:
        self._draft, self._view, self._plan = draft, view, plan
        self.integers = functools.cache(self._integers)
        self.channel_scales = functools.cache(self._channel_scales)
        self.dequantized = functools.cache(self._dequantized)
        self._scales = functools.cache(self._broadcast_scales)
        self._widened = functools.cache(self._widen)
        self._replaced: list[str] = []

    def serve_float_readers(self) -> None:
        for name in (*self._plan.weights, *sorted(self._plan.halves)):
            weight = self._plan.weights.get(name)
            for node in self._view.readers(name):
                if name not in node.inputs or node.name in self._plan.modes:
                    continue
                if self._only_feeds_integer_products(node):
                    self._replaced.append(node.name)
                elif weight is not None and weight.bits == 4:
                    self._read_blocks(node, name, weight)
                elif node.kind is Kind.GATHER and (weight is None or _varies_only_along(weight, node.axes)):
                    self._gather_then_widen(node, name)
                else:
                    proto, widen = (
                        self._draft.node(node.name),
                        self.dequantized if self._is_simulated(node, name) else self._widened,
                    )
                    proto.input[:] = [widen(name) if operand == name else operand for operand in proto.input]
        self._draft.remove_nodes(self._replaced)

    def _only_feeds_integer_products(self, node: Node) -> bool:
        if node.kind is not Kind.TRANSPOSE:
            return False
        result, modes = node.outputs[0], self._plan.modes
        readers = self._view.readers(result)
        is_weight = [modes.get(each.name) is Mode.DYNAMIC and each.inputs[1] == result for each in readers]
        return bool(is_weight) and all(is_weight) and result not in self._view.graph.outputs

    def _integers(self, name: str) -> str:
        weight = self._plan.weights.get(name)
        if weight is None:
            return self._store(name, "half", self._draft.constant(name).astype(np.float16))
        if weight.bits == 8:
            return self._store(name, "int8", weight.values)
        # Rows of uint8, each holding two values offset by 8, the first in the low half.
        rows = (np.moveaxis(weight.values, weight.block_axis or 0, -1) + 8).astype(np.uint8)
        return self._store(name, "int4", np.ascontiguousarray(rows[:, 0::2] | rows[:, 1::2] << 4))

    def _store(self, name: str, suffix: str, values: Array) -> str:
        return self._draft.add_constant(f"{name}.{suffix}", values)

    def _channel_scales(self, name: str) -> str:
        return self._draft.add_constant("s", self._plan.weights[name].scales.squeeze())

    def _broadcast_scales(self, name: str) -> str:
        weight = self._plan.weights[name]
        if weight.block_axis is None:
            return self._draft.add_constant("s", weight.scales)
        scales = np.ascontiguousarray(np.moveaxis(weight.scales, weight.block_axis, -1))
        halves = scales.astype(np.float16)
        stored = self._draft.add_constant("s", halves if np.array_equal(halves, scales) else scales)
        return emit(self._draft, "Cast", stored, to=_FLOAT_TYPES[self._view.tensors[name].dtype])

    def _dequantized(self, name: str) -> str:
        """The form that a runtime fuses with its layer. Left unfused, it would be redone on every run."""
        scales = self._plan.weights[name].scales
        zero_points = self._draft.add_constant("z", np.zeros(scales.squeeze().shape, np.int8))
        operands = self.integers(name), self.channel_scales(name), zero_points
        return emit(self._draft, "DequantizeLinear", *operands, axis=int(np.argmax(scales.shape)))

    def _is_simulated(self, node: Node, name: str) -> bool:
        """A layer of a model trained with quantization, whose input is on a grid already."""
        source = self._view.producers.get(node.layer.input) if node.layer else None
        is_float32 = self._view.tensors[name].dtype == "float32"
        weight = self._plan.weights.get(name)
        is_fusable = (
            weight is not None and weight.input_scales is None and is_float32 and self._draft.opset >= 13
        )
        return source is not None and source.kind is Kind.DEQUANTIZE and is_fusable

    def _widen(self, name: str) -> str:
        """Cast and Mul on constants, which a runtime computes once, when it loads the model."""
        scales = self._scales(name) if name in self._plan.weights else None
        return self._to_float(name, self.integers(name), scales, self._draft.unique("w"), self._draft.graph)

    def _to_float(self, name: str, stored: str, scales: str | None, result: str, graph: pb.GraphProto) -> str:
        draft, wanted = self._draft, _FLOAT_TYPES[self._view.tensors[name].dtype]
        if scales is not None:
            factors = [emit(draft, "Cast", stored, to=pb.TensorProto.FLOAT, graph=graph), scales]
            if (columns := self._plan.weights[name].input_scales) is not None:
                factors = [emit(draft, "Mul", *factors, graph=graph), draft.add_constant("s", columns)]
            stored = result if wanted == pb.TensorProto.FLOAT else draft.unique("t")
            draft.add_node("Mul", factors, [stored], graph=graph)
        if stored != result:
            draft.add_node("Cast", [stored], [result], to=wanted, graph=graph)
        return result

    def _gather_then_widen(self, node: Node, name: str) -> None:
        """Only the rows that are looked up become float, so the table stays small in memory too."""
        draft, graph, proto = self._draft, self._draft.graph_of_node(node.name), self._draft.node(node.name)
        proto.input[0], proto.output[0] = self.integers(name), draft.unique("t")
        scales = None
        if name in self._plan.weights and node.axes:
            scales = emit(draft, "Gather", self._scales(name), proto.input[1], axis=node.axes[0], graph=graph)
        self._to_float(name, proto.output[0], scales, node.outputs[0], graph)

    def _read_blocks(self, node: Node, name: str, weight: QuantizedWeight) -> None:
        """With ONNX Runtime's own ops: the standard has none that lets a lookup and a product share int4."""
        draft, stored = self._draft, [self.integers(name), self._scales(name)]
        options: dict[str, Any] = {"domain": MICROSOFT, "bits": 4, "block_size": weight.block_size}
        options["graph"] = draft.graph_of_node(node.name)
        self._replaced.append(node.name)
        if node.kind is Kind.GATHER:
            draft.add_node(
                "GatherBlockQuantized", [stored[0], node.inputs[1], stored[1]], node.outputs, **options
            )
            return
        products = self._view.readers(node.outputs[0]) if node.kind is Kind.TRANSPOSE else [node]
        outputs, inputs = np.moveaxis(weight.values, weight.block_axis or 0, -1).shape
        blocked = draft.add_constant("n", np.array([outputs, -1, weight.block_size // 2]))
        stored[0] = emit(draft, "Reshape", stored[0], blocked)
        for product in products:
            self._replaced.append(product.name)
            graph = draft.graph_of_node(product.name)
            result = product_output(draft, self._plan, product, draft.node(product.name).input[2:], graph)
            options |= {"K": inputs, "N": outputs, "accuracy_level": _INT8_COMPUTE, "graph": graph}
            draft.add_node(
                "MatMulNBits", [mapped_input(draft, self._plan, product), *stored], [result], **options
            )


def _varies_only_along(weight: QuantizedWeight, axes: tuple[int, ...] | None) -> bool:
    return (
        axes is not None
        and weight.scales.shape[axes[0]] == weight.scales.size == weight.values.shape[axes[0]]
    )
