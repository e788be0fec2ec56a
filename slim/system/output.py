"""Writing results: whole or not at all, and never over an input."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from slim.errors import InputError
from slim.system.isolation import remove_after_crash


def check_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse an output path before any time is spent on what would go there."""
    if path.exists():
        if any(source.exists() and path.samefile(source) for source in inputs):
            raise InputError(f"{path} is an input, which slim never overwrites; choose another output path")
        if not path.is_file():
            raise InputError(f"{path} is a folder or a device; give the path of a file to write")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: {folder} is not a folder; choose another output path")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"cannot write {path}: the folder is read-only; choose another output path")


@contextlib.contextmanager
def staged(path: Path, inputs: Iterable[Path] = ()) -> Iterator[Path]:
    """Yields a temporary path of the same name. On success it and the files beside it move into place."""
    inputs = tuple(inputs)
    check_writable(path, inputs)
    staging = None
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # In the same folder, because a rename is atomic only within one file system.
        staging = Path(tempfile.mkdtemp(prefix=".slim-", dir=path.parent))
        remove_after_crash(staging)
        yield staging / path.name
        # The main file goes last, so that it never names a side file that is not there yet.
        files = sorted(staging.iterdir(), key=lambda file: file.name == path.name)
        for file in files:
            check_writable(path.with_name(file.name), inputs)
            with file.open("r+b") as written:
                os.fsync(written.fileno())
        for file in files:
            file.replace(path.with_name(file.name))
    except OSError as error:
        raise InputError(
            f"cannot write {path}: {error.strerror or error}; free some space or choose another output path"
        ) from error
    finally:
        if staging is not None:
            shutil.rmtree(staging, ignore_errors=True)


def write_bytes(path: Path, data: bytes, inputs: Iterable[Path] = ()) -> None:
    with staged(path, inputs) as temporary:
        temporary.write_bytes(data)
