"""What is known of each builtin op. One without a row, like every custom op, is opaque."""

import math
from typing import Any

from slim.graph import Kind, OpFacts, ScaleRule

FIRST = (0,)
RELU = (0.0, math.inf)
CLAMPS = {"RELU": RELU, "RELU_N1_TO_1": (-1.0, 1.0), "RELU6": (0.0, 6.0), "RELU_0_TO_1": (0.0, 1.0)}
FUSED_CLAMPS = {1: RELU, 2: CLAMPS["RELU_N1_TO_1"], 3: CLAMPS["RELU6"]}
"""By the schema's ActivationFunctionType."""
SAME_PADDING = 0
ACTIVATION = "fusedActivationFunction"

LAYER_OPERANDS = {
    "CONV_2D": (0, 1, 2),
    "DEPTHWISE_CONV_2D": (0, 1, 2),
    "CONV_3D": (0, 1, 2),
    "FULLY_CONNECTED": (0, 1, 2),
    "TRANSPOSE_CONV": (2, 1, 3),
    "CONV_3D_TRANSPOSE": (2, 1, 3),
    "BATCH_MATMUL": (0, 1, 2),
}
"""The positions of input, weight and bias."""


def _rows(
    names: str, kind: Kind, data_inputs: tuple[int, ...] | None = None, **facts: Any
) -> dict[str, OpFacts]:
    return dict.fromkeys(names.split(), OpFacts(kind, data_inputs, **facts))


def _moves(
    names: str, kind: Kind, data_inputs: tuple[int, ...] | None = FIRST, **facts: Any
) -> dict[str, OpFacts]:
    """Ops that move, pick or average values, and so keep their grid."""
    return _rows(names, kind, data_inputs, scale_rule=ScaleRule.SAME, **facts)


OPS: dict[str, OpFacts] = {
    **_rows("CONV_2D DEPTHWISE_CONV_2D CONV_3D", Kind.CONV),
    **_rows("TRANSPOSE_CONV CONV_3D_TRANSPOSE", Kind.TRANSPOSED_CONV, (1, 2, 3)),
    **_rows("FULLY_CONNECTED BATCH_MATMUL", Kind.MATMUL),
    **_rows("UNIDIRECTIONAL_SEQUENCE_LSTM", Kind.RECURRENT, FIRST),
    **_rows("LSTM BIDIRECTIONAL_SEQUENCE_LSTM SVDF", Kind.RECURRENT),
    **_rows("RNN UNIDIRECTIONAL_SEQUENCE_RNN BIDIRECTIONAL_SEQUENCE_RNN", Kind.RECURRENT),
    **_moves("GATHER EMBEDDING_LOOKUP", Kind.GATHER, passes_scale=True),
    **_rows("ADD", Kind.ADD, in_place=True),
    **_rows("SUB", Kind.SUB, in_place=True),
    **_rows("MUL", Kind.MUL, in_place=True),
    **_rows("DIV", Kind.DIV, in_place=True),
    **_rows("L2_NORMALIZATION LOCAL_RESPONSE_NORMALIZATION", Kind.NORM),
    **_rows("RELU", Kind.CLAMP, passes_scale=True),
    # TFLite Micro's int8 RELU6 does not rescale.
    **_moves("RELU6", Kind.CLAMP),
    **_rows("RELU_N1_TO_1 RELU_0_TO_1", Kind.CLAMP),
    **_rows("LEAKY_RELU ABS NEG", Kind.ELEMENTWISE, passes_scale=True),
    **_rows("HARD_SWISH", Kind.ELEMENTWISE, varies_within=(-3, math.inf)),
    **_rows("GELU", Kind.ELEMENTWISE, varies_within=(-4, math.inf)),
    **_rows("LOGISTIC", Kind.ELEMENTWISE, varies_within=(-8, 8)),
    **_rows("TANH", Kind.ELEMENTWISE, varies_within=(-4, 4)),
    **_rows("ELU EXP LOG SQRT RSQRT SQUARE SIN COS FLOOR CEIL ROUND SIGN PRELU POW ATAN2", Kind.ELEMENTWISE),
    **_rows(
        "SQUARED_DIFFERENCE FLOOR_DIV FLOOR_MOD ADD_N FAKE_QUANT REAL IMAG COMPLEX_ABS", Kind.ELEMENTWISE
    ),
    **_rows("EQUAL NOT_EQUAL LESS LESS_EQUAL GREATER GREATER_EQUAL BUCKETIZE", Kind.ELEMENTWISE),
    **_rows("LOGICAL_AND LOGICAL_OR LOGICAL_NOT BITWISE_XOR RIGHT_SHIFT", Kind.ELEMENTWISE),
    **_moves("MAXIMUM MINIMUM", Kind.ELEMENTWISE, None),
    **_moves("SELECT SELECT_V2", Kind.ELEMENTWISE, (1, 2)),
    **_rows("SOFTMAX", Kind.SOFTMAX, in_place=True),
    **_rows("LOG_SOFTMAX", Kind.SOFTMAX),
    **_moves("AVERAGE_POOL_2D MAX_POOL_2D L2_POOL_2D", Kind.POOL, passes_scale=True),
    **_rows("MEAN SUM", Kind.REDUCE, FIRST, passes_scale=True),
    **_moves("REDUCE_MAX REDUCE_MIN", Kind.REDUCE, passes_scale=True),
    **_rows("REDUCE_PROD REDUCE_ANY REDUCE_ALL ARG_MAX ARG_MIN", Kind.REDUCE, FIRST),
    **_moves("RESHAPE SQUEEZE EXPAND_DIMS", Kind.RESHAPE, aliases_input=True, passes_scale=True),
    **_moves("TRANSPOSE", Kind.TRANSPOSE, passes_scale=True),
    **_moves("PAD MIRROR_PAD", Kind.PAD, passes_scale=True),
    **_moves("PADV2", Kind.PAD, (0, 2)),
    **_moves("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", Kind.RESIZE, passes_scale=True),
    **_moves("CONCATENATION", Kind.CONCAT, None, passes_scale=True),
    **_moves("SLICE STRIDED_SLICE SPLIT_V UNPACK", Kind.SLICE, passes_scale=True),
    **_moves("SPLIT", Kind.SLICE, (1,), passes_scale=True),
    **_rows("SHAPE RANK", Kind.SHAPE),
    **_rows("CAST", Kind.CAST),
    **_rows("QUANTIZE", Kind.QUANTIZE),
    **_rows("DEQUANTIZE DENSIFY", Kind.DEQUANTIZE),
    **_rows("IF WHILE CALL CALL_ONCE STABLEHLO_COMPOSITE STABLEHLO_WHILE STABLEHLO_CASE", Kind.CONTROL),
    **_rows("VAR_HANDLE READ_VARIABLE ASSIGN_VARIABLE", Kind.STATEFUL),
    **_rows("HASHTABLE HASHTABLE_FIND HASHTABLE_IMPORT HASHTABLE_SIZE", Kind.STATEFUL),
    **_rows("RANDOM_UNIFORM RANDOM_STANDARD_NORMAL MULTINOMIAL", Kind.STATEFUL, ()),
    **_moves("PACK", Kind.OTHER, None),
    **_moves("FILL", Kind.OTHER, (1,)),
    **_moves("DYNAMIC_UPDATE_SLICE", Kind.OTHER, (0, 1), in_place=True),
    **_moves("DEPTH_TO_SPACE SPACE_TO_DEPTH BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND", Kind.OTHER),
    **_moves("TILE BROADCAST_TO GATHER_ND REVERSE_V2 REVERSE_SEQUENCE TOPK_V2 ZEROS_LIKE", Kind.OTHER),
    **_rows("CUMSUM RFFT2D SEGMENT_SUM UNIQUE WHERE MATRIX_DIAG BITCAST DILATE", Kind.OTHER, FIRST),
    **_rows("UNSORTED_SEGMENT_SUM UNSORTED_SEGMENT_PROD", Kind.OTHER, FIRST),
    **_rows("UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN", Kind.OTHER, FIRST),
    **_rows("NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 MATRIX_SET_DIAG", Kind.OTHER, (0, 1)),
    **_rows("SCATTER_ND", Kind.OTHER, (1,)),
    **_rows("SPARSE_TO_DENSE", Kind.OTHER, (2,)),
    **_rows("RANGE ONE_HOT BROADCAST_ARGS", Kind.OTHER, ()),
}
