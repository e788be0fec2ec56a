"""Joins the parts of a source into samples that fit a model's inputs."""

import bisect
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slim.errors import InputError
from slim.graph import Array, Port
from slim.samples.layout import Layout, choose_layouts
from slim.samples.names import match_names
from slim.samples.ports import batch_axis, implied_value, is_implied
from slim.samples.preprocessing import Preprocessing
from slim.samples.records import ArrayLike, Deferred, Part, Samples
from slim.samples.values import check_finite, class_indices, converted, scaled_pixels


@dataclass(frozen=True)
class _Fitted:
    """A part whose arrays and layouts are keyed by input name."""

    origin: str
    arrays: dict[str, ArrayLike]
    layouts: dict[str, Layout]
    lead: Layout
    labels: Array | None


def assemble(
    origin: str, parts: Sequence[Part], ports: Sequence[Port], preprocessing: Preprocessing
) -> Samples:
    fitted = _fit_all(parts, ports, len(parts) > 1)
    if len({part.lead.batch_size for part in fitted}) > 1:
        fitted = _fit_all(parts, ports, False)
    starts = [0, *itertools.accumulate(part.lead.count for part in fitted)]
    if not starts[-1]:
        raise InputError(f"{origin} holds no samples; give data with at least one")

    def read(index: int) -> dict[str, Array]:
        at = bisect.bisect(starts, index) - 1
        return _feeds(fitted[at], index - starts[at], ports, preprocessing)

    read(0)  # so that data of the wrong type are refused before any work starts
    first = fitted[0]
    implied = [port for port in ports if port.name not in first.arrays and _is_filled(port)]
    axes = {
        name: layout.batch_axis for name, layout in first.layouts.items() if layout.batch_axis is not None
    }
    axes |= {port.name: batch_axis(port) for port in implied if len(port.dims or ()) > 1}
    raw = _raw_labels(fitted)
    labels, notes = (None, ()) if raw is None else class_indices(raw, preprocessing.label_offset)
    notes = parts[0].notes + notes
    if implied:
        names = ", ".join(port.name for port in implied[:3]) + ", ..." * (len(implied) > 3)
        notes += (f"The data leave out {names}, so each sample is fed as the start of a new sequence.",)
    return Samples(origin, read, range(starts[-1]), labels, False, first.lead.batch_size, axes, notes, raw)


def _is_filled(port: Port) -> bool:
    return port.default is None and is_implied(port)


def _fit_all(parts: Sequence[Part], ports: Sequence[Port], are_samples: bool) -> list[_Fitted]:
    """With `are_samples`, a part that is a whole feed as it stands is not cut into rows."""
    known: dict[object, tuple[dict[str, str], str | None, dict[str, Layout]]] = {}
    fitted = []
    for part in parts:
        shapes = tuple((name, array.shape) for name, array in part.arrays.items())
        if shapes not in known:
            known[shapes] = _plan(part, ports, are_samples)
        names, label_name, layouts = known[shapes]
        arrays = {port: part.arrays[name] for port, name in names.items()}
        for port, array in arrays.items():
            if not isinstance(array, Deferred):
                check_finite(array, layouts[port].sample_axis, part.origin, names[port])
        lead = max(layouts.values(), key=lambda layout: (layout.count, layout.batch_size))
        labels = None if part.label is None else np.full(lead.count, part.label)
        if label_name is not None:
            labels = np.asarray(part.arrays[label_name][...])
        fitted.append(_Fitted(part.origin, arrays, layouts, lead, labels))
    return fitted


def _plan(
    part: Part, ports: Sequence[Port], are_samples: bool
) -> tuple[dict[str, str], str | None, dict[str, Layout]]:
    names, label_name = match_names(part, ports)
    given = [port for port in ports if port.name in names]
    if label_name is None:
        is_one = all(p.dims is not None and (len(p.dims) < 2 or isinstance(p.dims[0], int)) for p in given)
    else:
        is_one = math.prod(part.arrays[label_name].shape) == 1
    shapes = {port: part.arrays[name].shape for port, name in names.items()}
    return names, label_name, choose_layouts(part.origin, given, shapes, are_samples and is_one)


def _feeds(
    part: _Fitted, sample: int, ports: Sequence[Port], preprocessing: Preprocessing
) -> dict[str, Array]:
    feeds = {}
    for port in ports:
        if port.name in part.arrays:
            values = part.layouts[port.name].cut(part.arrays[port.name], sample)
            is_real = port.quantization is not None or "float" in port.dtype
            if (
                is_real
                and values.dtype == np.uint8
                and values.ndim > 1
                and (scale := preprocessing.pixel_scale)
            ):
                is_first = values.ndim > 2 and values.shape[-1] > 4 and values.shape[-3] <= 4
                values = scaled_pixels(values, scale, -3 if is_first else -1)
            feeds[port.name] = converted(values, port, f"{part.origin}: sample {sample}")
    return feeds | {
        port.name: implied_value(port, feeds) for port in ports if port.name not in feeds and _is_filled(port)
    }


def _raw_labels(parts: Sequence[_Fitted]) -> Array | list[Array] | None:
    if all(part.labels is None for part in parts):
        return None
    pieces = []
    for part in parts:
        labels, count = part.labels, part.lead.count
        if labels is not None and count == 1 and labels.shape[:1] != (1,):
            labels = labels[None]
        if labels is None or labels.shape[:1] != (count,):
            found = 0 if labels is None else len(np.atleast_1d(labels))
            raise InputError(f"{part.origin} has {found} labels for {count} samples; give one per sample")
        pieces.append(labels)
    if len({piece.shape[1:] for piece in pieces}) > 1:
        return [row for piece in pieces for row in piece]
    return np.concatenate(pieces)
