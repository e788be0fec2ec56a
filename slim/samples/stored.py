"""Arrays in .npy and .npz files, read a sample at a time and never unpickled."""

import contextlib
import errno
import math
import shutil
import struct
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
from numpy.lib import format as npy

from slim.errors import InputError, first_line
from slim.graph import Array
from slim.samples.records import ArrayLike, Part
from slim.system.isolation import scratch_folder

_LOCAL_HEADER = struct.Struct("<26xHH")  # of a zip member; it ends with the name's and extra field's sizes
_KEPT_IN_MEMORY_BYTES = 1 << 16


@dataclass(frozen=True)
class StoredArray:
    path: Path
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    order: Literal["C", "F"]

    def __getitem__(self, index: Any) -> Array:
        # Mapped anew each time, so that the pages of earlier samples do not stay resident.
        mapped = np.memmap(self.path, self.dtype, "r", self.offset, self.shape, self.order)
        return np.array(mapped[index])


def read_npy(path: Path) -> Part:
    with _refusing_damage(path), path.open("rb") as file:
        return Part(str(path), {"data": _array(file, path.stat().st_size, str(path), path, 0)})


def read_npz(path: Path) -> Part:
    arrays = {}
    with _refusing_damage(path), path.open("rb") as file, zipfile.ZipFile(file) as archive:
        for member in archive.infolist():
            if member.filename.endswith(".npy"):
                name = member.filename.removesuffix(".npy")
                with archive.open(member) as content:
                    file.seek(member.header_offset)
                    start = sum(_LOCAL_HEADER.unpack(file.read(_LOCAL_HEADER.size))) + file.tell()
                    direct = path if member.compress_type == zipfile.ZIP_STORED else None
                    arrays[name] = _array(content, member.file_size, f"{path}: {name!r}", direct, start)
    return Part(str(path), arrays)


def set_aside(array: Array, spool: Path) -> ArrayLike:
    """A copy of the array: at the end of the file `spool`, unless it is small."""
    if array.nbytes <= _KEPT_IN_MEMORY_BYTES or array.dtype.hasobject:
        return array.copy()
    with spool.open("ab") as file:
        offset = file.tell()
        file.write(array.tobytes())
    return StoredArray(spool, offset, array.shape, array.dtype, "C")


def _array(content: IO[bytes], size: int, origin: str, path: Path | None, start: int) -> ArrayLike:
    """`content` is an .npy file of `size` bytes. Unless it is compressed, it lies at `start` of `path`."""
    read_header = (
        npy.read_array_header_1_0 if npy.read_magic(content) == (1, 0) else npy.read_array_header_2_0
    )
    shape, is_fortran, dtype = read_header(content)
    if dtype.hasobject:
        raise InputError(
            f"{origin} holds pickled Python objects, which slim never loads; save plain numeric arrays, "
            "with one file per sample if their shapes differ"
        )
    order: Literal["C", "F"] = "F" if is_fortran else "C"
    needed = math.prod(shape) * dtype.itemsize
    if not 0 <= needed <= size - content.tell():
        raise ValueError("it ends before its array does")
    if needed <= _KEPT_IN_MEMORY_BYTES:
        return np.frombuffer(content.read(needed), dtype).reshape(shape, order=order)
    if path is not None:
        return StoredArray(path.absolute(), start + content.tell(), shape, dtype, order)
    unpacked = scratch_folder() / "array"
    if size > shutil.disk_usage(unpacked.parent).free:
        raise InputError(f"{origin} unpacks to {size:,} bytes, more than TMPDIR has free; use fewer samples")
    with unpacked.open("wb") as file:
        shutil.copyfileobj(content, file)
    return StoredArray(unpacked, 0, shape, dtype, order)


@contextlib.contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (
        ValueError,
        TypeError,
        SyntaxError,
        EOFError,
        RuntimeError,
        OSError,  # a damaged offset
        struct.error,
        tokenize.TokenError,
        zipfile.BadZipFile,
        zlib.error,
    ) as error:
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise InputError(
            f"{path} is not a whole NumPy file ({first_line(error)}); save it again with numpy.savez"
        ) from error
