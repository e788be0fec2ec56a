"""Functions that the user names as file.py:function."""

import contextlib
import os
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from slim.errors import InputError, SlimError, first_line


def names_function(reference: object) -> bool:
    return isinstance(reference, str | Path) and ".py:" in Path(reference).name


def file_of(reference: str | Path) -> Path:
    return Path(str(reference).rpartition(":")[0] if names_function(reference) else reference)


def files_named(*sources: object) -> list[Path]:
    """The files behind those of the sources that are paths or file.py:function."""
    return [file_of(os.fspath(source)) for source in sources if isinstance(source, str | os.PathLike)]


def load_function(reference: str | Path) -> Callable[..., Any]:
    """Runs the file, which may import its neighbours. Call the function under `blamed_on`."""
    if not names_function(reference):
        raise InputError(f"{reference} does not name a function; write it as file.py:function")
    path, name = file_of(reference), str(reference).rpartition(":")[2]
    if not path.is_file():
        raise InputError(f"{path} does not exist; check the path")
    folder = str(path.resolve().parent)
    if folder not in sys.path:
        sys.path.append(folder)
    with blamed_on(reference):
        function = runpy.run_path(str(path), run_name=path.stem).get(name)
    if not callable(function):
        raise InputError(f"{path} defines no function {name!r}; check the name after the colon")
    return function


@contextlib.contextmanager
def blamed_on(reference: str | Path) -> Iterator[None]:
    """Reports a failure of the user's code in one line, and keeps its prints out of the results."""
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    except SlimError:
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if Path(frame.filename) == file_of(reference)]
        where = f" at line {lines[-1]}" if lines else ""
        raise InputError(
            f"{reference} raised {type(error).__name__}{where}: {first_line(error)}; fix it there"
        ) from error
