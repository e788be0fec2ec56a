"""A user's own measure of quality, such as mAP or word accuracy."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from slim.errors import InputError
from slim.graph import Array
from slim.samples import user_code
from slim.verifier.outputs import Outputs

MetricSource: TypeAlias = str | Path | Callable[[dict[str, Any], Any], float]
"""file.py:function or a callable: function(outputs by name, labels) -> a number, higher for better."""
Metric: TypeAlias = Callable[[Iterable[Outputs], Any], float]
"""Takes a model's outputs batch by batch, and the labels."""


@dataclass(frozen=True, slots=True)
class MetricScore:
    before: float
    after: float
    drop: float
    """In points: times 100 if `before` lies between -1 and 1."""


def metric_score(before: float, after: float) -> MetricScore:
    return MetricScore(before, after, (before - after) * (100 if abs(before) <= 1 else 1))


def load_metric(source: MetricSource) -> Metric:
    function = source if callable(source) else user_code.load_function(source)
    name = getattr(source, "__name__", "the metric") if callable(source) else source

    def metric(batches: Iterable[Outputs], labels: Any) -> float:
        collected = list(batches)
        samples = None if labels is None else len(labels)
        outputs = {key: _joined([batch[key] for batch in collected], samples) for key in collected[0]}
        with user_code.blamed_on(name):
            value = float(function(outputs, labels))
        if not math.isfinite(value):
            raise InputError(f"{name} returned {value}; make it return a finite number")
        return value

    return metric


def _joined(pieces: list[Array], samples: int | None) -> Array | list[Array]:
    """One array with the samples on its first axis, or one per batch if that axis counts something else."""
    pieces = [np.atleast_1d(piece) for piece in pieces]
    is_even = len({piece.shape for piece in pieces[:-1]}) <= 1 and pieces[-1].shape[1:] == pieces[0].shape[1:]
    return np.concatenate(pieces) if is_even and samples in (None, sum(map(len, pieces))) else pieces
