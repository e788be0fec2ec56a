"""What a command has to say, in a form that every output format renders. All strings are plain text."""

from dataclasses import dataclass
from typing import Literal, TypeAlias


@dataclass(frozen=True, slots=True)
class Figure:
    """A value as people read it ("1.2 MB") and as a number for CSV and sorting."""

    text: str
    value: float | None


class Shortened(str):
    """Text that was cut to fit a screen. CSV, and HTML's tooltips and filter, use the whole of it."""

    whole: str


Cell: TypeAlias = str | int | Figure


@dataclass(frozen=True)
class Facts:
    title: str
    rows: tuple[tuple[str, Cell], ...]


@dataclass(frozen=True)
class Table:
    title: str
    columns: tuple[str, ...]
    rows: tuple[tuple[Cell, ...], ...]
    screen_rows: int | None = None
    """How many rows the terminal and Markdown show; None for all, 0 to keep the table to CSV and HTML."""
    is_main: bool = False
    """The one table that a CSV report holds."""


@dataclass(frozen=True)
class Notes:
    title: str
    lines: tuple[str, ...]


@dataclass(frozen=True)
class Treemap:
    title: str
    bytes_by_name: tuple[tuple[str, int], ...]
    """Tensor names, which are nested into modules at "/", or at "." if they have none."""


@dataclass(frozen=True, slots=True)
class ArenaBlock:
    name: str
    first_step: int
    last_step: int
    offset: int
    bytes: int


@dataclass(frozen=True)
class MemoryChart:
    title: str
    steps: tuple[str, ...]
    live_bytes: tuple[int, ...]
    blocks: tuple[ArenaBlock, ...]


@dataclass(frozen=True)
class LatencyChart:
    title: str
    milliseconds: tuple[tuple[str, tuple[float, ...]], ...]
    """Every timed run, per series."""


@dataclass(frozen=True)
class BeforeAfter:
    title: str
    rows: tuple[tuple[str, Figure, Figure], ...]


@dataclass(frozen=True)
class Outcome:
    """One test case of a JUnit report."""

    suite: str
    name: str
    status: Literal["pass", "fail"]
    detail: str


Chart: TypeAlias = Treemap | MemoryChart | LatencyChart | BeforeAfter
"""Drawn in HTML, and left out elsewhere."""
Section: TypeAlias = Facts | Table | Notes | Chart


@dataclass(frozen=True)
class Document:
    title: str
    sections: tuple[Section, ...]
    outcomes: tuple[Outcome, ...] = ()
