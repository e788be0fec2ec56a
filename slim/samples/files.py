"""Files and folders of samples, each kind handed to its reader."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from slim.errors import InputError
from slim.graph import Port
from slim.samples.names import LABEL_NAMES, required_ports
from slim.samples.ports import SAMPLE_RATE_NAME, describe
from slim.samples.preprocessing import Preprocessing
from slim.samples.records import Deferred, Part
from slim.samples.stored import read_npy, read_npz
from slim.samples.text import takes_text, text_parts

_KINDS = {
    **dict.fromkeys((".npz", ".npy"), "arrays"),
    **dict.fromkeys(
        (".jpg", ".jpeg", ".png", ".bmp", ".gif", ".webp", ".tif", ".tiff", ".ppm", ".pgm"), "images"
    ),
    **dict.fromkeys((".csv", ".tsv"), "tables"),
    ".wav": "audio",
    ".txt": "text",
}
_ACCEPTED = ".npz, .npy, .csv, .tsv, .txt, .wav or image files"


def file_parts(path: Path, ports: Sequence[Port], preprocessing: Preprocessing) -> list[Part]:
    kind = _KINDS.get(path.suffix.lower())
    if kind is None:
        raise InputError(
            f"cannot tell what data {path} holds; give {_ACCEPTED}, a folder of them, or file.py:function"
        )
    if kind == "text" and takes_text(ports, preprocessing):
        from slim.samples.delimited import read_text

        lines = enumerate(re.split(r"\r\n?|\n", read_text(path)), 1)
        return text_parts(
            [(f"{path}, line {n}", s.strip()) for n, s in lines if s.strip()], ports, preprocessing
        )
    return _read("tables" if kind == "text" else kind, [path], ports, preprocessing)


def folder_parts(folder: Path, ports: Sequence[Port], preprocessing: Preprocessing) -> list[Part]:
    """Reads the commonest kind of file, and leaves the others alone."""
    by_kind = defaultdict(list)
    for path in _visible_files(folder):
        by_kind[_KINDS.get(path.suffix.lower())].append(path)
    kinds = [kind for kind in by_kind if kind and (kind != "text" or takes_text(ports, preprocessing))]
    if not kinds:
        raise InputError(
            f"{folder} holds no {_ACCEPTED} for this model; check the path, and give --tokenizer for text"
        )
    kind = max(kinds, key=lambda kind: (len(by_kind[kind]), kind in ("images", "audio", "arrays")))
    paths = by_kind[kind]
    if kind == "arrays" and _is_one_file_per_input(folder, paths, ports):
        return [Part(str(folder), {path.stem: read_npy(path).arrays["data"] for path in paths})]
    parts = _read(kind, paths, ports, preprocessing)
    classes = None if kind == "tables" else _classes(folder, paths)
    return parts if classes is None else [replace(p, label=n) for p, n in zip(parts, classes, strict=True)]


def _visible_files(folder: Path) -> list[Path]:
    files, seen = [], set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        seen.add(Path(parent).resolve())
        subfolders[:] = [
            name
            for name in subfolders
            if not name.startswith((".", "__")) and Path(parent, name).resolve() not in seen
        ]
        files += [Path(parent, name) for name in names if not name.startswith(".")]
    return sorted(file for file in files if file.is_file())


def _is_one_file_per_input(folder: Path, paths: list[Path], ports: Sequence[Port]) -> bool:
    names = {*LABEL_NAMES, *(port.name for port in ports)}
    is_flat = all(path.parent == folder and path.suffix.lower() == ".npy" for path in paths)
    return is_flat and any(path.stem in names for path in paths)


def _classes(folder: Path, paths: list[Path]) -> list[str] | None:
    """Each file's class: the name of its own folder, or else of the topmost one."""
    routes = [path.relative_to(folder).parts[:-1] for path in paths]
    if not all(routes):
        return None
    choices = ([route[level] for route in routes] for level in (-1, 0))
    return next((names for names in choices if len(set(names)) > 1 or names[0].isdecimal()), None)


def _read(kind: str, paths: list[Path], ports: Sequence[Port], preprocessing: Preprocessing) -> list[Part]:
    """Each reader's libraries are imported only for its own kind of file."""
    if kind == "arrays":
        return [read_npy(path) if path.suffix.lower() == ".npy" else read_npz(path) for path in paths]
    if kind == "tables":
        from slim.samples.tables import table_parts

        return [part for path in paths for part in table_parts(path, ports, preprocessing)]
    if kind == "text":
        from slim.samples.delimited import read_text

        return text_parts([(str(path), read_text(path).strip()) for path in paths], ports, preprocessing)
    rate = next((port for port in ports if kind == "audio" and SAMPLE_RATE_NAME.search(port.name)), None)
    port, *others = [port for port in required_ports(ports) if port is not rate]
    if others:
        raise InputError(
            f"{paths[0]} feeds one input, but the model takes {describe(port)} and {describe(others[0])}; "
            "give an .npz or a file.py:function with both"
        )
    if port.dtype == "string":  # the model decodes the file itself
        return [Part(str(path), {port.name: _file_bytes(path.absolute())}) for path in paths]
    if kind == "audio":
        from slim.samples.audio import waveform_parts

        return waveform_parts(paths, port, rate)
    from slim.samples.images import image_parts

    return image_parts(paths, port, preprocessing)


def _file_bytes(path: Path) -> Deferred:
    return Deferred((1,), np.dtype(object), lambda: np.array(path.read_bytes(), object))
