"""A document's main table as CSV, with figures as plain numbers."""

import csv
import io
import re

from slim.report.cells import number_of, text_of
from slim.report.document import Cell, Document, Facts, Shortened, Table

_FORMULA = re.compile(r"\s*(?![-+]\d+(\.\d+)?%?$)[-+=@]")


def render(document: Document) -> str:
    content = io.StringIO()
    table = _main_table(document)
    writer = csv.writer(content, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([_value(cell) for cell in row] for row in (table.columns, *table.rows))
    return content.getvalue()


def _main_table(document: Document) -> Table:
    for section in document.sections:
        if isinstance(section, Table) and section.is_main:
            return section
    facts = (row for section in document.sections if isinstance(section, Facts) for row in section.rows)
    return Table("", ("Name", "Value"), tuple(facts))


def _value(cell: Cell) -> str | float | None:
    if not isinstance(cell, str):
        return number_of(cell)
    text = text_of(cell.whole if isinstance(cell, Shortened) else cell)
    # A spreadsheet would run it as a formula; the apostrophe marks it as text.
    return f"'{text}" if _FORMULA.match(text) else text
