"""The op version that each quantized kernel came with, as TFLite's op_version.cc and register.cc state."""

import dataclasses

from slim.formats.tflite.program import Operator


def _versions(by_version: dict[int, str]) -> dict[str, int]:
    return {name: version for version, names in by_version.items() for name in names.split()}


INT8 = _versions(
    {
        1: "DIV ELU EXPAND_DIMS GATHER_ND HARD_SWISH LEAKY_RELU PRELU RELU_0_TO_1 RELU_N1_TO_1 RESHAPE "
        "SELECT_V2 SQUEEZE EMBEDDING_LOOKUP",
        2: "ABS ADD ARG_MAX ARG_MIN AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND CONCATENATION "
        "DEPTH_TO_SPACE EXP GATHER GELU GREATER GREATER_EQUAL L2_NORMALIZATION LESS LESS_EQUAL LOG "
        "LOG_SOFTMAX LOGISTIC MAX_POOL_2D MAXIMUM MEAN MINIMUM MIRROR_PAD MUL PACK PAD PADV2 "
        "REDUCE_MAX REDUCE_MIN RELU RELU6 RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR RSQRT SLICE SOFTMAX "
        "SPACE_TO_BATCH_ND SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARED_DIFFERENCE STRIDED_SLICE SUB SUM TANH "
        "TRANSPOSE TRANSPOSE_CONV UNPACK",
        3: "BROADCAST_TO CONV_2D DEPTHWISE_CONV_2D REVERSE_V2 TILE",
        4: "FULLY_CONNECTED",
    }
)
INT16 = _versions(
    {
        1: "EXPAND_DIMS RESHAPE SQUEEZE",
        2: "LEAKY_RELU STRIDED_SLICE SPLIT_V SUM TRANSPOSE_CONV",
        3: "ABS ADD AVERAGE_POOL_2D BATCH_MATMUL CONCATENATION LOGISTIC MAX_POOL_2D MEAN MIRROR_PAD PACK PAD "
        "PADV2 REDUCE_MAX RELU RELU6 SOFTMAX TANH",
        4: "CONV_2D GATHER MAXIMUM MINIMUM MUL RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR SLICE SPLIT UNPACK",
        5: "DEPTHWISE_CONV_2D SUB TRANSPOSE",
        7: "FULLY_CONNECTED",
    }
)
"""RSQRT is left out: LiteRT interpolates it from a table, which near zero is worse than 8 bits."""
DYNAMIC = {"CONV_2D": (2, 5), "FULLY_CONNECTED": (9, 12), "BATCH_MATMUL": (4, 4)}
"""With one scale for the weight, and with one per channel."""
DEQUANTIZE = {"int8": 2, "int16": 3, "float16": 3}
DEQUANTIZE_PER_CHANNEL = 5
EMBEDDING_LOOKUP_PER_ROW = 4
QUANTIZE = {"int8": 1, "int16": 2}
AMPLIFYING_MUL = 3
"""An int8 product whose scale is at least that of its output."""
TRANSPOSE_CONV_BIAS = 3
TRANSPOSE_CONV_ACTIVATION = 4
FULLY_CONNECTED_KEEPING_DIMS = 5
CAST_OF_INT8 = 3
DILATED_DEPTHWISE = 2
RESIZE_AT_CENTRES = 3


def at_least(operator: Operator, version: int) -> Operator:
    """Versions add up: one that the float op needed, for its rank or options say, is still needed."""
    code = dataclasses.replace(operator.code, version=max(operator.code.version, version))
    return dataclasses.replace(operator, code=code)
