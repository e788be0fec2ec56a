"""CSV and TSV files as a header and rows, however a spreadsheet or a script saved them."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

from bs4.dammit import UnicodeDammit

from slim.errors import InputError

Row: TypeAlias = tuple[int, list[str]]
"""A line number and its cells."""

_SEPARATORS = "\t;,|"
_ROWS_TO_JUDGE_BY = 200
_NUMBER = re.compile(
    r"[-+\N{MINUS SIGN}]?(\d[\d.,]*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)", re.IGNORECASE
)


@dataclass(frozen=True)
class Sheet:
    path: Path
    header: list[str]
    """In a file without one, the columns' numbers from 1."""
    rows: list[Row]
    separator: str


def read_text(path: Path) -> str:
    """By its byte order mark, else as UTF-8, else as Windows-1252. Statistics misread short files."""
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not text; save it as UTF-8")
    return text


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def read_sheet(path: Path) -> Sheet:
    text = re.sub(r"\r\n?", "\n", read_text(path))
    text = re.sub(r'\A"?sep=."?.*', "", text)  # Excel's hint; the line stays, to keep the numbering
    separator = _separator(path, text)
    rows = _without_title(_rows(path, text, separator))
    if not rows:
        raise InputError(f"{path} holds no samples; give a table with one per row")
    first = rows[0][1]
    width = max(at + 1 for _, cells in rows[:_ROWS_TO_JUDGE_BY] for at, cell in enumerate(cells) if cell)
    width = min(width, len(first))
    for line, cells in rows:
        if any(cells[width:]):
            raise InputError(
                f"{path}, line {line}: more than {width} cells; quote any text that holds {separator!r}"
            )
    rows = [(line, (cells + [""] * width)[:width]) for line, cells in rows]
    if len(rows) > 1 and _is_header(rows[0][1]) and "label" in map(str.casefold, rows[1][1]):
        del rows[0]  # a header above the header, which groups its columns
    if len(rows) > 2 and rows[-1][1][0].casefold() in ("total", "grand total"):
        del rows[-1]
    if _is_header(rows[0][1]):
        return Sheet(path, rows[0][1], [row for row in rows[1:] if row[1] != rows[0][1]], separator)
    return Sheet(path, [str(number + 1) for number in range(width)], rows, separator)


def _separator(path: Path, text: str) -> str:
    """The one that splits most of the first lines into equally many cells."""
    lines = [line for line in text.split("\n", _ROWS_TO_JUDGE_BY)[:_ROWS_TO_JUDGE_BY] if line.strip()]
    lines = [re.sub(r'"[^"]*"', "x", line) for line in lines]

    def agreement(separator: str) -> int:
        counts = Counter(line.count(separator) for line in lines).most_common(1)
        return counts[0][1] if counts and counts[0][0] else 0

    usual = "\t" if path.suffix.lower() == ".tsv" else ","
    best = max(_SEPARATORS, key=agreement)
    if path.suffix.lower() == ".txt" and not agreement(best):
        return " "
    # A single column of text holds separators too, but its header does not.
    has_header = bool(lines) and best in lines[0]
    return best if agreement(best) > len(lines) / 2 and (has_header or best != "," or usual == ",") else usual


def _rows(path: Path, text: str, separator: str) -> list[Row]:
    reader = csv.reader(
        io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=separator == "\t"
    )
    try:
        rows = [(reader.line_num, cells) for cells in reader]
        is_quoted = not any("\t" in cell and "\n" in cell for _, cells in rows for cell in cells)
    except csv.Error as error:
        if separator != "\t":
            raise InputError(f"{path}, line {reader.line_num}: {error}; check its quotes") from error
        is_quoted = False
    # Spreadsheets quote cells in TSV files, whereas text corpora such as GLUE leave quotes as they come.
    if separator == "\t" and not is_quoted:
        rows = [(at, line.split("\t")) for at, line in enumerate(text.split("\n"), 1)]
    rows = [(line, [cell.strip() for cell in cells]) for line, cells in rows]
    return [row for row in rows if any(row[1])]


def _without_title(rows: list[Row]) -> list[Row]:
    """Drops the title and comment lines above the table, which fill fewer cells than its rows."""
    filled = [sum(map(bool, cells)) for _, cells in rows[:_ROWS_TO_JUDGE_BY]]
    usual = Counter(reversed(filled)).most_common(1)[0][0] if rows else 0

    def starts_table(at: int) -> bool:
        cells = rows[at][1]
        # pandas leaves the header of its index column empty.
        return filled[at] + (not cells[0]) >= usual or any(map(is_number, cells))

    return rows[next((at for at in range(len(filled)) if starts_table(at)), 0) :]


def _is_header(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if is_number(cell)]
    is_pandas_default = len(numbers) > 2 and numbers == [str(at) for at in range(len(numbers))]
    return is_pandas_default or (not numbers and (len(cells) > 1 or " " not in cells[0]))
