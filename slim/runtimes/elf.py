"""Reads an ELF file's symbols and strings, in either word size and byte order."""

import struct
from typing import NamedTuple

from slim.runtimes.images import Image, Kind, Symbol, name_at, part

MAGIC = b"\x7fELF"
_MACHINES = {3: "x86", 40: "arm", 62: "x86_64", 94: "xtensa", 183: "arm64", 243: "riscv"}
_KINDS: dict[int, Kind] = {1: "object", 3: "library"}  # ET_REL, ET_DYN
_PROGBITS, _SYMTAB, _DYNSYM = 1, 2, 11
_ALLOC = 2
_OBJECT, _FUNC = 1, 2


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int


def read(data: memoryview) -> Image:
    is_wide, order = data[4] == 2, "<" if data[5] == 1 else ">"
    word = "Q" if is_wide else "I"
    header = struct.unpack_from(f"{order}HHI3{word}I6H", data, 16)
    (file_type, machine), table_offset, (entry_bytes, count, names_index) = header[:2], header[5], header[-3:]
    architecture = _MACHINES.get(machine, f"machine {machine}")
    kind = _KINDS.get(file_type, "executable")
    if not count:
        return Image(data, architecture, kind, (), bytes(data), 0)
    sections = [
        _Section(*struct.unpack_from(f"{order}II4{word}I", data, table_offset + at * entry_bytes))
        for at in range(count)
    ]

    def content(section: _Section) -> bytes:
        return bytes(part(data, section.offset, section.size))

    def symbols(table: _Section) -> dict[bytes, Symbol]:
        names, found, addresses = content(sections[table.link]), {}, set()
        for row in struct.iter_unpack(order + ("IBBHQQ" if is_wide else "IIIBBH"), content(table)):
            name, info, _, section, address, size = row if is_wide else (row[0], *row[3:], *row[1:3])
            if section and info & 15 in (_OBJECT, _FUNC):
                # A constructor has two names for the same bytes.
                size, text = size * ((section, address) not in addresses), name_at(names, name)
                found[text] = Symbol(text, size, table.type == _DYNSYM)
                addresses.add((section, address))
        return found

    section_names = content(sections[names_index])
    named = [(name_at(section_names, section.name), section) for section in sections]
    loaded = [
        (name, section) for name, section in named if section.type == _PROGBITS and section.flags & _ALLOC
    ]
    # Firmware often keeps its constants among the code.
    constants = [section for name, section in loaded if b"rodata" in name] or [
        section for _, section in loaded
    ]
    tables = [section for wanted in (_SYMTAB, _DYNSYM) for section in sections if section.type == wanted]
    return Image(
        data,
        architecture,
        kind="executable" if any(name == b".interp" for name, _ in named) else kind,
        symbols=list({name: symbol for table in tables for name, symbol in symbols(table).items()}.values()),
        strings=b"\0".join(map(content, constants)),
        strippable_bytes=sum(
            section.size for name, section in named if name.startswith((b".symtab", b".strtab", b".debug"))
        ),
    )
