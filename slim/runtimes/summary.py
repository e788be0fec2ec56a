"""The result of `slim kernels`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from slim.runtimes.audit import Audit
from slim.runtimes.records import Gap, Use

MAX_RARE_NODES = 2


@dataclass(frozen=True)
class Kernel:
    op: str
    variants: tuple[str, ...]
    """Its versions, opsets or kernel classes."""
    node_count: int
    models: tuple[Path, ...]
    rare_nodes: tuple[str, ...]
    """The nodes that need it if they are only one or two: without them, the kernel could go."""


@dataclass(frozen=True)
class Kernels:
    runtime: str
    models: tuple[Path, ...]
    kernels: tuple[Kernel, ...]
    gaps: tuple[Gap, ...]
    arena_bytes: int | None
    """For TFLite Micro: what the most demanding model needs. If that is unknown, a note says why."""
    files: tuple[Path, ...]
    flags: tuple[str, ...]
    audits: tuple[Audit, ...]
    notes: tuple[str, ...]
    passed: bool


def kernels_of(uses: Sequence[Use]) -> tuple[Kernel, ...]:
    by_op = defaultdict(list)
    for use in uses:
        by_op[use.op].append(use)
    return tuple(_kernel(op, found) for op, found in sorted(by_op.items()))


def _kernel(op: str, uses: Sequence[Use]) -> Kernel:
    nodes = tuple(use.node for use in uses if use.node is not None)
    return Kernel(
        op,
        variants=tuple(sorted({use.variant for use in uses if use.variant})),
        node_count=len(nodes),
        models=tuple(dict.fromkeys(use.model for use in uses)),
        rare_nodes=nodes if len(nodes) <= MAX_RARE_NODES else (),
    )
