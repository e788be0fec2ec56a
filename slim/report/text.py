"""A document for the terminal."""

from collections.abc import Sequence

from slim.report.cells import numeric_columns, on_screen, text_of
from slim.report.document import Document, Facts, Notes, Section, Table
from slim.report.escaping import printable


def render(document: Document) -> str:
    blocks = [printable(document.title)]
    for section in document.sections:
        if lines := _lines(section):
            heading = [printable(section.title)] if section.title else []
            blocks.append("\n".join([*heading, *(f"  {line}".rstrip() for line in lines)]))
    return "\n\n".join(blocks) + "\n"


def _lines(section: Section) -> list[str]:
    if isinstance(section, Facts):
        return _aligned([[printable(name), text_of(cell)] for name, cell in section.rows], [False, False])
    if isinstance(section, Notes):
        return [printable(line) for line in section.lines]
    if isinstance(section, Table):
        rows, rest = on_screen(section)
        if rows:
            texts = [[text_of(cell) for cell in row] for row in (section.columns, *rows)]
            return _aligned(texts, numeric_columns(section)) + [rest] * bool(rest)
    return []


def _aligned(rows: Sequence[Sequence[str]], to_right: Sequence[bool]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            text.rjust(width) if right else text.ljust(width)
            for text, width, right in zip(row, widths, to_right, strict=True)
        )
        for row in rows
    ]
