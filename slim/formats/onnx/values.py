"""Evaluates the arithmetic with which exported models compute shapes.

A value that is only partly known is an object array, whose other entries are None or a dimension's name.
"""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from slim.formats.onnx.steps import Dim, Step
from slim.formats.onnx.tensors import to_array
from slim.graph import Array

_Attributes: TypeAlias = Mapping[str, Any]


def _divide(a: Array, b: Array) -> Array:
    """Integers round towards zero."""
    return a / b if np.asarray(a).dtype.kind == "f" else np.sign(a) * np.sign(b) * (abs(a) // abs(b))


def _slice(attributes: _Attributes, x: Array, *bounds: Any) -> Array:
    given: tuple[Any, ...] = bounds or tuple(attributes.get(name) for name in ("starts", "ends", "axes"))
    starts, ends, axes, steps = given + (None,) * (4 - len(given))
    index = [slice(None)] * x.ndim
    for at, (start, end) in enumerate(zip(starts, ends, strict=True)):
        index[at if axes is None else axes[at]] = slice(start, end, 1 if steps is None else steps[at])
    return x[tuple(index)]


def _reduce(function: Callable[..., Array]) -> Callable[..., Array]:
    def reduce(attributes: _Attributes, x: Array, axes: Array | None = None) -> Array:
        chosen = tuple(attributes.get("axes", ()) if axes is None else axes)
        return function(x, axis=chosen if chosen or attributes.get("noop_with_empty_axes") else None)

    return reduce


# Each gives the elements in order; the caller knows their shape and type.
_MOVES: dict[str, Callable[..., Any]] = {
    **dict.fromkeys(("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"), lambda _, x, *rest: x),
    **dict.fromkeys(("Cast", "CastLike"), lambda _, x, *rest: x),
    "Gather": lambda attributes, x, indices: np.take(x, indices, attributes.get("axis", 0)),
    "Concat": lambda attributes, *parts: np.concatenate(parts, attributes["axis"]),
    "Transpose": lambda attributes, x: x.transpose(attributes.get("perm")),
    "Slice": _slice,
    "Expand": lambda _, x, shape: np.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(shape))),
    "Tile": lambda _, x, repeats: np.tile(x, repeats),
    "Where": lambda _, condition, a, b: np.where(condition.astype(bool, casting="safe"), a, b),
}
_MAKERS: dict[str, Callable[..., Array]] = {
    "Range": lambda _, start, limit, delta: np.arange(start.item(), limit.item(), delta.item()),
    "ConstantOfShape": lambda attributes, shape: np.full(
        shape, to_array(attributes["value"], ()).item() if "value" in attributes else 0
    ),
    "Mod": lambda attributes, a, b: np.fmod(a, b) if attributes.get("fmod") else np.mod(a, b),
    "ReduceProd": _reduce(np.prod),
    "ReduceSum": _reduce(np.sum),
    "ReduceMax": _reduce(np.max),
    "ReduceMin": _reduce(np.min),
}
_ELEMENTWISE: dict[str, Callable[..., Any]] = {
    "Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": _divide, "Pow": np.power,
    "Neg": np.negative, "Abs": np.abs, "Sqrt": np.sqrt, "Reciprocal": np.reciprocal, "Floor": np.floor,
    "Ceil": np.ceil, "Round": np.rint, "Equal": np.equal, "Less": np.less, "LessOrEqual": np.less_equal,
    "Greater": np.greater, "GreaterOrEqual": np.greater_equal, "Not": np.logical_not,
    "And": np.logical_and, "Or": np.logical_or, "Relu": lambda x: np.maximum(x, 0),
    "Max": lambda *xs: functools.reduce(np.maximum, xs), "Min": lambda *xs: functools.reduce(np.minimum, xs),
}  # fmt: skip
EVALUATED_OPS = frozenset({*_MOVES, *_MAKERS, *_ELEMENTWISE, "Split"})
_SIGNS = {"Add": " + ", "Mul": " * ", "Div": " / "}
_MAX_FORMULA_LENGTH = 500


def is_partial(value: Array) -> bool:
    return value.dtype == object


def settle(value: Array, dtype: str) -> Array | None:
    """The value in its own type if it is wholly known. Only wide integers can be partly known."""
    if is_partial(value) and any(entry is None or isinstance(entry, str) for entry in value.flat):
        return value if dtype in ("int64", "int32") else None
    return value.astype(dtype)


def evaluate(
    step: Step, operands: list[Any], shapes: list[tuple[int, ...]], dtype: str
) -> list[Array | None]:
    """The outputs' values, given their shapes; [] if they cannot be told."""
    partial = any(operand is not None and is_partial(operand) for operand in operands)
    try:
        with np.errstate(all="raise"):
            if step.op == "Split":
                axis = step.attributes.get("axis", 0)
                results = np.split(operands[0], np.cumsum([shape[axis] for shape in shapes])[:-1], axis)
            elif step.op in _MOVES:
                results = [_MOVES[step.op](step.attributes, *operands)]
            elif step.op in _MAKERS:
                results = [] if partial else [_MAKERS[step.op](step.attributes, *operands)]
            elif "axis" in step.attributes:
                results = []
            elif partial:
                results = [np.frompyfunc(functools.partial(_combine, step.op), len(operands), 1)(*operands)]
            else:
                results = [_ELEMENTWISE[step.op](*operands)]
            arrays = [np.array(result, object if partial else None) for result in results]
            return [settle(array.reshape(shape), dtype) for array, shape in zip(arrays, shapes, strict=False)]
    except (ArithmeticError, LookupError, TypeError, ValueError):
        # An operand that must be known is not, or the node would fail at run time too.
        return []


def _combine(op: str, *entries: Dim) -> object:
    if all(isinstance(entry, int) for entry in entries):
        return _ELEMENTWISE[op](*entries).item()
    if op == "Equal" and any(isinstance(entry, str) for entry in entries):
        # A name stands for a size, which is never negative: PyTorch's expand() tests for -1.
        return False if any(isinstance(entry, int) and entry < 0 for entry in entries) else None
    if op in ("Mul", "Div") and entries[1] == 1:
        return entries[0]
    if op in _SIGNS and all(isinstance(n, str) or (n is not None and n > 0) for n in entries):
        # The result is a size as well, and equal formulas give equal sizes.
        formula = f"({_SIGNS[op].join(map(str, entries))})"
        return formula if len(formula) <= _MAX_FORMULA_LENGTH else None
    return None
