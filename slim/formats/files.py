"""Reading model files: mapped instead of copied, with every failure turned into one message."""

import contextlib
import gc
import mmap
import weakref
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from slim.errors import InputError, SlimError, first_line
from slim.graph import Array

# Reading one byte can map its neighbours too, up to a huge page.
_MAPPED_AROUND = 2 << 20


@contextlib.contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Goes around code that interprets a file's contents, where damage can surface as any exception."""
    # Parsing makes many objects and no garbage, so collections would only make it slower than linear.
    was_collecting = gc.isenabled()
    gc.disable()
    try:
        yield
    except (SlimError, ImportError):
        raise
    except OSError as error:
        raise InputError(
            f"cannot read {error.filename or path}: {error.strerror or error}; "
            "check the path and its permissions"
        ) from error
    except Exception as error:
        raise InputError(
            f"{path} is truncated or damaged ({first_line(error)}); download or export it again"
        ) from error
    finally:
        if was_collecting:
            gc.enable()


def map_file(path: Path) -> mmap.mmap:
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def borrow(mapped: mmap.mmap, offset: int, length: int) -> Array:
    """Part of a mapped file as uint8. Its pages leave this process's memory with the last view of it."""
    array = np.frombuffer(mapped, np.uint8, length, offset)
    weakref.finalize(array, release, mapped, offset, length).atexit = False
    return array


def release(mapped: mmap.mmap, offset: int, length: int) -> None:
    """Stop holding these pages in memory. Reading them again is safe: they come back from the file."""
    if length and hasattr(mmap, "MADV_DONTNEED"):
        start = max(offset - _MAPPED_AROUND, 0) // mmap.PAGESIZE * mmap.PAGESIZE
        mapped.madvise(mmap.MADV_DONTNEED, start, offset - start + length + _MAPPED_AROUND)
