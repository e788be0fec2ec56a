"""Reads a Mach-O file's symbols and strings, and the slices of a universal one."""

import itertools
import struct
from collections.abc import Iterator

from slim.runtimes.images import Image, Kind, Symbol, name_at, part

MAGICS = (b"\xce\xfa\xed\xfe", b"\xcf\xfa\xed\xfe")
UNIVERSAL_MAGICS = (b"\xca\xfe\xba\xbe", b"\xca\xfe\xba\xbf")
_CPUS = {7: "x86", 12: "arm", 0x1000007: "x86_64", 0x100000C: "arm64", 0x200000C: "arm64_32"}
_KINDS: dict[int, Kind] = {1: "object", 6: "library", 8: "library"}  # MH_OBJECT, MH_DYLIB, MH_BUNDLE
_SEGMENT, _SYMTAB, _SEGMENT_64 = 1, 2, 0x19
_EXTERNAL, _IN_SECTION, _PRIVATE = 0x01, 0x0E, 0x10
_STRING_SECTIONS = (b"__cstring", b"__const")
_OLDEST_JAVA_VERSION = 45


def is_universal(head: bytes) -> bool:
    """A Java class begins with the same bytes, followed by its version in place of the count of slices."""
    return head[:4] in UNIVERSAL_MAGICS and int.from_bytes(head[4:8]) < _OLDEST_JAVA_VERSION


def slices(data: memoryview) -> Iterator[memoryview]:
    entry = struct.Struct(">8xII4x" if data[:4] == UNIVERSAL_MAGICS[0] else ">8xQQ8x")
    for offset, size in entry.iter_unpack(part(data, 8, int.from_bytes(data[4:8]) * entry.size)):
        yield part(data, offset, size)


def read(data: memoryview) -> Image:
    is_wide = data[:4] == MAGICS[1]
    cpu, file_type, count = struct.unpack_from("<4xI4xII", data)
    segment_bytes, section = (72, "<16s16xQQI28x") if is_wide else (56, "<16s16xIII24x")
    sections: list[tuple[bytes, int, int, int]] = []
    entries, names = [], b""
    at = 32 if is_wide else 28
    for _ in range(count):
        kind, size = struct.unpack_from("<II", data, at)
        if size < 8:
            raise ValueError("a load command has no size")
        if kind in (_SEGMENT, _SEGMENT_64):
            sections += struct.iter_unpack(section, part(data, at, size)[segment_bytes:])
        elif kind == _SYMTAB:
            offset, entry_count, names_offset, names_bytes = struct.unpack_from("<4I", data, at + 8)
            entry = struct.Struct("<IBB2xQ" if is_wide else "<IBB2xI")
            entries = list(entry.iter_unpack(part(data, offset, entry_count * entry.size)))
            names = bytes(part(data, names_offset, names_bytes))
        at += size

    # Symbols have no size: each one reaches to the next, or to the end of its section.
    defined = sorted(
        (address, number, name, flags)
        for name, flags, number, address in entries
        if flags & ~(_EXTERNAL | _PRIVATE) == _IN_SECTION
    )
    symbols = []
    for (address, number, name, flags), following in itertools.zip_longest(defined, defined[1:]):
        _, start, size, _ = sections[number - 1]
        end = min(start + size, following[0]) if following else start + size
        is_exported = flags & (_EXTERNAL | _PRIVATE) == _EXTERNAL
        symbols.append(Symbol(name_at(names, name).removeprefix(b"_"), end - address, is_exported))
    return Image(
        data,
        _CPUS.get(cpu, f"CPU type {cpu}"),
        kind=_KINDS.get(file_type, "executable"),
        symbols=symbols,
        strings=b"\0".join(
            part(data, offset, size)
            for name, _, size, offset in sections
            if name.startswith(_STRING_SECTIONS)
        ),
        strippable_bytes=sum(
            entry.size + len(symbol.name) + 2 for symbol in symbols if not symbol.is_exported
        ),
    )
