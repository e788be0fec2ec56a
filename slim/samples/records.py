"""Samples as the verbs see them, whatever they were read from."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeAlias

import numpy as np

from slim.errors import InputError
from slim.graph import Array
from slim.samples.preprocessing import Preprocessing

__all__ = ["ArrayLike", "Batch", "DataSource", "Deferred", "Part", "Preprocessing", "Samples"]

DataSource: TypeAlias = str | os.PathLike[str] | Array | Mapping[str, Any] | Iterable[Any] | Callable[[], Any]


class ArrayLike(Protocol):
    """An array, or something that reads only the part of one that is asked for."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    def __getitem__(self, index: Any, /) -> Any: ...


@dataclass(frozen=True)
class Deferred:
    """An array that is decoded each time it is needed."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    load: Callable[[], Array]

    def __getitem__(self, index: Any) -> Array:
        return self.load().astype(self.dtype, copy=False).reshape(self.shape)[index]


@dataclass(frozen=True)
class Part:
    """Named arrays that hold one sample or several: a file, or one item of an iterable."""

    origin: str
    arrays: Mapping[str, ArrayLike]
    label: str | float | None = None
    """The class of all its samples, unless `arrays` has labels."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Batch:
    feeds: dict[str, Array]
    """In the ports' types. For a quantized port, float32 means real values and its own type stored ones."""
    count: int
    """How many samples it holds."""
    padding: int = 0
    """How many rows at the end only repeat a sample, to fill a fixed batch."""


@dataclass(frozen=True)
class Samples:
    origin: str
    """Where they come from, for messages."""
    read: Callable[[int], dict[str, Array]]
    """The feeds of one sample of the source."""
    indices: Sequence[int]
    """Which samples of the source these are."""
    labels: Array | None = None
    """int64, with one entry per sample on the first axis."""
    synthetic: bool = False
    batch_size: int = 1
    """Above 1 only for a model with a fixed batch."""
    batch_axes: Mapping[str, int] = field(default_factory=dict)
    """By input: the axis along which samples are joined. Other inputs are the same for a whole batch."""
    notes: tuple[str, ...] = ()
    """Assumptions that the user should hear of."""
    raw_labels: Sequence[Any] | Array | None = None
    """The labels as stored (boxes, floats, transcripts), one per sample: a list if their shapes differ."""

    def __len__(self) -> int:
        return len(self.indices)

    def take(self, indices: Iterable[int]) -> "Samples":
        chosen = list(indices)
        labels = None if self.labels is None else self.labels[chosen]
        raw = self.raw_labels
        if raw is not None:
            raw = raw[chosen] if isinstance(raw, np.ndarray) else [raw[index] for index in chosen]
        return replace(self, indices=[self.indices[index] for index in chosen], labels=labels, raw_labels=raw)

    def require(self, count: int, purpose: str) -> None:
        """`purpose` completes "too few to ..."."""
        if len(self) < count:
            raise InputError(
                f"{self.origin}: {len(self)} sample(s) are too few to {purpose}; give {count} or more"
            )

    def batches(self) -> Iterator[Batch]:
        for start in range(0, len(self), self.batch_size):
            rows = [self.read(index) for index in self.indices[start : start + self.batch_size]]
            padding = self.batch_size - len(rows)
            yield Batch(self._joined(rows + rows[-1:] * padding), len(rows), padding)

    def _joined(self, rows: list[dict[str, Array]]) -> dict[str, Array]:
        if len(rows) == 1:
            return rows[0]
        feeds = dict(rows[0])
        for name, axis in self.batch_axes.items():
            if len({row[name].shape for row in rows}) > 1:
                raise InputError(
                    f"{self.origin}: samples of {name!r} differ in shape, but the model takes "
                    f"{self.batch_size} at a time; pad them to one shape"
                )
            feeds[name] = np.concatenate([row[name] for row in rows], axis)
        return feeds
