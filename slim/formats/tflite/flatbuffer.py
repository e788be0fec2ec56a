"""The FlatBuffers wire format: a reader that checks every offset, and a writer that shares what repeats.

The generated classes do neither, and they copy every weight, so they serve only for op options.
"""

import struct
from collections.abc import Hashable, Iterator, Sequence
from typing import Any, TypeAlias

_SCALARS = {code: struct.Struct("<" + code) for code in "bBHiIqQf"}
_OFFSET = _SCALARS["I"]

Chunk: TypeAlias = bytes | memoryview


class Damaged(Exception):
    """The file breaks the format's rules. The message says how."""


class Reader:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self._vectors: dict[tuple[int, str], Any] = {}
        # Distinct vectors cannot overlap, so this bounds the work that a damaged file can cause.
        self._unread = len(data)

    def root(self) -> "Table":
        return Table(self, self.follow(0))

    def follow(self, position: int) -> int:
        return position + _OFFSET.unpack_from(self.data, position)[0]

    def span(self, position: int, item_bytes: int) -> memoryview:
        size = _OFFSET.unpack_from(self.data, position)[0] * item_bytes
        if position + 4 + size > len(self.data):
            raise Damaged("a list runs past the end of the file")
        return self.data[position + 4 : position + 4 + size]

    def decode(self, position: int, code: str) -> tuple[Any, ...]:
        span = self.span(position, struct.calcsize(code))
        self._unread -= len(span)
        if self._unread < 0:
            raise Damaged("its lists overlap")
        return struct.unpack(f"<{len(span) // struct.calcsize(code)}{code}", span)

    def vector(self, position: int, code: str) -> tuple[Any, ...]:
        if (position, code) not in self._vectors:
            self._vectors[position, code] = self.decode(position, code)
        return self._vectors[position, code]


class Table:
    """Fields are addressed by their slot in the schema. A read past the end raises `struct.error`."""

    __slots__ = ("_reader", "_size", "position", "slots")

    def __init__(self, reader: Reader, position: int) -> None:
        self._reader, self.position = reader, position
        vtable = position - _SCALARS["i"].unpack_from(reader.data, position)[0]
        size = _SCALARS["H"].unpack_from(reader.data, vtable)[0] if vtable >= 0 else 0
        if not 4 <= size <= 256:
            raise Damaged("a table has no valid layout")
        layout = struct.unpack_from(f"<{size // 2 - 1}H", reader.data, vtable + 2)
        self._size, self.slots = layout[0], layout[1:]

    def fields(self) -> bytes:
        """All fields as they are stored."""
        return bytes(self._reader.data[self.position + 4 : self.position + self._size])

    def _target(self, slot: int) -> int:
        offset = self.slots[slot] if slot < len(self.slots) else 0
        return offset and self._reader.follow(self.position + offset)

    def scalar(self, slot: int, code: str, default: int = 0) -> int:
        offset = self.slots[slot] if slot < len(self.slots) else 0
        return _SCALARS[code].unpack_from(self._reader.data, self.position + offset)[0] if offset else default

    def vector(self, slot: int, code: str) -> tuple[Any, ...]:
        return self._reader.vector(position, code) if (position := self._target(slot)) else ()

    def length(self, slot: int) -> int:
        """Of a list of tables, none of which is read."""
        return len(self._reader.span(position, 4)) // 4 if (position := self._target(slot)) else 0

    def blob(self, slot: int) -> memoryview:
        return self._reader.span(position, 1) if (position := self._target(slot)) else memoryview(b"")

    def text(self, slot: int) -> str:
        return self.vector(slot, "s")[0].decode(errors="replace") if self._target(slot) else ""

    def table(self, slot: int) -> "Table | None":
        return Table(self._reader, position) if (position := self._target(slot)) else None

    def tables(self, slot: int) -> Iterator["Table"]:
        position = self._target(slot)
        offsets = self._reader.decode(position, "I") if position else ()
        return (Table(self._reader, position + 4 + 4 * at + offset) for at, offset in enumerate(offsets))


class Reference(int):
    """Something already written, as its distance from the end of the file."""


Field: TypeAlias = Reference | tuple[str, int] | None
"""A reference, a scalar with its `struct` code, or None for the default."""


class Writer:
    """Writes back to front, since offsets only point forward. Large data is referred to, not copied."""

    def __init__(self) -> None:
        self._chunks: list[Chunk] = []
        self._size = 0
        self._written: dict[Hashable, Reference] = {}

    def _prepend(self, alignment: int, *parts: Chunk) -> Reference:
        size = sum(map(len, parts))
        padding = -(self._size + size) % alignment
        self._chunks += [bytes(padding), *reversed(parts)]
        self._size += padding + size
        return Reference(self._size)

    def data(self, data: Chunk, alignment: int, item_bytes: int = 1, end: bytes = b"") -> Reference:
        """A vector whose items start at a multiple of `alignment`."""
        self._prepend(max(alignment, 4), data, end)
        return self._prepend(4, _OFFSET.pack(len(data) // item_bytes))

    def vector(self, code: str, values: Sequence[Any]) -> Reference:
        key = (code, struct.pack(f"<{len(values)}{code}", *values))
        if key not in self._written:
            self._written[key] = self.data(key[1], struct.calcsize(code), struct.calcsize(code))
        return self._written[key]

    def text(self, text: str) -> Reference:
        if text not in self._written:
            self._written[text] = self.data(text.encode(), 4, end=b"\0")
        return self._written[text]

    def tables(self, tables: Sequence[Reference]) -> Reference:
        first = self._size + -self._size % 4 + 4 * len(tables)
        offsets = [first - 4 * at - table for at, table in enumerate(tables)]
        return self.data(struct.pack(f"<{len(offsets)}I", *offsets), 4, 4)

    def table(self, *fields: Field) -> Reference:
        """One field per slot of the schema."""
        if fields in self._written:
            return self._written[fields]
        present = [
            (slot, "I" if isinstance(field, Reference) else field[0], field)
            for slot, field in enumerate(fields)
            if field is not None
        ]
        present.sort(key=lambda entry: -_SCALARS[entry[1]].size)
        alignment = 8 if present and _SCALARS[present[0][1]].size == 8 else 4
        slots, size = [0] * (max((slot for slot, _, _ in present), default=-1) + 1), alignment
        for slot, code, _ in present:
            slots[slot] = size
            size += _SCALARS[code].size
        vtable = (None, struct.pack(f"<{len(slots) + 2}H", 2 * len(slots) + 4, size, *slots))
        if vtable not in self._written:
            self._written[vtable] = self._prepend(2, vtable[1])
        start = self._size + size + -(self._size + size) % alignment
        values = [
            start - slots[slot] - field if isinstance(field, Reference) else field[1]
            for slot, _, field in present
        ]
        layout = f"<i{alignment - 4}x" + "".join(code for _, code, _ in present)
        body = struct.pack(layout, self._written[vtable] - start, *values)
        self._written[fields] = self._prepend(alignment, body)
        return self._written[fields]

    def embed(self, flatbuffer: bytes, alignment: int) -> Reference:
        """The root table of another flatbuffer. Its offsets are relative, so it can lie anywhere."""
        start = self._prepend(alignment, flatbuffer)
        return Reference(start - _OFFSET.unpack_from(flatbuffer)[0])

    def finish(self, root: Reference, identifier: bytes, alignment: int) -> list[Chunk]:
        start = self._size + 8 + -(self._size + 8) % alignment
        self._prepend(alignment, _OFFSET.pack(start - root), identifier)
        return [chunk for chunk in reversed(self._chunks) if len(chunk)]
