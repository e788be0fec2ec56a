"""What `slim check` reports."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from slim.analyzer.records import Analysis


@dataclass(frozen=True)
class Verdict:
    subject: str
    """A model's or a runtime's path, or "total"."""
    limit: str
    """Its key in slim.toml, or "readable" for a file that could not be used."""
    status: Literal["pass", "fail", "unknown", "error"]
    """Only "pass" passes. "unknown" is a figure that could not be established, "error" bad input."""
    message: str
    value: float | None = None
    allowed: float | None = None
    baseline: float | None = None
    causes: tuple[str, ...] = ()
    advice: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    """Those that the advice names."""
    quantity: str | None = None
    """For a static limit: size, compressed_size, parameters, macs, memory or ram."""
    runs_ms: tuple[float, ...] = field(default=(), repr=False)

    @property
    def excess(self) -> int:
        return int((self.value or 0) - (self.allowed or 0))


@dataclass(frozen=True)
class Check:
    passed: bool
    verdicts: tuple[Verdict, ...]
    config: Path | None
    written: tuple[Path, ...] = ()
    notes: tuple[str, ...] = ()
    inputs: tuple[Path, ...] = field(default=(), repr=False)
    """Files that a report must not replace."""
    models: tuple[Analysis, ...] = field(default=(), repr=False)
