"""One linked library or executable, as every binary format is read into."""

import hashlib
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeAlias

Kind: TypeAlias = Literal["library", "executable", "object"]


class Symbol(NamedTuple):
    name: bytes
    """Mangled, without Mach-O's leading underscore."""
    bytes: int
    is_exported: bool


@dataclass(frozen=True)
class Image:
    data: memoryview = field(repr=False)
    architecture: str
    kind: Kind
    symbols: Sequence[Symbol]
    """The defined ones. A stripped binary keeps only those that it exports."""
    strings: bytes
    """The sections that hold string literals. Debug information also names code that was left out."""
    strippable_bytes: int
    """Symbols and debug information that no loader needs."""
    member: str = ""
    """Its path in an archive."""

    @property
    def is_stripped(self) -> bool:
        return all(symbol.is_exported for symbol in self.symbols)

    @cached_property
    def digest(self) -> bytes:
        return hashlib.sha256(self.data).digest()

    def has_string(self, text: str) -> bool:
        """Linkers store a string as the end of a longer one, so only absence is proof."""
        return text.encode(errors="replace") + b"\0" in self.strings

    def find_strings(self, pattern: bytes) -> set[str]:
        return {found.decode(errors="replace") for found in re.findall(pattern, self.strings)}

    def find_symbols(self, pattern: bytes) -> list[tuple[re.Match[bytes], Symbol]]:
        match = re.compile(pattern).match
        return [(found, symbol) for symbol in self.symbols if (found := match(symbol.name))]

    def names_in(self, scope: bytes) -> list[tuple[str, Symbol]]:
        """The symbols in a mangled namespace, each with the name of the namespace, class or function next."""
        return [
            (symbol.name[found.end() : found.end() + int(found["length"])].decode(errors="replace"), symbol)
            for found, symbol in self.find_symbols(rb"_ZZ?NK?" + scope + rb"L?(?P<length>\d{1,3})")
        ]


def total_bytes(named: Iterable[tuple[str, Symbol]]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for name, symbol in named:
        totals[name] += symbol.bytes
    return totals


def name_at(table: bytes, offset: int) -> bytes:
    return table[offset : table.index(0, offset)]


def part(data: memoryview, offset: int, size: int) -> memoryview:
    if offset + size > len(data):
        raise ValueError("a section lies past the end of the file")
    return data[offset : offset + size]
