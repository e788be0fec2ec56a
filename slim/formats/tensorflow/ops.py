"""What algorithms may assume of TensorFlow's ops."""

import math
from dataclasses import replace

from slim.graph import Kind, OpFacts, ScaleRule

_FIRST = (0,)
_MOVES = OpFacts(Kind.OTHER, _FIRST, ScaleRule.SAME, passes_scale=True)
_HANDS_ON = replace(_MOVES, kind=Kind.IDENTITY, aliases_input=True)
_ELEMENTWISE = OpFacts(Kind.ELEMENTWISE, in_place=True)

_ROWS = {
    "Conv2D Conv3D DepthwiseConv2dNative": OpFacts(Kind.CONV),
    "QuantizedConv2D QuantizedDepthwiseConv2D _FusedConv2D _FusedDepthwiseConv2dNative": OpFacts(Kind.CONV),
    "Conv2DBackpropInput Conv3DBackpropInputV2": OpFacts(Kind.TRANSPOSED_CONV, (1, 2)),
    "MatMul BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum QuantizedMatMul _FusedMatMul": OpFacts(
        Kind.MATMUL
    ),
    "BlockLSTM BlockLSTMV2 LSTMBlockCell GRUBlockCell": OpFacts(Kind.RECURRENT),
    "Gather GatherV2": OpFacts(Kind.GATHER, _FIRST, ScaleRule.SAME),
    "Add AddV2 BiasAdd BiasAddV1": OpFacts(Kind.ADD, in_place=True),
    "Sub": OpFacts(Kind.SUB, in_place=True),
    "Mul": OpFacts(Kind.MUL, in_place=True),
    "RealDiv Div": OpFacts(Kind.DIV, in_place=True),
    "FusedBatchNorm FusedBatchNormV2 FusedBatchNormV3": OpFacts(Kind.BATCH_NORM, in_place=True),
    "LRN": OpFacts(Kind.NORM),
    "Relu": OpFacts(Kind.CLAMP, in_place=True, passes_scale=True),
    "Relu6": OpFacts(Kind.CLAMP, in_place=True),
    "LeakyRelu Abs Neg": replace(_ELEMENTWISE, passes_scale=True),
    "Sigmoid Tanh Elu Selu Softplus Softsign Exp Expm1 Log Log1p Sqrt Rsqrt Square Reciprocal Erf Erfc"
    " Sin Cos Floor Ceil Round Rint Sign": _ELEMENTWISE,
    "Pow Maximum Minimum SquaredDifference ClipByValue AddN": _ELEMENTWISE,
    "FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FakeQuantWithMinMaxVarsPerChannel": OpFacts(
        Kind.ELEMENTWISE, _FIRST
    ),
    "Softmax LogSoftmax": OpFacts(Kind.SOFTMAX, in_place=True),
    "MaxPool MaxPool3D AvgPool AvgPool3D": replace(_MOVES, kind=Kind.POOL),
    "Mean Sum Max Min": OpFacts(Kind.REDUCE, _FIRST, passes_scale=True),
    "Prod All Any ArgMax ArgMin": OpFacts(Kind.REDUCE, _FIRST),
    "Identity StopGradient PreventGradient Snapshot PlaceholderWithDefault": _HANDS_ON,
    "CheckNumerics CheckNumericsV2": _HANDS_ON,
    "Reshape Squeeze ExpandDims": OpFacts(Kind.RESHAPE, _FIRST, ScaleRule.SAME, aliases_input=True),
    "Transpose": replace(_MOVES, kind=Kind.TRANSPOSE),
    "Pad MirrorPad": replace(_MOVES, kind=Kind.PAD),
    "PadV2": OpFacts(Kind.PAD, _FIRST),
    "ResizeBilinear ResizeNearestNeighbor ResizeBicubic ResizeArea": replace(_MOVES, kind=Kind.RESIZE),
    "ConcatV2 Concat": OpFacts(Kind.CONCAT, None, ScaleRule.SAME),
    "Slice StridedSlice SplitV Unpack": OpFacts(Kind.SLICE, _FIRST, ScaleRule.SAME),
    "Split": OpFacts(Kind.SLICE, (1,), ScaleRule.SAME),
    "Shape ShapeN Size Rank": OpFacts(Kind.SHAPE, ()),
    "Cast": OpFacts(Kind.CAST),
    "QuantizeV2 Requantize QuantizeDownAndShrinkRange": OpFacts(Kind.QUANTIZE, _FIRST),
    "Dequantize": OpFacts(Kind.DEQUANTIZE, _FIRST),
    "EnsureShape IdentityN": OpFacts(Kind.OTHER, aliases_input=True),
    "Switch Merge Enter Exit NextIteration RefSwitch RefMerge RefEnter RefExit RefNextIteration": OpFacts(
        Kind.CONTROL, _FIRST, aliases_input=True
    ),
    # A constant is a node only where it waits for another, which ties it to one branch or loop.
    "LoopCond ControlTrigger NoOp Const": OpFacts(Kind.CONTROL),
    "ReadVariableOp": OpFacts(Kind.STATEFUL, aliases_input=True),
}

FACTS = {op: facts for ops, facts in _ROWS.items() for op in ops.split()}
CLAMPS = {"Relu": (0.0, math.inf), "Relu6": (0.0, 6.0)}
