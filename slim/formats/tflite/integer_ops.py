"""The ops, options and versions that do a float op's work on integer operands."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from slim.errors import InputError
from slim.formats.tflite import values, versions
from slim.formats.tflite.draft import Draft, quantization_for
from slim.formats.tflite.program import Operator, builtin
from slim.formats.tflite.schema import make_options
from slim.graph import Array, Grid, Target

AS_PRODUCTS = ("SQUARE", "NEG")
"""No runtime has integer kernels for these."""
TABULATED: dict[str, Callable[[Array], Array]] = {
    "EXP": np.exp,
    "LOG": lambda x: np.log(x.clip(0)),
    "SQRT": lambda x: np.sqrt(x.clip(0)),
    "GELU": lambda x: x * (1 + np.vectorize(math.erf)(x / math.sqrt(2))) / 2,
    "RELU_0_TO_1": lambda x: x.clip(0, 1),
    "RELU_N1_TO_1": lambda x: x.clip(-1, 1),
    "SIN": np.sin,
    "COS": np.cos,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "ROUND": np.rint,
    "SIGN": np.sign,
}
"""TFLite Micro has no int8 kernels for these, so their 256 results are stored and looked up."""


def integer_op(draft: Draft, operator: Operator, bits: int, target: Target) -> Operator:
    """`operator` has its integer operands already. Ops that must come before the result go into `draft`."""
    if operator.type == "CAST":
        return _requantized(draft, operator)
    if target.integer_only and operator.type in TABULATED:
        operator = _looked_up(draft, operator)
    elif target.integer_only and operator.type == "SPACE_TO_BATCH_ND":
        operator = _padded_first(draft, operator)
    elif operator.type == "DIV" and draft.grid(operator.inputs[1]).zero_point == -128:
        operator = _with_positive_divisor(draft, operator)
    elif operator.type == "SQUARED_DIFFERENCE" and bits == 16:
        operator = _as_square(draft, operator)
    elif operator.type in AS_PRODUCTS:
        operator = _as_product(draft, operator, bits)
    elif operator.type == "AVERAGE_POOL_2D" and draft.grid(operator.inputs[0]) != draft.grid(
        operator.outputs[0]
    ):
        axes = draft.constant(f"{operator.name}/axes", np.array([1, 2], np.int32))
        operator = _replaced(operator, "MEAN", operator.inputs[0], axes)
        operator = operator.with_options("ReducerOptions", keepDims=True)

    if operator.type in ("ADD", "SUB") and bits == 16:
        operator = operator.with_options(f"{operator.type.title()}Options", potScaleInt16=False)
    elif operator.type == "MUL":
        first, second, result = (draft.grid(name).scale for name in operator.inputs + operator.outputs)
        operator = versions.at_least(operator, versions.AMPLIFYING_MUL if first * second >= result else 1)
    return versions.at_least(operator, (versions.INT16 if bits == 16 else versions.INT8)[operator.type])


def without_select(draft: Draft, select: Operator) -> Operator:
    """TFLite Micro cannot choose between int32 tensors, as Keras 3 does with the indices of an embedding."""
    condition, chosen, other = select.inputs
    result = select.outputs[0]
    flags = draft.add(builtin("CAST"), [condition], draft.like(condition, "flags", dtype="int32"))
    gap = draft.add(builtin("SUB"), [chosen, other], draft.like(result, "gap"), make_options("SubOptions"))
    step = draft.add(builtin("MUL"), [gap, flags], draft.like(result, "step"), make_options("MulOptions"))
    return _replaced(select, "ADD", other, step).with_options("AddOptions")


def _replaced(operator: Operator, op: str, *inputs: str) -> Operator:
    return Operator(operator.name, builtin(op), inputs, operator.outputs)


def _requantized(draft: Draft, cast: Operator) -> Operator:
    """Integers, such as pixels, are real numbers on a grid of whole steps."""
    source, unit = draft.tensors[cast.inputs[0]], quantization_for(Grid(1.0, 0))
    result = draft.tensors[cast.outputs[0]]
    if (
        source.quantization not in (None, unit)
        or not result.quantization
        or source.dtype not in ("bool", "uint8", "int8", "int16", "int32")
    ):
        raise InputError(
            f"TFLite Micro has no integer form of the cast in {cast.name!r}, which is from or to a type that "
            "it cannot rescale; cut it off with --input or --output, or use --target mobile"
        )
    name = source.name
    if source.dtype == "uint8":
        # TFLite Micro's CAST does not take this type.
        draft.tensors[name] = dataclasses.replace(source, quantization=unit)
    else:
        dtype = "int8" if source.dtype == "bool" else source.dtype
        steps = draft.like(name, "steps", dtype=dtype, quantization=unit)
        name = draft.add(builtin("CAST", versions.CAST_OF_INT8), [name], steps)
    return Operator(cast.name, builtin("QUANTIZE", versions.QUANTIZE[result.dtype]), (name,), cast.outputs)


def _as_product(draft: Draft, operator: Operator, bits: int) -> Operator:
    factor = operator.inputs[0]
    if operator.type == "NEG":
        grid = Grid(1 / 64, 0, bits)
        factor = draft.constant(
            f"{operator.name}/factor", grid.quantize(np.array(-1.0)), quantization_for(grid)
        )
    return _replaced(operator, "MUL", operator.inputs[0], factor).with_options("MulOptions")


def _with_positive_divisor(draft: Draft, operator: Operator) -> Operator:
    """The kernels fail on a divisor that has been rounded to zero."""
    divisor = operator.inputs[1]
    step = draft.constant(
        f"{operator.name}/step", np.array(-127, np.int8), draft.tensors[divisor].quantization
    )
    code = builtin("MAXIMUM", versions.INT8["MAXIMUM"])
    return operator.with_input(1, draft.add(code, [divisor, step], draft.like(divisor, "positive")))


def _as_square(draft: Draft, operator: Operator) -> Operator:
    """LiteRT has no 16-bit kernel. The difference needs only the range whose squares the output can hold."""
    result = operator.outputs[0]
    grid = Grid(math.sqrt(draft.grid(result).scale / 32767), 0, 16)
    difference = draft.like(result, "difference", quantization=quantization_for(grid))
    options = make_options("SubOptions", potScaleInt16=False)
    draft.add(builtin("SUB", versions.INT16["SUB"]), operator.inputs, difference, options)
    return _replaced(operator, "MUL", difference, difference).with_options("MulOptions")


def _looked_up(draft: Draft, operator: Operator) -> Operator:
    source = operator.inputs[0]
    before, after = draft.grid(source), draft.grid(operator.outputs[0])
    function = _tanh_gelu if operator.options.get("approximate") else TABULATED[operator.type]
    with np.errstate(all="ignore"):
        results = after.quantize(function((np.arange(-128, 128) - before.zero_point) * before.scale))
    table = draft.constant(f"{operator.name}/table", results, quantization_for(after))
    steps, indices = (
        draft.like(source, role, dtype="int32", quantization=None) for role in ("steps", "indices")
    )
    draft.add(builtin("CAST", versions.CAST_OF_INT8), [source], steps)
    offset = draft.constant(f"{operator.name}/offset", np.array(128, np.int32))
    draft.add(builtin("ADD"), [steps, offset], indices, make_options("AddOptions"))
    return _replaced(operator, "GATHER", table, indices).with_options("GatherOptions")


def _tanh_gelu(x: Array) -> Array:
    return x * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3))) / 2


def _padded_first(draft: Draft, operator: Operator) -> Operator:
    """TFLite Micro's kernel would pad with the integer 0 instead of the zero point."""
    source, stored = operator.inputs[0], draft.tensors[operator.inputs[2]]
    if not stored.data or not (inner := values.load(stored)).any():
        return operator
    shape, signature = draft.tensors[source].shape, draft.tensors[source].signature
    pads = np.pad(inner, [(1, len(shape) - 1 - len(inner)), (0, 0)])
    shape = tuple((shape + pads.sum(axis=1)).tolist())
    signature = tuple(-1 if free < 0 else size for free, size in zip(signature, shape, strict=False))
    padded = draft.like(source, "padded", shape=shape, signature=signature)
    operands = [source, draft.constant(f"{operator.name}/pads", pads)]
    draft.add(builtin("PAD", versions.INT8["PAD"]), operands, padded)
    no_pads = draft.constant(f"{operator.name}/no_pads", np.zeros_like(inner))
    return dataclasses.replace(operator, inputs=(padded, operator.inputs[1], no_pads))
