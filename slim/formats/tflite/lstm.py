"""The fused LSTM on integers: int8 weights, input and output, and a 16-bit cell state."""

import dataclasses
import math

import numpy as np

from slim.errors import InputError
from slim.formats.tflite import values
from slim.formats.tflite.draft import Draft, quantization_for
from slim.formats.tflite.ops import ACTIVATION
from slim.formats.tflite.program import Operator, Subgraph
from slim.graph import Array, Grid

OP = "UNIDIRECTIONAL_SEQUENCE_LSTM"
# Operand positions, each for the input, forget, cell and output gates.
_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES = range(1, 5), range(5, 9), range(12, 16)
_OUTPUT_STATE, _CELL_STATE = 18, 19
_PLAIN_OPERANDS = {0, *_INPUT_WEIGHTS, *_RECURRENT_WEIGHTS, *_BIASES, _OUTPUT_STATE, _CELL_STATE}
_TANH = 4
_LARGEST_CELL_EXPONENT = 6
"""The kernels' tanh takes inputs with at most this many integer bits."""
_LARGEST_BIAS = 2**30


def integer_lstm(draft: Draft, graph: Subgraph, operator: Operator, source: str, result: str) -> Operator:
    """`graph` holds the float operands; `source` and `result` are int8 tensors of `draft`."""
    present = {at for at, name in enumerate(operator.inputs) if name}
    stored = [graph.tensors[operator.inputs[at]] for at in sorted(present - {0, _OUTPUT_STATE, _CELL_STATE})]
    is_plain = present == _PLAIN_OPERANDS and operator.options.get(ACTIVATION) == _TANH
    if not is_plain or not all(tensor.data and tensor.dtype == "float32" for tensor in stored):
        raise InputError(
            f"TFLite Micro has no int8 form of LSTM {operator.name!r}: it takes stored weights, tanh and "
            "four gates, without peepholes, projection or layer norm; use --target mobile"
        )
    inputs = [source, *operator.inputs[1:]]

    def load(at: int) -> Array:
        return values.load(graph.tensors[operator.inputs[at]])

    def store(at: int, grid: Grid) -> None:
        inputs[at] = draft.constant(inputs[at], grid.quantize(load(at)), quantization_for(grid))

    step = draft.grid(source).scale
    for weight, recurrent, bias in zip(_INPUT_WEIGHTS, _RECURRENT_WEIGHTS, _BIASES, strict=True):
        scale = max(_weight_scale(load(weight)), float(np.abs(load(bias)).max()) / step / _LARGEST_BIAS)
        store(weight, Grid(scale, 0))
        store(recurrent, Grid(_weight_scale(load(recurrent)), 0))
        store(bias, Grid(scale * step, 0, 32))

    # A step adds less than 1 to the cell, so its bound needs no calibration.
    steps = graph.tensors[operator.inputs[0]].shape[0 if operator.options.get("timeMajor") else 1]
    bound = operator.options.get("cellClip") or (steps if steps > 1 else math.inf)
    exponent = int(np.clip(np.ceil(np.log2(bound)), 0, _LARGEST_CELL_EXPONENT))
    hidden, cell = draft.tensors[result].quantization, quantization_for(Grid(2.0 ** (exponent - 15), 0, 16))
    inputs[_OUTPUT_STATE] = draft.like(inputs[_OUTPUT_STATE], "int8", dtype="int8", quantization=hidden)
    inputs[_CELL_STATE] = draft.like(inputs[_CELL_STATE], "int16", dtype="int16", quantization=cell)
    # These only carry scales: four for layer norms, and the last for the hidden state.
    carrier = draft.like(result, "hidden", shape=(0,), signature=())
    return dataclasses.replace(
        operator, inputs=tuple(inputs), outputs=(result,), intermediates=(carrier,) * 5
    )


def _weight_scale(weight: Array) -> float:
    return float(np.abs(weight).max()) / 127 or 1e-6
