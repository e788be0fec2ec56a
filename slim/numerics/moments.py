"""Streaming mean and second moments of the rows that a layer multiplies."""

import itertools
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

_ROWS_PER_PRODUCT = 256


@dataclass(frozen=True)
class Moments:
    mean: NDArray
    """[groups, fan_in]."""
    blocks: tuple[NDArray, ...]
    """Consecutive diagonal blocks [groups, n, n] of the covariance. Far-apart inputs count as unrelated."""
    rows: int

    @property
    def variance(self) -> NDArray:
        return np.concatenate([np.einsum("gii->gi", block) for block in self.blocks], axis=1)


class MomentRecorder:
    def __init__(self, fan_in: int, block_size: int) -> None:
        count = -(-fan_in // block_size)
        edges = [fan_in * index // count for index in range(count + 1)]
        self._spans = [slice(*edge) for edge in itertools.pairwise(edges)]
        self._pending: list[NDArray] = []
        self._origin: NDArray | None = None
        self._sum: NDArray = np.zeros(1)
        self._products: list[NDArray] = []
        self._rows = 0

    def add(self, rows: NDArray) -> None:
        """`rows` is [n, groups, fan_in]."""
        self._pending.append(rows)
        count = sum(map(len, self._pending))
        # A product over few rows costs little more than adding it up, so rows wait for more.
        if count >= min(_ROWS_PER_PRODUCT, rows.shape[-1]):
            self._flush()

    def _flush(self) -> None:
        if not sum(map(len, self._pending)):
            return
        rows = np.concatenate(self._pending, dtype=np.float32)
        self._pending = []
        # Measuring from near the mean keeps float32 products from cancelling.
        if self._origin is None:
            self._origin = rows.mean(axis=0)
        rows -= self._origin
        self._sum = self._sum + rows.sum(axis=0)
        self._rows += len(rows)
        grouped = np.ascontiguousarray(rows.transpose(1, 0, 2))
        for index, span in enumerate(self._spans):
            part = grouped[:, :, span]
            product = part.transpose(0, 2, 1) @ part
            if index < len(self._products):
                self._products[index] += product
            else:
                self._products.append(product)

    def finish(self) -> Moments | None:
        """None if there were no rows, or none that can be used."""
        self._flush()
        if self._origin is None:
            return None
        offset = (self._sum / self._rows).astype(np.float32)
        for span, product in zip(self._spans, self._products, strict=True):
            product /= self._rows
            product -= offset[:, span, None] * offset[:, None, span]
        moments = Moments(self._origin + offset, tuple(self._products), self._rows)
        return moments if np.isfinite(moments.variance).all() else None
