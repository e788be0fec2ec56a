"""The columns of a CSV or TSV file as inputs and labels."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from slim.errors import InputError
from slim.graph import Array, Port
from slim.samples.delimited import Sheet, is_number, read_sheet
from slim.samples.names import LABEL_NAMES, required_ports
from slim.samples.ports import describe
from slim.samples.preprocessing import Preprocessing
from slim.samples.records import Part
from slim.samples.text import Text, takes_text, text_parts

_LABEL_COLUMNS = (*LABEL_NAMES, "target", "class")
_INDEX_COLUMNS = ("", "id", "idx", "index", "unnamed: 0")
_TRUTHS = {"true": "1", "false": "0"}
_GROUPING = re.compile(r"(?<=\d)[\s'](?=\d{3}(?!\d))")
# The headers of sentence pairs in GLUE and its like.
_PAIR = re.compile(r"(\w+)[1a]\t\1[2b]|premise\thypothesis|(question|query)\t\w+", re.IGNORECASE)


def table_parts(path: Path, ports: Sequence[Port], preprocessing: Preprocessing) -> list[Part]:
    sheet = read_sheet(path)
    if not sheet.rows:
        raise InputError(f"{path} holds a header but no samples; give a table with one per row")
    names = [name.casefold() for name in sheet.header]
    by_input = {
        port.name: names.index(port.name.casefold()) for port in ports if port.name.casefold() in names
    }
    is_by_input = len(by_input) > 1 and all(port.name in by_input for port in required_ports(ports))
    columns = (
        list(by_input.values()) if is_by_input else [_find(sheet, name) for name in preprocessing.columns]
    )
    label = _label_column(sheet, preprocessing, columns)
    others = [at for at, name in enumerate(names) if at != label and name not in _INDEX_COLUMNS]
    labels = None if label is None else _labels(sheet, label)
    notes: tuple[str, ...] = ()
    if takes_text(ports, preprocessing) and not is_by_input:
        parts = text_parts(_texts(sheet, columns or _text_columns(sheet, others)), ports, preprocessing)
        return parts if labels is None else [replace(p, label=n) for p, n in zip(parts, labels, strict=True)]
    if is_by_input:
        arrays = {
            port.name: (_strings if port.dtype == "string" else _numbers)(sheet, by_input[port.name])
            for port in ports
            if port.name in by_input
        }
    else:
        port = required_ports(ports)[0]
        if not columns:
            columns = _without_remarks(sheet, others, port)
            notes = (f"The model is fed these columns, in the file's order: {_listed(sheet, columns)}.",)
        arrays = {port.name: _features(sheet, columns, port)}
    label_name = next(name for name in LABEL_NAMES if name not in arrays)
    return [Part(str(path), arrays if labels is None else arrays | {label_name: labels}, notes=notes)]


def _find(sheet: Sheet, name: str) -> int:
    for at, header in enumerate(sheet.header):
        if header.casefold() == name.strip().casefold():
            return at
    raise InputError(
        f"{sheet.path} has no column {name!r}; it has: {_listed(sheet, range(len(sheet.header)))}"
    )


def _listed(sheet: Sheet, columns: Sequence[int]) -> str:
    return ", ".join(sheet.header[at] for at in columns[:12]) + ", ..." * (len(columns) > 12)


def _label_column(sheet: Sheet, preprocessing: Preprocessing, taken: list[int]) -> int | None:
    if preprocessing.label_column is not None:
        return _find(sheet, preprocessing.label_column)
    free = {name.casefold(): at for at, name in enumerate(sheet.header) if at not in taken}
    if "x" in free:  # then y is a coordinate
        free.pop("y", None)
    return next((free[name] for name in _LABEL_COLUMNS if name in free), None)


def _labels(sheet: Sheet, column: int) -> Array | None:
    cells = _strings(sheet, column)
    if not any(cells):
        return None
    return _numbers(sheet, column) if any(is_number(cell) or not cell for cell in cells) else cells


def _strings(sheet: Sheet, column: int) -> Array:
    return np.array([cells[column] for _, cells in sheet.rows], object)


def _text_columns(sheet: Sheet, columns: list[int]) -> list[int]:
    found = [at for at in columns if not all(is_number(cell) or not cell for cell in _strings(sheet, at))]
    if not found:
        raise InputError(f"{sheet.path} has no column of text; add one, or leave out --tokenizer")
    if len(found) > 1 and not _PAIR.fullmatch("\t".join(sheet.header[at] for at in found)):
        raise InputError(
            f"{sheet.path} has {len(found)} columns of text ({_listed(sheet, found)}); "
            "name one, or the two of a pair, with --column"
        )
    return found


def _texts(sheet: Sheet, columns: list[int]) -> list[tuple[str, Text]]:
    if len(columns) > 2:
        raise InputError("a tokenizer takes one text or a pair; give --column once or twice")
    first, last = columns[0], columns[-1]
    return [
        (f"{sheet.path}, line {line}", cells[first] if first == last else (cells[first], cells[last]))
        for line, cells in sheet.rows
    ]


def _row_dims(port: Port, width: int) -> tuple[int | str | None, ...]:
    dims = port.dims or (None, None)
    return dims[1:] if len(dims) > 1 else (dims if dims[0] == width else ())


def _without_remarks(sheet: Sheet, columns: list[int], port: Port) -> list[int]:
    """Columns without any number are left out if just that makes the table fit the input."""
    numeric = [at for at in columns if any(is_number(c) or c.lower() in _TRUTHS for c in _strings(sheet, at))]
    sizes = [dim if isinstance(dim, int) else -1 for dim in _row_dims(port, len(numeric))]
    return numeric if -1 not in sizes and math.prod(sizes) == len(numeric) else columns


def _features(sheet: Sheet, columns: list[int], port: Port) -> Array:
    """A row's cells fill one sample in row-major order."""
    values = [_numbers(sheet, at) for at in columns]
    row = _row_dims(port, len(columns))
    sizes = [dim for dim in row if isinstance(dim, int)]
    if not values or (len(sizes) == len(row) and math.prod(sizes) != len(columns)):
        raise InputError(
            f"{sheet.path} has {len(columns)} columns to feed ({_listed(sheet, columns)}), but the input "
            f"{describe(port)} takes {math.prod(sizes)}; "
            "name the labels with --label-column, or those to feed with --column"
        )
    table = np.stack(values, 1)
    return table.reshape(-1, *sizes) if len(sizes) == len(row) else table


def _numbers(sheet: Sheet, column: int) -> Array:
    texts = [cells[column] for _, cells in sheet.rows]
    try:
        values = np.array(texts, np.float64)
    except ValueError:
        texts = [_GROUPING.sub("", text.replace("\N{MINUS SIGN}", "-")) for text in texts]
        has_comma = any(
            re.fullmatch(r"-?(0?,\d+|\d+,(\d{1,2}|\d{4,})|[\d.]+\.\d{3},\d+)(e.*)?", t, re.I) for t in texts
        )
        has_point = any("." in text for text in texts)
        values = np.array([_spelled_number(text, has_comma, has_point) for text in texts])
    if not np.isfinite(values).all():
        line, cells = sheet.rows[int(np.argmin(np.isfinite(values)))]
        found = f"holds {cells[column][:40]!r}" if cells[column] else "is empty"
        raise InputError(
            f"{sheet.path}, line {line}: column {sheet.header[column]!r} {found}; write plain finite numbers "
            "such as 1234.5, choose columns with --column, or give --tokenizer for text"
        )
    return values


def _spelled_number(text: str, has_decimal_comma: bool, has_point: bool) -> float:
    """NaN for what is no number, or for 1,234 in a column that does not show what its commas mean."""
    text = _TRUTHS.get(text.lower(), text)
    if has_decimal_comma and re.fullmatch(r"[-+]?(\d*|\d{1,3}(\.\d{3})+)(,\d+)?(e.*)?", text, re.I):
        text = text.replace(".", "").replace(",", ".")
    elif has_point and re.fullmatch(r"[-+]?\d{1,3}(,\d{3})+(\.\d*)?", text):
        text = text.replace(",", "")
    try:
        return float(text)
    except ValueError:
        return math.nan
