"""Tensors, and the ports through which a caller feeds and reads them."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]
Shape: TypeAlias = tuple[int | None, ...]

# Types not listed ("string", "resource", "variant", "sequence", "unknown") have no fixed size.
BITS = {
    "bool": 8,
    **{f"{sign}int{bits}": bits for sign in ("", "u") for bits in (2, 4, 8, 16, 32, 64)},
    **{f"float{bits}": bits for bits in (4, 8, 16, 32, 64)},
    "bfloat16": 16,
    "complex64": 64,
    "complex128": 128,
}


@dataclass(frozen=True, slots=True)
class Constant:
    """Values stored in the model. Nothing is read until `load` is called."""

    stored_bytes: int
    load: Callable[[], Array]
    """A dense, possibly read-only array of the tensor's shape; a view of the file where it can be."""
    storage: object = None
    """Equal for tensors that share one stored buffer; None for a tensor with a buffer of its own."""
    is_parameter: bool | None = None
    """Whether the source framework counts it as a parameter; None where the format does not say."""


@dataclass(frozen=True, slots=True)
class Quantization:
    """How stored integers map to real values: real = (stored - zero_point) * scale."""

    scales: tuple[float, ...]
    zero_points: tuple[int, ...]
    axis: int | None = None


@dataclass(frozen=True, slots=True)
class Tensor:
    name: str
    """Unique in the whole model, subgraphs included."""
    dtype: str
    shape: Shape | None
    """None for an unknown rank; a None entry for an unknown size."""
    constant: Constant | None = None
    quantization: Quantization | None = None
    is_state: bool = False
    """Keeps its value from one run to the next."""

    @property
    def size(self) -> int | None:
        if self.shape is None or None in self.shape:
            return None
        return math.prod(size for size in self.shape if size is not None)

    @property
    def bytes(self) -> int | None:
        """The dense size in memory."""
        size, bits = self.size, BITS.get(self.dtype)
        return None if size is None or bits is None else (size * bits + 7) // 8

    @property
    def is_float(self) -> bool:
        return self.dtype in ("float32", "float16", "float64", "bfloat16")


@dataclass(frozen=True, slots=True)
class Port:
    """An input or output of a model, as declared."""

    name: str
    """What users and data files call it: the signature's name where there is one."""
    tensor: str
    dtype: str
    dims: tuple[int | str | None, ...] | None
    """A size, a free dimension's name or None on each axis; None for an unknown rank."""
    quantization: Quantization | None = None
    default: Array | None = None
    """The value for inference of an input that data need not supply (a `training` flag, say)."""
