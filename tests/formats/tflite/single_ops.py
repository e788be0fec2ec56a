"""One model around each op that has an integer kernel, and plain min-max plans to lower them with."""

from pathlib import Path

import numpy as np

from slim.formats.tflite.model import from_bytes
from slim.graph import Grid, Mode, Plan, QuantizedWeight, RunOptions
from tests.builders.tflite_models import SAME, VALID, Builder, options

SHAPE = (1, 4, 4, 8)
POSITIVE_INPUTS = ("LOG", "SQRT", "RSQRT", "DIV")
_POOL = options("Pool2D", padding=VALID, strideH=2, strideW=2, filterHeight=2, filterWidth=2)
_REDUCED = ([[1, 2]], (1, 1, 1, 8), options("Reducer", keepDims=True))
_PADS = [[0, 0], [1, 1], [0, 2], [0, 0]]
_PADDED = (1, 6, 6, 8)

# Each row: the operands after the first, the output's shape and the options. "x" and "other" are inputs.
CASES = {
    **dict.fromkeys(
        ["ABS", "EXP", "LOG", "SQRT", "RSQRT", "HARD_SWISH", "LOGISTIC", "TANH"], ([], SHAPE, None)
    ),
    **dict.fromkeys(["RELU", "RELU6", "RELU_0_TO_1", "RELU_N1_TO_1", "LOG_SOFTMAX"], ([], SHAPE, None)),
    **dict.fromkeys(
        ["ELU", "NEG", "SQUARE", "SIN", "COS", "FLOOR", "CEIL", "ROUND", "SIGN"], ([], SHAPE, None)
    ),
    **dict.fromkeys(["MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"], (["other"], SHAPE, None)),
    **{op: (["other"], SHAPE, options(op.title())) for op in ("ADD", "SUB", "MUL", "DIV")},
    **dict.fromkeys(["LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"], (["other"], SHAPE, None)),
    **dict.fromkeys(["MEAN", "SUM", "REDUCE_MAX", "REDUCE_MIN"], _REDUCED),
    **dict.fromkeys(["AVERAGE_POOL_2D", "MAX_POOL_2D"], ([], (1, 2, 2, 8), _POOL)),
    "GELU": ([], SHAPE, options("Gelu")),
    "LEAKY_RELU": ([], SHAPE, options("LeakyRelu", alpha=0.2)),
    "PRELU": ([np.linspace(-0.5, 0.9, 8).reshape(1, 1, 8)], SHAPE, None),
    "SOFTMAX": ([], SHAPE, options("Softmax", beta=1.0)),
    "L2_NORMALIZATION": ([], SHAPE, options("L2Norm")),
    "ARG_MAX": ([3], (1, 4, 4), options("ArgMax", outputType=2)),
    "ARG_MIN": ([3], (1, 4, 4), options("ArgMin", outputType=2)),
    "RESHAPE": ([[16, 8]], (16, 8), None),
    "SQUEEZE": ([], (4, 4, 8), options("Squeeze", squeezeDims=[0])),
    "EXPAND_DIMS": ([0], (1, *SHAPE), None),
    "TRANSPOSE": ([[0, 3, 1, 2]], (1, 8, 4, 4), None),
    "PAD": ([_PADS], _PADDED, None),
    "PADV2": ([_PADS, 0.5], _PADDED, None),
    "MIRROR_PAD": ([_PADS], _PADDED, options("MirrorPad")),
    "RESIZE_BILINEAR": ([[8, 8]], (1, 8, 8, 8), options("ResizeBilinear", halfPixelCenters=True)),
    "RESIZE_NEAREST_NEIGHBOR": ([[8, 8]], (1, 8, 8, 8), options("ResizeNearestNeighbor")),
    "CONCATENATION": (["other"], (1, 4, 4, 16), options("Concatenation", axis=3)),
    "PACK": (["other"], (2, *SHAPE), options("Pack", valuesCount=2)),
    "UNPACK": ([], (4, 4, 8), options("Unpack", num=1)),
    "SLICE": ([[0, 1, 0, 0], [1, 2, 4, 8]], (1, 2, 4, 8), None),
    "STRIDED_SLICE": ([[0] * 4, SHAPE, [1, 2, 2, 1]], (1, 2, 2, 8), options("StridedSlice")),
    "SPLIT_V": ([[8], 3], SHAPE, options("SplitV", numSplits=1)),
    "GATHER": ([[3, 0]], (1, 2, 4, 8), options("Gather", axis=1)),
    "GATHER_ND": ([[[0, 3], [0, 1]]], (2, 4, 8), None),
    "TILE": ([[1, 2, 1, 1]], (1, 8, 4, 8), None),
    "BROADCAST_TO": ([[2, 4, 4, 8]], (2, 4, 4, 8), None),
    "REVERSE_V2": ([[1]], SHAPE, None),
    "DEPTH_TO_SPACE": ([], (1, 8, 8, 2), options("DepthToSpace", blockSize=2)),
    "SPACE_TO_DEPTH": ([], (1, 2, 2, 32), options("SpaceToDepth", blockSize=2)),
    "SPACE_TO_BATCH_ND": ([[2, 2], [[0, 2], [0, 0]]], (4, 3, 2, 8), None),
    "BATCH_TO_SPACE_ND": ([[1, 1], [[0, 1], [0, 0]]], (1, 3, 4, 8), None),
    "BATCH_MATMUL": (["other"], (1, 4, 4, 4), options("BatchMatMul", adjY=True)),
}
_RESULT_TYPES = {"ARG": "int32", "LESS": "bool", "GREATER": "bool"}


def lstm(builder, x, units, peepholes=False):
    batch, steps, width = builder.shape(x)

    def gates(role, shape, count=4):
        return [builder.random(f"{role}_{gate}", shape, 0.3) for gate in range(count)]

    operands = [x, *gates("weight", (units, width)), *gates("recurrent", (units, units))]
    operands += gates("peephole", [units], 3) if peepholes else [-1] * 3
    states = [builder.tensor(name, (batch, units), isVariable=True) for name in ("hidden", "cell")]
    operands += [*gates("bias", [units]), -1, -1, *states, -1, -1, -1, -1]
    settings = options("UnidirectionalSequenceLSTM", fusedActivationFunction=4)
    return builder.op("UNIDIRECTIONAL_SEQUENCE_LSTM", "y", operands, (batch, steps, units), settings)


def single_op(op):
    builder = Builder()
    x = builder.input("x", SHAPE)
    if op in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        return builder.outputs(builder.conv("y", x, 16, activation=3, depthwise=op != "CONV_2D"))
    if op == "FULLY_CONNECTED":
        return builder.outputs(builder.dense("y", builder.reshape("flat", x, (4, 32)), 24))
    if op == "TRANSPOSE_CONV":
        sizes = builder.constant("sizes", [1, 8, 8, 4], "int32")
        operands = [sizes, builder.random("weight", (4, 3, 3, 8)), x, builder.random("bias", [4])]
        settings = options("TransposeConv", padding=SAME, strideH=2, strideW=2)
        return builder.outputs(builder.op(op, "y", operands, (1, 8, 8, 4), settings, version=3))
    if op == "UNIDIRECTIONAL_SEQUENCE_LSTM":
        return builder.outputs(lstm(builder, builder.reshape("steps", x, (1, 16, 8)), 12))
    if op == "CAST":
        limit = builder.constant("limit", 0, "int32")
        mask = builder.op("LESS", "mask", [builder.input("ids", SHAPE, "int32"), limit], dtype="bool")
        sources = (mask, builder.input("pixels", SHAPE, "uint8"), builder.graph.inputs[1])
        casts = [builder.op(op, f"cast_{at}", [source]) for at, source in enumerate(sources)]
        return builder.outputs(builder.op("PACK", "y", casts, (3, *SHAPE), options("Pack", valuesCount=3)))
    if op == "SPLIT":
        halves = [builder.tensor(name, (1, 4, 4, 4)) for name in ("y", "z")]
        builder.node(op, [builder.constant("axis", 3, "int32"), x], halves, options("Split", numSplits=2))
        return builder.outputs(*halves)
    if op == "SELECT_V2":
        mask = builder.constant("mask", np.arange(128).reshape(SHAPE) % 3 == 0)
        return builder.outputs(builder.op(op, "y", [mask, x, builder.input("other", SHAPE)], SHAPE))
    if op == "EMBEDDING_LOOKUP":
        rows = builder.op(
            op, "y", [builder.constant("ids", [2, 0], "int32"), builder.reshape("table", x, (4, 32))], (2, 32)
        )
        return builder.outputs(rows)
    operands, shape, settings = CASES[op]

    def operand(at, value):
        if isinstance(value, str):
            return builder.input(value, SHAPE)
        return builder.constant(
            f"operand_{at}", value, "int32" if np.asarray(value).dtype.kind == "i" else "float32"
        )

    inputs = [x, *(operand(at, value) for at, value in enumerate(operands))]
    dtype = _RESULT_TYPES.get(op.split("_")[0], "float32")
    version = 2 if op == "BROADCAST_TO" else 3 if op == "RESIZE_BILINEAR" else 1
    return builder.outputs(builder.op(op, "y", inputs, shape, settings, dtype, version))


def opened(source):
    """From a builder or a file's bytes."""
    return from_bytes(source if isinstance(source, bytes) else source.to_bytes(), Path("model.tflite"))


def random_feeds(model, positive=False, seed=0):
    """Each input has a range of its own, so that no two grids agree by accident."""
    rng = np.random.default_rng(seed)
    feeds = {}
    for at, port in enumerate(model.inputs):
        low = 0.5 if positive or port.dtype == "uint8" else -2 - at
        feeds[port.name] = rng.uniform(low, 3 + at, [size or 1 for size in port.dims]).astype(port.dtype)
    return feeds


def nearest_weights(model, per_tensor_ops=()):
    view, weights = model.view(), {}
    for node in view.nodes:
        if node.layer and view.is_constant(node.layer.weight):
            values = view.tensors[node.layer.weight].constant.load()
            axes = tuple(
                at for at, axis in enumerate(node.layer.layout) if axis != "O" or node.op in per_tensor_ops
            )
            scales = np.abs(values).max(axis=axes, keepdims=True) / 127
            weights[node.layer.weight] = QuantizedWeight(np.rint(values / scales).astype(np.int8), scales)
    return weights


def static_plan(model, feeds, wide=(), floating=(), **fields):
    """Every tensor gets the grid of its own range: it is the lowering that has to obey the kernels' rules."""
    view = model.view()
    reals = tuple(name for name, tensor in view.tensors.items() if tensor.is_float and not tensor.is_state)
    values = model.runner(RunOptions(taps=reals)).run(feeds)
    grids, wide_grids = {}, {}
    for name in reals:
        low, high = min(float(values[name].min()), 0), max(float(values[name].max()), 1e-6)
        grids[name] = Grid((high - low) / 255, round(-128 - low * 255 / (high - low)))
        wide_grids[name] = Grid(max(-low, high) / 32767, 0, 16)
    modes = {
        node.name: Mode.STATIC
        for node in view.graph.nodes
        if node.name not in floating and not set(reals).isdisjoint(node.data_inputs + node.outputs)
    }
    weights = nearest_weights(model, model.target(None).per_tensor_ops)
    return Plan(weights, modes, grids, wide_grids, frozenset(wide), **fields)


def sqnr(reference, candidate):
    reference, candidate = np.asarray(reference, float), np.asarray(candidate, float)
    return 10 * np.log10(
        np.square(reference).sum() / (np.square(candidate - reference).sum() + 1e-30) + 1e-30
    )
