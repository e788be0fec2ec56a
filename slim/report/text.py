"""A document for the terminal."""

from slim.report.cells import laid_out, numeric_columns, on_screen, text_of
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
        return laid_out(
            [[text_of(cell) for cell in row] for row in section.rows], [False, False]
        ).splitlines()
    if isinstance(section, Notes):
        return [printable(line) for line in section.lines]
    if isinstance(section, Table):
        rows, rest = on_screen(section)
        if rows:
            texts = [[text_of(cell) for cell in row] for row in (section.columns, *rows)]
            return laid_out(texts, numeric_columns(section)).splitlines() + [rest] * bool(rest)
    return []
