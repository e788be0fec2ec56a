"""Reads any kind of data that slim accepts."""

import copy
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from slim.errors import InputError
from slim.graph import Port, Selection
from slim.samples.assemble import assemble
from slim.samples.files import file_parts, folder_parts
from slim.samples.memory import capped, parts_in_memory
from slim.samples.ports import sized
from slim.samples.records import DataSource, Part, Preprocessing, Samples
from slim.samples.user_code import blamed_on, load_function, names_function

__all__ = ["DataSource", "Preprocessing", "load_samples", "portable"]


def load_samples(
    source: DataSource,
    ports: Sequence[Port],
    preprocessing: Preprocessing | None = None,
    selection: Selection = Selection(),  # noqa: B008
) -> Samples:
    origin = os.fspath(source) if isinstance(source, str | os.PathLike) else "the data"
    if not ports:
        raise InputError(f"the model has no input to feed {origin} to; name one with --input")
    ports, preprocessing = sized(ports, selection), preprocessing or Preprocessing()
    return assemble(origin, _parts(origin, source, ports, preprocessing), ports, preprocessing)


def portable(source: DataSource | None) -> DataSource | None:
    """The same data in a form that can be handed to a child process, and read more than once."""
    if isinstance(source, Iterator):
        return [copy.deepcopy(item) for item in capped("the data", source)]
    return dict(source) if isinstance(source, Mapping) else source


def _parts(
    origin: str, source: DataSource, ports: Sequence[Port], preprocessing: Preprocessing
) -> list[Part]:
    if names_function(origin):
        function = load_function(origin)
        with blamed_on(origin):
            return parts_in_memory(origin, function(), ports)
    if not isinstance(source, str | os.PathLike):
        return parts_in_memory(origin, source() if callable(source) else source, ports)
    path = Path(source).expanduser()
    if not origin or not path.exists():
        raise InputError(f"{origin or 'the empty path'} does not exist; check the path of the data")
    return (folder_parts if path.is_dir() else file_parts)(path, ports, preprocessing)
