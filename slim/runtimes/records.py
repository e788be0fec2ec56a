"""What every runtime's module offers, and the records that it fills."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, TypeAlias

from slim.graph import Array, Feeds, Model
from slim.runtimes.images import Image

Platform: TypeAlias = Literal["arm", "amd64"]
Coverage: TypeAlias = dict[str, set[str]]
"""By kernel: the versions or types that a selection has it for, in words; empty if it has it for all."""


@dataclass(frozen=True)
class Options:
    folder: Path
    """Where the files will be, for the flags that name them."""
    platform: Platform = "arm"
    source: Path | None = None
    """The source tree of the runtime that the user builds."""


@dataclass(frozen=True, slots=True)
class Use:
    """One node's need of a kernel."""

    op: str
    variant: str
    model: Path
    node: str | None
    """None if the file only lists the op."""


@dataclass(frozen=True)
class Gap:
    """An op that selecting kernels does not provide."""

    op: str
    kind: Literal["no_kernel", "version", "operands", "custom", "flex"]
    remedy: str

    @property
    def is_error(self) -> bool:
        """The others the user can link in beside the selection."""
        return self.kind not in ("custom", "flex")


@dataclass(frozen=True)
class Build:
    """A runtime's selection for some models."""

    uses: Sequence[Use]
    gaps: Sequence[Gap]
    selection: str = ""
    """The text of the runtime's `selection_file`."""
    side_files: Mapping[str, Path] = field(default_factory=dict)
    """By their names in the output folder."""
    converted: Mapping[Path, Path] = field(default_factory=dict)
    """By model: the file that the runtime loads in its place."""
    flags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    arena_bytes: int | None = None
    arena_notes: tuple[str, ...] = ()
    """How the arena is known, or why it is not."""

    @property
    def ops(self) -> set[str]:
        return {use.op for use in self.uses}


@dataclass(frozen=True)
class Holding:
    """Kernel code found in a binary: one source file or class, which may serve several ops."""

    name: str
    ops: tuple[str, ...]
    bytes: int | None
    """Of the symbols named after it, so without shared code; None if the binary has no such symbols."""
    is_exported: bool


@dataclass(frozen=True)
class Inventory:
    """What a binary shows of its kernels."""

    evidence: Literal["symbols", "strings"]
    """Symbols name each op. Strings name a file or class, not which of its ops are there."""
    holdings: Sequence[Holding]
    missing: Sequence[str]
    """Needed, and shown not to be there."""
    registered: frozenset[str] | None = None
    """The ops of the selection that it was built with, where it says so."""
    registers_all: bool = True
    """Unneeded kernels are there because the runtime registers them, and not through the linker's fault."""
    strays: int = 0
    """How many unneeded holdings a good build may show, because kernels borrow each other's code."""
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Loadable:
    """A model as a library's C API takes it."""

    file: Path
    inputs: Mapping[str, Any]
    outputs: Mapping[str, Any]
    """By port name: the name or position that the API knows it by."""


@dataclass(frozen=True)
class Library:
    """How to run a model in a shared library."""

    entry_point: str
    loadable: Callable[[Model, Build], Loadable]
    run: Callable[[Path, Loadable, Sequence[Feeds]], list[dict[str, Array]]]
    """The outputs of each feed. It may crash the process."""


@dataclass(frozen=True)
class Runtime:
    name: str
    family: str
    """Of the model formats that it runs."""
    selection_file: str
    select: Callable[[Sequence[Model], Options], Build]
    read: Callable[[str], Coverage]
    """From a selection's text; empty if that is not for this runtime."""
    inspect: Callable[[Image, Build], Inventory | None]
    """None if the binary shows no sign of this runtime."""
    how_to_select: str
    """The fix for a binary that registers every kernel."""
    library: Library | None = None
