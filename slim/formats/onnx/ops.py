"""What algorithms may assume of each ONNX op."""

import math
from dataclasses import replace

from slim.graph import OPAQUE, Kind, OpFacts, ScaleRule

MICROSOFT = "com.microsoft"
RANDOM_OPS = (
    "RandomNormal",
    "RandomUniform",
    "RandomNormalLike",
    "RandomUniformLike",
    "Bernoulli",
    "Multinomial",
)
_FIRST = (0,)
_MOVES = OpFacts(Kind.OTHER, _FIRST, ScaleRule.SAME)
"""Copies values of its first input to other places."""
_ACTIVATION = OpFacts(Kind.ELEMENTWISE, in_place=True)

_STANDARD = {
    "Conv DeformConv": OpFacts(Kind.CONV),
    "ConvInteger": OpFacts(Kind.CONV, (0, 1)),
    "QLinearConv": OpFacts(Kind.CONV, (0, 3, 8)),
    "ConvTranspose": OpFacts(Kind.TRANSPOSED_CONV),
    "MatMul Gemm": OpFacts(Kind.MATMUL),
    "MatMulInteger": OpFacts(Kind.MATMUL, (0, 1)),
    "QLinearMatMul": OpFacts(Kind.MATMUL, (0, 3)),
    "LSTM GRU RNN": OpFacts(Kind.RECURRENT, (0, 1, 2, 3, 5, 6, 7)),
    "Gather": replace(_MOVES, kind=Kind.GATHER),
    "Add": OpFacts(Kind.ADD, in_place=True),
    "Sub": OpFacts(Kind.SUB, in_place=True),
    "Mul": OpFacts(Kind.MUL, in_place=True),
    "Div": OpFacts(Kind.DIV, in_place=True),
    "BatchNormalization": OpFacts(Kind.BATCH_NORM, in_place=True),
    """LayerNormalization InstanceNormalization GroupNormalization RMSNormalization LpNormalization LRN
    MeanVarianceNormalization SimplifiedLayerNormalization""": OpFacts(Kind.NORM),
    "Relu Clip": OpFacts(Kind.CLAMP, _FIRST, in_place=True, passes_scale=True),
    "LeakyRelu Abs Neg": replace(_ACTIVATION, passes_scale=True),
    "HardSwish": replace(_ACTIVATION, varies_within=(-3, math.inf)),
    "Gelu": replace(_ACTIVATION, varies_within=(-4, math.inf)),
    "Sigmoid": replace(_ACTIVATION, varies_within=(-8, 8)),
    "Tanh": replace(_ACTIVATION, varies_within=(-4, 4)),
    """HardSigmoid Elu Selu Celu Softplus Softsign ThresholdedRelu Mish Swish PRelu Erf Exp Log Sqrt
    Reciprocal Expm1 Log1p""": _ACTIVATION,
    """Floor Ceil Round Sign Shrink Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh IsNaN IsInf Not
    BitwiseNot Pow Mod Sum Mean Max Min And Or Xor BitwiseAnd BitwiseOr BitwiseXor BitShift Equal Less
    LessOrEqual Greater GreaterOrEqual""": OpFacts(Kind.ELEMENTWISE),
    "Where": OpFacts(Kind.ELEMENTWISE, (1, 2)),
    "Softmax LogSoftmax": OpFacts(Kind.SOFTMAX),
    "MaxPool GlobalMaxPool": OpFacts(Kind.POOL, None, ScaleRule.SAME, passes_scale=True),
    "AveragePool GlobalAveragePool LpPool GlobalLpPool": OpFacts(Kind.POOL, passes_scale=True),
    "ReduceMax ReduceMin": OpFacts(Kind.REDUCE, _FIRST, ScaleRule.SAME, passes_scale=True),
    "ReduceMean ReduceSum ReduceL1 ReduceL2": OpFacts(Kind.REDUCE, _FIRST, passes_scale=True),
    "ReduceProd ReduceSumSquare ReduceLogSum ReduceLogSumExp ArgMax ArgMin": OpFacts(Kind.REDUCE, _FIRST),
    "Identity Dropout": replace(_MOVES, kind=Kind.IDENTITY, aliases_input=True, passes_scale=True),
    "Reshape Flatten Squeeze Unsqueeze": replace(_MOVES, kind=Kind.RESHAPE, aliases_input=True),
    "Transpose": replace(_MOVES, kind=Kind.TRANSPOSE),
    "Pad": replace(_MOVES, kind=Kind.PAD, passes_scale=True),
    "Resize Upsample": replace(_MOVES, kind=Kind.RESIZE, passes_scale=True),
    "Concat": OpFacts(Kind.CONCAT, None, ScaleRule.SAME, passes_scale=True),
    "Slice Split": replace(_MOVES, kind=Kind.SLICE, passes_scale=True),
    "Shape Size": OpFacts(Kind.SHAPE, ()),
    "Cast CastLike": OpFacts(Kind.CAST, _FIRST),
    "QuantizeLinear DynamicQuantizeLinear": OpFacts(Kind.QUANTIZE, _FIRST),
    "DequantizeLinear": OpFacts(Kind.DEQUANTIZE, _FIRST),
    "If Loop Scan SequenceMap": OpFacts(Kind.CONTROL),
    " ".join(RANDOM_OPS): OpFacts(Kind.STATEFUL),
    "Expand Tile DepthToSpace SpaceToDepth GatherElements GatherND Compress ReverseSequence": _MOVES,
    "ConstantOfShape Range OneHot EyeLike HannWindow HammingWindow BlackmanWindow MelWeightMatrix": OpFacts(
        Kind.OTHER, ()
    ),
    """TopK CumSum CumProd Trilu Hardmax NonZero Unique Det DFT STFT Col2Im CenterCropPad MaxUnpool RoiAlign
    MaxRoiPool AffineGrid LogCumSumExp SplitToSequence SequenceAt SequenceErase""": OpFacts(
        Kind.OTHER, _FIRST
    ),
    "Scatter ScatterElements ScatterND": OpFacts(Kind.OTHER, (0, 2)),
    "NonMaxSuppression SequenceInsert": OpFacts(Kind.OTHER, (0, 1)),
    """SwiGLU GeGLU BitCast Einsum Attention RotaryEmbedding GridSample TensorScatter SequenceConstruct
    SequenceEmpty SequenceLength ConcatFromSequence Optional OptionalGetElement OptionalHasElement
    StringConcat StringSplit StringNormalizer RegexFullMatch TfIdfVectorizer ImageDecoder
    NegativeLogLikelihoodLoss SoftmaxCrossEntropyLoss""": OpFacts(Kind.OTHER),
}
_MACHINE_LEARNING = {
    """ArrayFeatureExtractor Binarizer CastMap CategoryMapper DictVectorizer FeatureVectorizer Imputer
    LabelEncoder LinearClassifier LinearRegressor Normalizer OneHotEncoder SVMClassifier SVMRegressor Scaler
    TreeEnsemble TreeEnsembleClassifier TreeEnsembleRegressor ZipMap""": OpFacts(Kind.OTHER),
}
_MICROSOFT = {
    "FusedConv": OpFacts(Kind.CONV),
    "FusedGemm FusedMatMul": OpFacts(Kind.MATMUL),
    "QGemm": OpFacts(Kind.MATMUL, (0, 3, 6)),
    "DynamicQuantizeMatMul": OpFacts(Kind.MATMUL, (0, 1, 4)),
    "MatMulIntegerToFloat": OpFacts(Kind.MATMUL, (0, 1, 6)),
    "MatMulNBits": OpFacts(Kind.MATMUL, (0, 1, 5)),
    "MatMulBnb4": OpFacts(Kind.MATMUL, (0, 1)),
    "DynamicQuantizeLSTM": OpFacts(Kind.RECURRENT, (0, 1, 2, 3, 5, 6, 7)),
    "GatherBlockQuantized": OpFacts(Kind.OTHER, _FIRST),
    "QLinearAdd QLinearMul": OpFacts(Kind.ELEMENTWISE, (0, 3)),
    "QLinearSigmoid QLinearLeakyRelu": OpFacts(Kind.ELEMENTWISE, _FIRST),
    "QLinearWhere": OpFacts(Kind.ELEMENTWISE, (1, 4)),
    "QLinearSoftmax": OpFacts(Kind.SOFTMAX, _FIRST),
    "QLinearAveragePool QLinearGlobalAveragePool": OpFacts(Kind.POOL, _FIRST),
    "Gelu FastGelu BiasGelu QuickGelu": OpFacts(Kind.ELEMENTWISE),
    "SkipLayerNormalization SkipSimplifiedLayerNormalization": OpFacts(Kind.NORM),
    "QuantizeLinear": OpFacts(Kind.QUANTIZE, _FIRST),
    "DequantizeLinear": OpFacts(Kind.DEQUANTIZE, _FIRST),
    """Attention QAttention MultiHeadAttention GroupQueryAttention RotaryEmbedding EmbedLayerNormalization
    QLinearConcat""": OpFacts(Kind.OTHER),
}

QDQ_OPS = frozenset({
    "Conv", "MatMul", "Gemm", "Add", "Mul", "Concat", "Split", "Where", "AveragePool", "GlobalAveragePool",
    "MaxPool", "LeakyRelu", "Sigmoid", "Softmax", "Gather", "Reshape", "Flatten", "Squeeze", "Unsqueeze",
    "Transpose", "Expand", "Tile", "Slice", "Resize",
})  # fmt: skip
"""What ONNX Runtime's CPU provider runs on integers when it finds it between Dequantize and Quantize."""

_FACTS = {
    (domain, op): facts
    for domain, rows in ((MICROSOFT, _MICROSOFT), ("ai.onnx.ml", _MACHINE_LEARNING), ("", _STANDARD))
    for ops, facts in rows.items()
    for op in ops.split()
}
_OWNERS = {op: domain for domain, op in _FACTS}


def is_known(domain: str, op_type: str) -> bool:
    return (domain, op_type) in _FACTS


def facts_of(domain: str, op_type: str) -> OpFacts:
    return _FACTS.get((domain, op_type), OPAQUE)


def op_name(domain: str, op_type: str) -> str:
    """The op type, with its domain in front only where it could be taken for another domain's op."""
    return op_type if _OWNERS.get(op_type, domain) == domain else f"{domain or 'ai.onnx'}.{op_type}"
