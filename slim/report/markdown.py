"""A document as GitHub-flavoured Markdown, for a pull request or a job summary."""

import html
import re

from slim.report.cells import laid_out, numeric_columns, on_screen, text_of
from slim.report.document import Cell, Document, Facts, Notes, Section, Table

# An underscore inside a word is no markup, and tensor names are full of them. The rest starts a link.
_MARKUP = re.compile(r"[\\`*\[\]|~#$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.")
_LIST_MARKER = re.compile(r"^(\d*)([-+.)])(?=[\s-]|$)")


def render(document: Document) -> str:
    blocks = [f"## {_escaped(document.title)}"]
    for section in document.sections:
        if body := _body(section):
            blocks += [f"### {_escaped(section.title)}", body] if section.title else [body]
    return "\n\n".join(blocks) + "\n"


def _body(section: Section) -> str:
    if isinstance(section, Facts):
        return "\n".join(f"- {_item(name)}: {_escaped(cell)}" for name, cell in section.rows)
    if isinstance(section, Notes):
        return "\n".join(f"- {_item(line)}" for line in section.lines if line.strip())
    if isinstance(section, Table):
        rows, rest = on_screen(section)
        if rows:
            texts = [[_escaped(cell) for cell in row] for row in (section.columns, *rows)]
            return f"{laid_out(texts, numeric_columns(section), 'pipe')}\n\n{rest}".rstrip()
    return ""


def _item(text: str) -> str:
    return _LIST_MARKER.sub(r"\1\\\2", _escaped(text))


def _escaped(cell: Cell) -> str:
    return html.escape(_MARKUP.sub(r"\\\g<0>", text_of(cell).strip()), quote=False)
