"""Protobuf's wire format, for finding and replacing fields without parsing or copying a whole message."""

import mmap
from collections.abc import Callable, Iterator, Mapping, Sized
from typing import NamedTuple, TypeAlias, TypeVar

Bytes: TypeAlias = bytes | memoryview | mmap.mmap
Schema: TypeAlias = Mapping[str, Mapping[int, str]]
"""For each message type, the type of each field that leads towards the messages of interest."""
Piece = TypeVar("Piece", bound=Sized)

VARINT, FIXED64, DELIMITED, FIXED32 = 0, 1, 2, 5
MAX_MESSAGE_BYTES = (1 << 31) - 1
MAX_DEPTH = 100
"""Protobuf's own parsers go no deeper."""


class WireError(ValueError):
    """The bytes are not a whole protobuf message."""


class Field(NamedTuple):
    number: int
    kind: int
    start: int
    """Where its tag begins."""
    body: int
    """Where its value begins, after any length."""
    end: int


def read_varint(data: Bytes, at: int) -> tuple[int, int]:
    """The unsigned value, and the position after it."""
    value = shift = 0
    while at < len(data) and shift < 70:
        byte = data[at]
        at += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, at
        shift += 7
    raise WireError(f"the number before byte {at:,} has no end")


def varint(value: int) -> bytes:
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def header(number: int, length: int) -> bytes:
    """What precedes a string, bytes or message field of this length."""
    return varint(number << 3 | DELIMITED) + varint(length)


def field_at(data: Bytes, start: int) -> Field:
    """The field as its tag and length declare it, even if the data ends before it does."""
    # Most fields are short messages or strings, with one byte each for the tag and the length.
    tag, length = (data[start], data[start + 1]) if start + 1 < len(data) else (0, 0)
    if 7 < tag < 0x80 and tag & 7 == DELIMITED and length < 0x80:
        return Field(tag >> 3, DELIMITED, start, start + 2, start + 2 + length)
    tag, body = read_varint(data, start)
    number, kind = tag >> 3, tag & 7
    if number == 0 or kind not in (VARINT, FIXED64, DELIMITED, FIXED32):
        raise WireError(f"byte {start:,} begins no field")
    if kind == DELIMITED:
        length, body = read_varint(data, body)
        return Field(number, kind, start, body, body + length)
    end = read_varint(data, body)[1] if kind == VARINT else body + (8 if kind == FIXED64 else 4)
    return Field(number, kind, start, body, end)


def fields(data: Bytes, start: int = 0, end: int | None = None) -> Iterator[Field]:
    end = len(data) if end is None else end
    while start < end:
        field = field_at(data, start)
        if field.end > end:
            raise WireError(f"the field at byte {start:,} lacks its last {field.end - end:,} bytes")
        yield field
        start = field.end


def rewrite(
    data: Bytes,
    schema: Schema,
    root: str,
    may_change: Callable[[Field], bool],
    replace: Callable[[Field], list[Piece]],
) -> list[Piece | bytes]:
    """The message in pieces, with a new body for each field whose type is not itself a key of `schema`.

    Only fields that pass `may_change` are entered or replaced. Pieces need only a length in bytes.
    """

    def enter(message: str, start: int, end: int, depth: int) -> list:
        if depth > MAX_DEPTH:
            raise WireError(f"messages nest more than {MAX_DEPTH} deep")
        pieces: list = []
        body: list
        children, copied = schema[message], start
        for field in fields(data, start, end):
            child = children.get(field.number)
            if child and field.kind == DELIMITED and may_change(field):
                body = enter(child, field.body, field.end, depth + 1) if child in schema else replace(field)
                pieces += [data[copied : field.start], header(field.number, sum(map(len, body))), *body]
                copied = field.end
        return [*pieces, data[copied:end]]

    return enter(root, 0, len(data), 0)
