"""What all renderers need to know of cells and tables."""

from collections.abc import Sequence

from slim.report.document import Cell, Figure, Table
from slim.report.escaping import printable


def text_of(cell: Cell) -> str:
    if isinstance(cell, str):
        return printable(cell)
    return printable(cell.text) if isinstance(cell, Figure) else f"{cell:,}"


def number_of(cell: Cell) -> float | None:
    if isinstance(cell, str):
        return None
    return cell.value if isinstance(cell, Figure) else cell


def numeric_columns(table: Table) -> list[bool]:
    """Which columns hold figures, and so align to the right."""
    return [any(not isinstance(row[at], str) for row in table.rows) for at in range(len(table.columns))]


def on_screen(table: Table) -> tuple[Sequence[Sequence[Cell]], str]:
    """The rows that a terminal or Markdown shows, and the line that stands for the others."""
    rows = table.rows[: table.screen_rows]
    left_out = len(table.rows) - len(rows)
    return rows, f"... and {left_out:,} more" if left_out else ""


def laid_out(rows: Sequence[Sequence[str]], to_right: Sequence[bool], style: str = "plain") -> str:
    """The rows in aligned columns. In the "pipe" style, the first is a Markdown header."""
    from tabulate import tabulate  # not needed with --json

    if not rows:
        return ""
    headers = "firstrow" if style == "pipe" else ()
    alignment = ["right" if right else "left" for right in to_right]
    return tabulate(rows, headers, style, disable_numparse=True, colalign=alignment, preserve_whitespace=True)
