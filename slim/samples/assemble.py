"""Joins the parts of a source into samples that fit a model's inputs."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from slim.errors import InputError
from slim.graph import Array, Port
from slim.samples.layout import Layout, choose_layouts
from slim.samples.names import match_names
from slim.samples.ports import batch_axis, implied_value, is_implied
from slim.samples.preprocessing import Preprocessing
from slim.samples.records import ArrayLike, Part, Samples
from slim.samples.stored import StoredArray
from slim.samples.values import check_finite, class_indices, converted, scaled_pixels


@dataclass(frozen=True)
class _Fitted:
    """A part whose arrays and layouts are keyed by input name."""

    origin: str
    arrays: dict[str, ArrayLike]
    layouts: dict[str, Layout]
    labels: Array | None

    @property
    def lead(self) -> Layout:
        return max(self.layouts.values(), key=lambda layout: (layout.count, layout.batch_size))


def assemble(
    origin: str, parts: Sequence[Part], ports: Sequence[Port], preprocessing: Preprocessing
) -> Samples:
    fitted = [_fit(part, ports, len(parts) > 1) for part in parts]
    if len({part.lead.batch_size for part in fitted}) > 1:
        fitted = [_fit(part, ports, False) for part in parts]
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
    labels, notes = _labels(origin, fitted, preprocessing.label_offset)
    if implied:
        names = ", ".join(port.name for port in implied[:3]) + ", ..." * (len(implied) > 3)
        notes += (f"The data leave out {names}, so each sample is fed as the start of a new sequence.",)
    return Samples(origin, read, range(starts[-1]), labels, False, first.lead.batch_size, axes, notes)


def _is_filled(port: Port) -> bool:
    return port.default is None and is_implied(port)


def _fit(part: Part, ports: Sequence[Port], is_one_of_many: bool) -> _Fitted:
    names, label_name = match_names(part, ports)
    arrays = {port: part.arrays[name] for port, name in names.items()}
    given = [port for port in ports if port.name in arrays]
    labels = None if label_name is None else np.asarray(part.arrays[label_name][...])
    # One file or item among many that is a whole feed as it stands is not cut into rows.
    is_feed = all(
        port.dims is not None and (len(port.dims) < 2 or isinstance(port.dims[0], int)) for port in given
    )
    is_one_sample = is_one_of_many and (is_feed if labels is None else labels.size == 1)
    layouts = choose_layouts(part.origin, given, {n: a.shape for n, a in arrays.items()}, is_one_sample)
    for name, array in arrays.items():
        if isinstance(array, np.ndarray | StoredArray):
            check_finite(array, layouts[name].sample_axis, part.origin, names[name])
    return _Fitted(part.origin, arrays, layouts, labels)


def _feeds(
    part: _Fitted, sample: int, ports: Sequence[Port], preprocessing: Preprocessing
) -> dict[str, Array]:
    feeds = {}
    for port in ports:
        if port.name in part.arrays:
            values = part.layouts[port.name].cut(part.arrays[port.name], sample)
            if values.dtype == np.uint8 and values.ndim >= 3 and (scale := preprocessing.pixel_scale):
                is_first = values.shape[-1] > 4 and values.shape[-3] <= 4
                values = scaled_pixels(values, scale, -3 if is_first else -1)
            feeds[port.name] = converted(values, port, f"{part.origin}: sample {sample}")
    return feeds | {
        port.name: implied_value(port, feeds) for port in ports if port.name not in feeds and _is_filled(port)
    }


def _labels(origin: str, parts: Sequence[_Fitted], offset: int) -> tuple[Array | None, tuple[str, ...]]:
    if all(part.labels is None for part in parts):
        return None, ()
    pieces = []
    for part in parts:
        labels, count = part.labels, part.lead.count
        if labels is not None and count == 1:
            labels = labels.squeeze()[None]
        if labels is None or labels.shape[:1] != (count,):
            found = 0 if labels is None else len(np.atleast_1d(labels))
            raise InputError(f"{part.origin} has {found} labels for {count} samples; give one per sample")
        pieces.append(labels.squeeze(1) if labels.shape[1:] == (1,) else labels)
    if len({piece.shape[1:] for piece in pieces}) > 1:
        return None, (f"The labels of {origin} differ in shape, so they are not used.",)
    indices, notes = class_indices(np.concatenate(pieces))
    return None if indices is None else indices + offset, notes
