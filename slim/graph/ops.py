"""What algorithms may assume of an op. Each format holds a table from op name to `OpFacts`."""

import math
from dataclasses import dataclass
from enum import Enum, auto


class Kind(Enum):
    CONV = auto()
    TRANSPOSED_CONV = auto()
    MATMUL = auto()
    RECURRENT = auto()
    GATHER = auto()  # inputs: table, indices
    ADD = auto()  # ADD to DIV take two operands and broadcast like numpy
    SUB = auto()
    MUL = auto()
    DIV = auto()
    BATCH_NORM = auto()  # inference form; inputs: x, scale, offset, mean, variance
    NORM = auto()  # takes its statistics from its input: layer, instance and L2 norms
    CLAMP = auto()  # ReLU, ReLU6 and Clip, with the bounds in `Node.clamp`
    ELEMENTWISE = auto()  # any other function of each element
    SOFTMAX = auto()
    POOL = auto()
    REDUCE = auto()
    IDENTITY = auto()  # the first output is the first input
    RESHAPE = auto()  # the same elements in the same order
    TRANSPOSE = auto()
    PAD = auto()
    RESIZE = auto()
    CONCAT = auto()
    SLICE = auto()  # also splits
    SHAPE = auto()  # reads only the shape of its input
    CAST = auto()
    QUANTIZE = auto()
    DEQUANTIZE = auto()
    CONTROL = auto()  # branches, loops and calls
    STATEFUL = auto()  # random, or has effects: never folded or merged
    OTHER = auto()  # any other pure function of its inputs
    OPAQUE = auto()  # unknown: counted, kept, never crossed


class ScaleRule(Enum):
    """How an integer kernel ties the grids of its real-valued operands."""

    FREE = auto()
    SAME = auto()  # inputs and outputs share one grid


@dataclass(frozen=True, slots=True)
class OpFacts:
    kind: Kind
    data_inputs: tuple[int, ...] | None = None
    """Which inputs carry real values, as opposed to shapes, axes or bounds; None for all of them."""
    scale_rule: ScaleRule = ScaleRule.FREE
    aliases_input: bool = False
    """The runtime hands on the first data input's buffer without copying."""
    in_place: bool = False
    """The runtime may write the output over an input of equal size that has no later reader."""
    passes_scale: bool = False
    """f(s * x) = s * f(x) for s > 0 that varies only along an axis outside `Node.axes`."""
    varies_within: tuple[float, float] = (-math.inf, math.inf)
    """Beyond these inputs, an elementwise function is as good as constant."""


OPAQUE = OpFacts(Kind.OPAQUE)
