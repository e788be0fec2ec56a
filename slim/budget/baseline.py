"""The committed record of each model's figures, which growth is measured from."""

import json
import os
import shlex
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from slim.analyzer.commands import selection_options
from slim.analyzer.records import Analysis
from slim.budget.config import ConfiguredModel
from slim.budget.limits import QUANTITIES
from slim.errors import InputError
from slim.system import output

VERSION = 1
"""A file of this or any earlier version must open in every later release."""
_LINE_DEPTH = 4
"""One layer or tensor per line, so that a diff shows just those that changed."""


@dataclass(frozen=True)
class LayerFigures:
    op: str
    weight_bytes: int
    macs: int | None
    output_bytes: int | None


@dataclass(frozen=True)
class Snapshot:
    figures: dict[str, int | None]
    """By the names of `QUANTITIES`."""
    ops: dict[str, int]
    layers: dict[str, LayerFigures]
    """Those with weights or MACs, and those whose outputs make up the peak."""
    tensors: dict[str, int]
    """Each weight's stored bytes."""


def snapshot(analysis: Analysis, has_exact_gzip: bool) -> Snapshot:
    figures = {name: getattr(analysis, quantity.field) for name, quantity in QUANTITIES.items()}
    if not has_exact_gzip:
        del figures["compressed_size"]
    at_peak = {tensor.name for tensor in analysis.peak_tensors}
    layers = {
        layer.name: LayerFigures(
            layer.op, layer.parameter_bytes, layer.macs, layer.output.bytes if layer.output else None
        )
        for layer in analysis.layers or ()
        if layer.parameter_bytes or layer.macs or (layer.output and layer.output.name in at_peak)
    }
    tensors = {tensor.name: tensor.bytes or 0 for tensor in analysis.weights}
    return Snapshot(figures, dict(sorted(analysis.ops.items())), layers, dict(sorted(tensors.items())))


def key(model: ConfiguredModel, baseline: Path) -> str:
    """The same from any working directory. Other input sizes give other figures, and so another entry."""
    path = Path(os.path.relpath(model.path, baseline.parent)).as_posix()
    return " ".join([path, *map(shlex.quote, selection_options(model.selection))])


def read(path: Path) -> dict[str, Snapshot]:
    if not path.exists():
        return {}
    try:
        document = json.loads(path.read_bytes())
        if document["version"] > VERSION:
            raise InputError(
                f"{path} has version {document['version']}, which is newer than this slim; upgrade slim"
            )
        return {name: _snapshot(entry) for name, entry in document["models"].items()}
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError) as error:
        raise InputError(
            f"{path} is not a slim baseline ({type(error).__name__}: {error}); "
            "restore it from version control, or run slim check --update-baseline"
        ) from None


def _snapshot(entry: Mapping[str, Any]) -> Snapshot:
    layers = {
        name: LayerFigures(
            str(layer["op"]),
            _count(layer["weight_bytes"]) or 0,
            _count(layer["macs"]),
            _count(layer["output_bytes"]),
        )
        for name, layer in entry["layers"].items()
    }
    ops, tensors = (
        {name: _count(count) or 0 for name, count in entry[part].items()} for part in ("ops", "tensors")
    )
    return Snapshot({name: _count(value) for name, value in entry["figures"].items()}, ops, layers, tensors)


def _count(value: Any) -> int | None:
    if value is not None and (type(value) is not int or value < 0):
        raise ValueError(f"{value!r} is not a count")
    return value


def write(path: Path, snapshots: Mapping[str, Snapshot], inputs: Iterable[Path]) -> None:
    models = {name: asdict(snapshots[name]) for name in sorted(snapshots)}
    output.write_bytes(path, f"{_dump({'version': VERSION, 'models': models})}\n".encode(), inputs)


def _dump(value: Any, depth: int = 0) -> str:
    if not isinstance(value, dict) or not value or depth == _LINE_DEPTH:
        return json.dumps(value)
    indent = "  " * depth
    lines = [f"{indent}  {json.dumps(name)}: {_dump(item, depth + 1)}" for name, item in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"
