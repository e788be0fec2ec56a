"""Reads any kind of data that slim accepts."""

import os
from collections.abc import Sequence
from pathlib import Path

from slim.errors import InputError
from slim.graph import Port, Selection
from slim.samples.assemble import assemble
from slim.samples.memory import parts_in_memory
from slim.samples.ports import sized
from slim.samples.records import DataSource, Preprocessing, Samples
from slim.samples.stored import read_npy, read_npz

__all__ = ["DataSource", "Preprocessing", "load_samples"]


def load_samples(
    source: DataSource,
    ports: Sequence[Port],
    preprocessing: Preprocessing | None = None,
    selection: Selection = Selection(),  # noqa: B008
) -> Samples:
    ports, preprocessing = sized(ports, selection), preprocessing or Preprocessing()
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        if not path.exists():
            raise InputError(f"{path} does not exist; check the path")
        return assemble(
            str(path), [(read_npy if path.suffix == ".npy" else read_npz)(path)], ports, preprocessing
        )
    return assemble("the data", parts_in_memory("the data", source, ports), ports, preprocessing)
