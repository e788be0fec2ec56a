"""What is known of a node's operands, and the output shapes that follow when that is only a part."""

import math
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from slim.formats.onnx.proto import pb
from slim.formats.onnx.steps import UNKNOWN, Dim, Dims, Step, Type
from slim.graph import Array, limits


@dataclass(frozen=True, slots=True)
class Operands:
    """What is known of one node's inputs."""

    step: Step
    types: Mapping[str, Type]
    value_of: Callable[[str], Array | None]

    def type(self, index: int) -> Type:
        return self.types.get(self.step.input(index), UNKNOWN)

    def dims(self, index: int) -> Dims | None:
        return self.type(index).dims

    def value(self, index: int) -> Array | None:
        return self.value_of(self.step.input(index))

    def entries(self, index: int, attribute: str = "") -> Dims | None:
        """A list that is an input, or in older opsets an attribute; None if even its length is unknown."""
        if attribute in self.step.attributes:
            return tuple(np.ravel(self.step.attributes[attribute]).tolist())
        if (value := self.value(index)) is not None:
            return tuple(value.reshape(-1).tolist())
        length = product(self.dims(index))
        return (None,) * length if length is not None and length <= 2 * limits.MAX_RANK else None

    def integers(self, index: int, attribute: str = "") -> tuple[int, ...] | None:
        """`entries`, if all of them are known."""
        entries: Any = self.entries(index, attribute)
        return entries if entries is not None and all(isinstance(n, int) for n in entries) else None

    def has(self, index: int, attribute: str = "") -> bool:
        return bool(self.step.input(index)) or attribute in self.step.attributes

    def sliced_axes(self) -> tuple[int, ...] | None:
        if self.has(3, "axes"):
            return self.integers(3, "axes")
        starts = self.entries(1, "starts")
        return None if starts is None else tuple(range(len(starts)))


Rule: TypeAlias = Callable[[Operands], list[Type]]


def broadcast(*shapes: Dims | None) -> Dims | None:
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    rank = max(map(len, known))
    dims: list[Dim] = []
    for column in zip(*((1,) * (rank - len(shape)) + shape for shape in known), strict=True):
        sizes = set(column) - {1} or {1}
        fixed = [size for size in sizes if isinstance(size, int)]
        dims.append(fixed[0] if fixed else sizes.pop() if len(sizes) == 1 else None)
    return tuple(dims)


def product(dims: Dims | None) -> int | None:
    sizes = [dim for dim in dims or () if isinstance(dim, int)]
    return math.prod(sizes) if dims is not None and len(sizes) == len(dims) else None


def _quotient(whole: Dims, part: Dims) -> Dim:
    """The size that `part` lacks to hold as many elements as `whole`."""
    if None in whole or None in part:
        return None
    names = Counter(dim for dim in whole if isinstance(dim, str))
    names.subtract(dim for dim in part if isinstance(dim, str))
    total, given = (math.prod(dim for dim in dims if isinstance(dim, int)) for dims in (whole, part))
    if -names or given <= 0 or total % given:
        return None
    left = list(names.elements())
    return total // given if not left else left[0] if len(left) == 1 and total == given else None


def _reshape(node: Operands) -> list[Type]:
    source, target = node.dims(0), node.entries(1, "shape")
    if target is not None and not node.step.attributes.get("allowzero"):
        copied = (source or ()) + (None,) * len(target)
        target = tuple(copied[axis] if dim == 0 else dim for axis, dim in enumerate(target))
    if target is not None and -1 in target:
        rest = None if source is None else _quotient(source, tuple(dim for dim in target if dim != -1))
        target = tuple(rest if dim == -1 else dim for dim in target)
    return [Type(node.type(0).element, target)]


def _slice(node: Operands) -> list[Type]:
    dims, axes = node.dims(0), node.sliced_axes()
    if dims:
        cut = range(len(dims)) if axes is None else [axis % len(dims) for axis in axes]
        dims = tuple(None if axis in cut else dim for axis, dim in enumerate(dims))
    return [Type(node.type(0).element, dims)]


def _resize(node: Operands) -> list[Type]:
    dims, settings = node.dims(0), node.step.attributes
    exact = "axes" not in settings and settings.get("keep_aspect_ratio_policy", b"stretch") == b"stretch"
    sizes = node.entries(3) if exact else None
    return [Type(node.type(0).element, sizes or (dims and (None,) * len(dims)))]


def _constant_of_shape(node: Operands) -> list[Type]:
    value = node.step.attributes.get("value")
    return [Type(pb.TensorProto.FLOAT if value is None else value.data_type, node.entries(0))]


def _range(node: Operands) -> list[Type]:
    start, limit, delta = (node.entries(index) for index in range(3))
    return [Type(node.type(0).element, limit if limit and (start, delta) == ((0,), (1,)) else (None,))]


def _same_rank(node: Operands) -> list[Type]:
    dims = node.dims(0)
    return [Type(node.type(0).element, dims and (None,) * len(dims))]


def attention_with_free_sizes(node: Operands, inferred: list[Type]) -> list[Type]:
    """The result has the queries' leading axes; the caches and the scores have four axes."""
    queries, result = node.dims(0), inferred[0]
    width = result.dims[-1] or None if result.dims else None
    first = Type(result.element, queries and (*queries[:-1], width))
    return [first, *(Type(other.element, (None,) * 4) for other in inferred[1:])]


PARTIAL_RULES: dict[str, Rule] = {
    "Reshape": _reshape,
    "Expand": lambda node: [Type(node.type(0).element, broadcast(node.dims(0), node.entries(1)))],
    "ConstantOfShape": _constant_of_shape,
    "Slice": _slice,
    "Resize": _resize,
    "Range": _range,
    "Dropout": lambda node: [node.type(0)] * 2,
    "GroupNormalization": lambda node: [node.type(0)],
    **dict.fromkeys(("Pad", "Tile", "Upsample"), _same_rank),
}
"""These fill in what ONNX's inference leaves open."""
