"""What `slim prune` reports."""

from dataclasses import dataclass

from slim.transformer.prune.confirm import Confirmation


@dataclass(frozen=True)
class Step:
    description: str
    count: int


@dataclass(frozen=True)
class Footprint:
    file_bytes: int
    nodes: int
    activation_peak_bytes: int | None
    ops: dict[str, int]


@dataclass(frozen=True)
class Pruned:
    model: str
    output: str | None
    """None if nothing was written."""
    before: Footprint
    after: Footprint
    bytes_saved: int
    steps: tuple[Step, ...]
    kernels_removed: tuple[str, ...]
    """Ops that the original has and the result does not."""
    kernels_added: tuple[str, ...]
    checks: tuple[Confirmation, ...]
    """One per signature; none for a plain copy, or where the original cannot be run."""
    failure: str | None
    """Why the result is not to be trusted. It is written all the same only with `force`."""
    notes: tuple[str, ...]
