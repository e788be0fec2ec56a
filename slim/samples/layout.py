"""Which axis of an array counts the samples, and what shape one sample has for the model."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slim.errors import InputError
from slim.graph import Array, Port
from slim.samples.ports import batch_axis, describe
from slim.samples.records import ArrayLike


@dataclass(frozen=True, slots=True)
class Layout:
    """One way to read an array as samples of an input."""

    count: int
    sample_axis: int | None
    """None if the array is a single sample."""
    shape: tuple[int, ...]
    """Of the feed that one sample makes."""
    batch_axis: int | None = None
    """None if a sample is the whole feed."""
    batch_size: int = 1

    def cut(self, array: ArrayLike, sample: int) -> Array:
        if self.sample_axis is None:
            return np.asarray(array[...]).reshape(self.shape)
        index = (*[slice(None)] * self.sample_axis, slice(sample, sample + 1))
        return np.asarray(array[index]).reshape(self.shape)


def choose_layouts(
    origin: str, ports: Sequence[Port], shapes: Mapping[str, tuple[int, ...]], is_one_sample: bool = False
) -> dict[str, Layout]:
    """The likeliest layouts that agree on the number of samples. A single value serves every sample."""
    options = {port.name: list(_layouts(port, shapes[port.name])) for port in ports}
    for port in ports:
        if not options[port.name]:
            raise InputError(f"{origin}: {_mismatch(port, shapes[port.name])}")
        if is_one_sample:
            options[port.name].sort(key=lambda layout: layout.count != 1)
    # The largest array with a free or unit batch axis is the surest guide to the count.
    leader = min(options, key=lambda name: (options[name][0].batch_size > 1, -math.prod(shapes[name])))
    largest = max(options, key=lambda name: math.prod(shapes[name]))
    for lead in options[leader] + options[largest]:
        chosen = {name: _agreeing(layouts, lead) for name, layouts in options.items()}
        agreed = {name: layout for name, layout in chosen.items() if layout is not None}
        if len(agreed) == len(chosen) and not _shares_batched_input(ports, agreed, lead):
            return agreed
    counts = ", ".join(f"{layouts[0].count} of {name!r}" for name, layouts in options.items())
    raise InputError(f"{origin}: the arrays hold different numbers of samples ({counts}); make them equal")


def _agreeing(layouts: list[Layout], lead: Layout) -> Layout | None:
    same = (
        layout for layout in layouts if (layout.count, layout.batch_size) == (lead.count, lead.batch_size)
    )
    shared = (layout for layout in layouts if layout.sample_axis is None and layout.batch_axis is None)
    return next(same, None) or next(shared, None)


def _shares_batched_input(ports: Sequence[Port], layouts: Mapping[str, Layout], lead: Layout) -> bool:
    """Several rows for a free batch axis would be fed as one value, which is a miscount in the data."""
    rows = {
        (port.dims[0], layouts[port.name].shape[0])
        for port in ports
        if port.dims and isinstance(port.dims[0], str)
    }
    return len(rows) > len(dict(rows)) or any(
        port.dims
        and not isinstance(port.dims[0], int)
        and layouts[port.name].count != lead.count
        and layouts[port.name].shape[0] > 1
        and (len(port.dims) > 1 or lead.batch_axis is not None)
        for port in ports
    )


def _layouts(port: Port, shape: tuple[int, ...]) -> Iterator[Layout]:
    """All readings that fit, the likeliest first."""
    dims = (None,) * len(shape) if port.dims is None else port.dims
    axis = batch_axis(port)
    size = dims[axis] if dims else None
    batch = size if isinstance(size, int) and size > 0 else 1
    row = (*dims[:axis], 1, *dims[axis + 1 :])

    def as_row(sizes: tuple[int, ...]) -> tuple[int, ...]:
        return (*sizes[:axis], 1, *sizes[axis:])

    if dims and shape and _fits(as_row(shape[1:]), row):
        yield Layout(shape[0], 0, as_row(shape[1:]), axis, batch)
    if shape and _fits(shape[1:], dims):
        yield Layout(shape[0], 0, shape[1:])
    if dims and _fits(as_row(shape), row) and (batch == 1 or len(dims) > 1):
        yield Layout(1, None, as_row(shape), axis, batch)
    if _fits(shape, dims):
        for other, dim in enumerate(dims):
            if other > 0 and not isinstance(dim, int) and (other == axis or batch > 1):
                yield Layout(shape[other], other, (*shape[:other], 1, *shape[other + 1 :]))
        yield Layout(1, None, shape)
    # Axes of size 1, such as the channel of grey images, may be missing or spare.
    if dims and shape and (feed := _with_unit_axes(shape[1:], row)) is not None:
        yield Layout(shape[0], 0, feed, axis, batch)
    if shape and (feed := _with_unit_axes(shape[1:], dims)) is not None:
        yield Layout(shape[0], 0, feed)
    if (feed := _with_unit_axes(shape, dims)) is not None:
        yield Layout(1, None, feed)


def _fits(shape: tuple[int, ...], dims: Sequence[int | str | None]) -> bool:
    return len(shape) == len(dims) and all(
        not isinstance(dim, int) or dim == size for size, dim in zip(shape, dims, strict=True)
    )


def _with_unit_axes(shape: tuple[int, ...], dims: Sequence[int | str | None]) -> tuple[int, ...] | None:
    """`shape` with axes of size 1 added or dropped to fit, where only one way does."""
    sizes = [size for size in shape if size != 1]
    axes = [axis for axis, dim in enumerate(dims) if dim != 1]
    if len(sizes) < len(axes):
        axes = [axis for axis in axes if isinstance(dims[axis], int)]
    if not _fits(tuple(sizes), [dims[axis] for axis in axes]):
        return None
    placed = dict(zip(axes, sizes, strict=True))
    return tuple(placed.get(axis, 1) for axis in range(len(dims)))


def _mismatch(port: Port, shape: tuple[int, ...]) -> str:
    remedy = "give samples of that shape, stacked on the first axis"
    if len(shape) == 4:
        for order, name in (((0, 3, 1, 2), "first"), ((0, 2, 3, 1), "last")):
            if any(_layouts(port, tuple(shape[axis] for axis in order))):
                remedy = f"the model takes channels {name}, so save array.transpose{order}"
    return f"an array of shape {list(shape)} does not fit the input {describe(port)}; {remedy}"


def fits_somehow(port: Port, shape: tuple[int, ...]) -> bool:
    return any(_layouts(port, shape))
