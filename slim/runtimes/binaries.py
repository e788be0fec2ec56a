"""Finds the linked code in a file: one image, or several in a universal binary or an archive."""

import zipfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from slim.errors import InputError
from slim.formats.files import map_file, parsing
from slim.graph.limits import MAX_UNPACKED_BYTES, check_count
from slim.runtimes import elf, macho
from slim.runtimes.images import Image

_HEAD_BYTES = 8
_WANTED = "give an ELF or Mach-O library or executable, or an .aar, .apk or other zip file that holds one"


def check_binary(path: Path) -> None:
    """Refuses at a glance what `read_images` could not read."""
    if path.is_dir():
        raise InputError(f"{path} is a folder; {_WANTED}")
    if not path.is_file():
        raise InputError(f"{path} does not exist or is not a file; check the path")
    with parsing(path), path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if not _is_code(head) and not head.startswith(b"PK"):
        _refuse(path, head)


def read_images(path: Path) -> Iterator[Image]:
    with parsing(path):
        data = memoryview(map_file(path))
        if _is_code(bytes(data[:_HEAD_BYTES])):
            yield from _images(path, data)
            return
        with zipfile.ZipFile(path) as archive:
            members = [member for member in archive.infolist() if _holds_code(archive, member)]
            if not members:
                raise InputError(f"{path} holds no native code; {_WANTED}")
            check_count(
                path, "bytes of code", sum(member.file_size for member in members), MAX_UNPACKED_BYTES
            )
            for member in members:
                for image in _images(path, memoryview(archive.read(member))):
                    yield replace(image, member=member.filename)


def _holds_code(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> bool:
    with archive.open(member) as file:
        return _is_code(file.read(_HEAD_BYTES))


def _is_code(head: bytes) -> bool:
    return head.startswith((elf.MAGIC, *macho.MAGICS)) or macho.is_universal(head)


def _images(path: Path, data: memoryview) -> Iterator[Image]:
    for piece in macho.slices(data) if macho.is_universal(bytes(data[:_HEAD_BYTES])) else [data]:
        if piece[:4] == elf.MAGIC:
            yield elf.read(piece)
        elif piece[:4] in macho.MAGICS:
            yield macho.read(piece)
        else:
            _refuse(path, bytes(piece[:_HEAD_BYTES]))


def _refuse(path: Path, head: bytes) -> None:
    if head.startswith(b"!<arch>"):
        raise InputError(
            f"{path} is a static library, from which the linker has yet to drop kernels; "
            "give the library or executable that it is linked into"
        )
    raise InputError(f"{path} is not a binary that slim reads; {_WANTED}")
