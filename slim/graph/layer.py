"""Every convolution and matrix product as `rows @ matrix.T`, so that each algorithm is written once."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from slim.graph.tensor import Array, Shape

_CANONICAL = "GOIDHW"


@dataclass(frozen=True, slots=True)
class Layer:
    input: str
    weight: str
    layout: str
    """A letter per axis of the stored weight: O outputs, I inputs of one group, D H W kernel, G groups.

    Without G, O spans all groups. ONNX Conv is "OIHW" ("OIW" in 1-D), TFLite's "OHWI" and depthwise
    "IHWO", TensorFlow's "HWIO" and depthwise "HWGO", a matrix product "IO" or "OI". B is a batch axis of
    a matrix product's second operand. Layers with B, and transposed convolutions, have no matrix form.
    """
    channel_axis: int
    """The input axis that is summed over, and the output's channel axis: 1 or -1 (-2 if transposed)."""
    bias: str | None = None
    """Set only for a plain vector with one entry per output channel."""
    groups: int = 1
    strides: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    pads: tuple[tuple[int, int], ...] | Literal["same", "same_lower"] = ()
    """Zeros before and after each spatial axis; () for none. "same" puts the odd zero at the end."""
    plain: bool = True
    """False if the op computes more than the product plus `bias`, such as a Gemm with alpha = 2."""

    def _sizes(self, shape: Shape) -> dict[str, int]:
        return {letter: size or 0 for letter, size in zip(self.layout, shape, strict=True)}

    def kernel(self, shape: Shape) -> tuple[int, ...]:
        sizes = self._sizes(shape)
        return tuple(sizes[letter] for letter in "DHW" if letter in sizes)

    def fan_in(self, shape: Shape) -> int:
        """Products per output element, for a weight of this shape; 0 if unknown."""
        return self._sizes(shape).get("I", 1) * math.prod(self.kernel(shape))

    @property
    def _order(self) -> list[int]:
        return [self.layout.index(letter) for letter in _CANONICAL if letter in self.layout]

    def to_matrix(self, weight: Array) -> Array:
        """The stored weight as [groups, out, fan_in], with fan_in ordered (channel, *kernel)."""
        return weight.transpose(self._order).reshape(self.groups, -1, self.fan_in(weight.shape))

    def from_matrix(self, matrix: Array, shape: tuple[int, ...]) -> Array:
        """The inverse of `to_matrix`, for a stored weight of this shape."""
        order = self._order
        return np.ascontiguousarray(
            matrix.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))
        )

    def per_output(self, values: Array, shape: tuple[int, ...]) -> Array:
        """One value per output channel, shaped to broadcast against the stored weight."""
        return values.reshape([n if c in "GO" else 1 for c, n in zip(self.layout, shape, strict=True)])

    def unfold(self, x: Array, shape: Shape, limit: int, rng: np.random.Generator) -> Array:
        """The rows [n, groups, fan_in] that the matrix multiplies: all, or `limit` drawn at random."""
        x = np.moveaxis(x, self.channel_axis, -1)
        kernel = self.kernel(shape)
        if not kernel:
            x = x.reshape(-1, x.shape[-1])
            return (x if len(x) <= limit else x[rng.choice(len(x), limit, replace=False)])[:, None]
        strides, dilations = self.strides or (1,) * len(kernel), self.dilations or (1,) * len(kernel)
        spans = [(taps - 1) * dilation + 1 for taps, dilation in zip(kernel, dilations, strict=True)]
        sizes = x.shape[1:-1]
        pads = self._resolved_pads(sizes, spans, strides)
        grid = [
            (n + sum(p) - span) // s + 1 for n, p, span, s in zip(sizes, pads, spans, strides, strict=True)
        ]
        count = len(x) * math.prod(grid)
        chosen = np.arange(count) if count <= limit else rng.choice(count, limit, replace=False)
        sample, *positions = np.unravel_index(chosen, (len(x), *grid))
        taps = np.indices(kernel).reshape(len(kernel), -1)
        indices, inside = [], np.ones((len(chosen), taps.shape[1]), bool)
        for axis, position in enumerate(positions):
            index = (position * strides[axis] - pads[axis][0])[:, None] + taps[axis] * dilations[axis]
            clipped = np.minimum(np.maximum(index, 0), sizes[axis] - 1)
            inside &= index == clipped
            indices.append(clipped)
        rows = x[(sample[:, None], *indices)]  # [n, taps, channels]
        rows[~inside] = 0
        return rows.transpose(0, 2, 1).reshape(len(chosen), self.groups, -1)

    def _resolved_pads(
        self, sizes: tuple[int, ...], spans: list[int], strides: tuple[int, ...]
    ) -> tuple[tuple[int, int], ...]:
        if not isinstance(self.pads, str):
            return self.pads or ((0, 0),) * len(sizes)
        totals = [
            max((-(-size // stride) - 1) * stride + span - size, 0)
            for size, span, stride in zip(sizes, spans, strides, strict=True)
        ]
        before = [total // 2 if self.pads == "same" else total - total // 2 for total in totals]
        return tuple((first, total - first) for first, total in zip(before, totals, strict=True))
