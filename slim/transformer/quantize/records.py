"""What `slim quantize` reports."""

from dataclasses import dataclass

from slim.graph import Mode
from slim.verifier.comparison import Comparison


@dataclass(frozen=True)
class Decision:
    """What became of one stored tensor, and of the node that reads it."""

    node: str
    op: str
    weight: str
    mode: Mode
    activation_bits: int | None
    """8 or 16 where the node computes on integers."""
    stored_as: str
    stored_bytes: int
    """Without its scales."""
    sqnr_db: float | None
    """Of the layer's own output, from rounding its weight; of the weight itself without data."""
    reason: str
    """Why it is stored wider than asked, or computes in float; empty if neither."""


@dataclass(frozen=True)
class Attempt:
    plan: str
    file_bytes: int
    sqnr_db: float
    speedup: float
    failures: tuple[str, ...]
    chosen: bool


@dataclass(frozen=True)
class Quantized(Comparison):
    output: str | None
    """None if nothing was written."""
    c_array: str | None
    target: str
    plan: str
    calibration_samples: int
    expected_drop: float | None
    """Points of accuracy that a classifier is expected to lose, as the guard estimates them."""
    attempts: tuple[Attempt, ...]
    decisions: tuple[Decision, ...]
    failures: tuple[str, ...]
    passed: bool
