"""Small runtime binaries for tests: a toy TFLite linked by the host's compiler, and other systems' files."""

import shutil
import struct
import subprocess
from pathlib import Path

import pytest

from tests.builders.tflite_models import Builder

TOY = Path(__file__).parents[1] / "runtimes" / "toy_lite"
needs_compiler = pytest.mark.skipif(shutil.which("g++") is None, reason="needs g++")


def chain_of(path, *ops, version=1):
    """A TFLite model that applies these ops to x [1, 64], in nodes named after their positions."""
    builder = Builder()
    x = builder.input("x", (1, 64))
    for at, op in enumerate(ops):
        x = builder.op(op, f"node{at}", [x], version=version)
    return builder.outputs(x).save(path)


def write_headers(folder, root="tensorflow/lite"):
    for name in ("kernels/builtin_op_kernels.h", "mutable_op_resolver.h"):
        (folder / root / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / root / name).write_text(f'#include "{TOY / "lite.h"}"\n')


def compile_cpp(*arguments):
    result = subprocess.run(
        ["g++", "-std=c++17", "-Wall", "-Werror", *map(str, arguments)], capture_output=True
    )
    assert result.returncode == 0, result.stderr.decode()


def link_toy(path, selection, *flags):
    """With the selection in that folder, or for None with the stock resolver."""
    write_headers(path.parent)
    resolver = selection / "selected_ops.cc" if selection else "-DSTOCK_RESOLVER"
    sections = ("-fPIC", "-ffunction-sections", "-fdata-sections")
    compile_cpp(*sections, f"-I{path.parent}", TOY / "lite.cc", resolver, *flags, "-o", path)
    return path


def registration(op):
    return f"_ZN6tflite3ops7builtin{len(op) + 9}Register_{op}Ev"


def macho(cpu, symbols, strings=()):
    """A 64-bit dylib, as in Apple's loader.h and nlist.h. `symbols` holds (name, bytes, is exported)."""
    text_at, text_bytes = 32 + 72 + 2 * 80 + 24, sum(size for _, size, _ in symbols)
    literals = b"".join(text.encode() + b"\0" for text in strings)
    names, entries, address = b"\0", b"", text_at
    for name, size, is_exported in symbols:
        entries += struct.pack("<IBBHQ", len(names), 0x0F if is_exported else 0x0E, 1, 0, address)
        names, address = names + f"_{name}\0".encode(), address + size
    entries_at = address + len(literals)
    section = struct.Struct("<16s16sQQI28x")
    return b"".join(
        [
            struct.pack("<8I", 0xFEEDFACF, cpu, 0, 6, 2, text_at - 32, 0, 0),
            struct.pack("<II16s4Q4I", 0x19, 72 + 2 * 80, b"__TEXT", 0, entries_at, 0, entries_at, 5, 5, 2, 0),
            section.pack(b"__text", b"__TEXT", text_at, text_bytes, text_at),
            section.pack(b"__cstring", b"__TEXT", address, len(literals), address),
            struct.pack("<6I", 2, 24, entries_at, len(symbols), entries_at + len(entries), len(names)),
            *(bytes(text_bytes), literals, entries, names),
        ]
    )


def universal(*slices):
    header, offset = struct.pack(">II", 0xCAFEBABE, len(slices)), 8 + 20 * len(slices)
    for piece in slices:
        header += struct.pack(">5I", int.from_bytes(piece[4:8], "little"), 0, offset, len(piece), 0)
        offset += len(piece)
    return header + b"".join(slices)


def elf32(machine, symbols, order="<"):
    """A 32-bit library with only a dynamic symbol table, as in the System V ABI. `symbols` gives sizes."""
    names, entries = b"\0", bytes(16)
    for at, (name, size) in enumerate(symbols.items()):
        entries += struct.pack(f"{order}IIIBBH", len(names), 4096 * (at + 1), size, 0x12, 0, 1)
        names += name.encode() + b"\0"
    section = struct.Struct(f"{order}10I")
    table_at = 52 + len(entries) + len(names)
    return b"".join(
        [
            b"\x7fELF\x01" + (b"\x01" if order == "<" else b"\x02") + b"\x01" + bytes(9),
            struct.pack(f"{order}HH5I6H", 3, machine, 1, 0, 0, table_at, 0, 52, 0, 0, 40, 3, 2),
            *(entries, names, bytes(40)),
            section.pack(0, 11, 2, 0, 52, len(entries), 2, 1, 4, 16),
            section.pack(0, 3, 2, 0, 52 + len(entries), len(names), 0, 0, 1, 0),
        ]
    )
