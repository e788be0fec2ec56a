"""What the inputs of a model ask of the data."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from slim.graph import Array, Port, Selection
from slim.graph.binding import bind

SAMPLE_RATE_NAME = re.compile(r"^sr$|sampl\w*_rate", re.IGNORECASE)
_BATCH_NAME = re.compile(r".*batch.*|n|b|bs", re.IGNORECASE)
_CACHE_NAME = re.compile(r"past|cache", re.IGNORECASE)


def sized(ports: Sequence[Port], selection: Selection) -> list[Port]:
    """The ports with the sizes that --shape and --dim give them; other free sizes stay free."""
    shapes = bind(ports, selection).shapes

    def dims(port: Port) -> tuple[int | str | None, ...] | None:
        if port.name in selection.shapes:
            return shapes[port.name]
        if port.dims is None:
            return None
        batch = batch_axis(port)
        bound = zip(port.dims, shapes[port.name] or (), strict=True)
        # `bind` takes a free first axis as 1, whereas here the data decide.
        return tuple(
            selection.dims.get(dim, dim if axis in (0, batch) or size is None else size)
            if isinstance(dim, str)
            else dim
            for axis, (dim, size) in enumerate(bound)
        )

    return [replace(port, dims=dims(port)) for port in ports]


def batch_axis(port: Port) -> int:
    named = [axis for axis, dim in enumerate(port.dims or ()) if _BATCH_NAME.fullmatch(str(dim))]
    return named[0] if named else 0


def numpy_type(port: Port) -> np.dtype:
    if port.dtype == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(object if port.dtype == "string" else port.dtype)


def describe(port: Port) -> str:
    dims = "any shape" if port.dims is None else ", ".join("?" if d is None else str(d) for d in port.dims)
    return f"{port.name!r} {port.dtype}[{dims}]"


def is_required(port: Port) -> bool:
    return port.default is None and not is_implied(port)


def is_implied(port: Port) -> bool:
    """The input has one right value for the first pass over a sequence, so data may leave it out."""
    return port.name in ("token_type_ids", "position_ids", "use_cache_branch") or _is_cache(port)


def _is_cache(port: Port) -> bool:
    dims = port.dims or ()
    free = [axis for axis, dim in enumerate(dims) if not isinstance(dim, int) and axis != batch_axis(port)]
    return bool(_CACHE_NAME.search(port.name)) and len(dims) > 2 and len(free) == 1


def implied_value(port: Port, feeds: Mapping[str, Array]) -> Array:
    """For the feeds of one sample, the first of which holds its tokens."""
    dims, dtype = port.dims or (), numpy_type(port)
    if _is_cache(port):
        empty = [dim if isinstance(dim, int) else 0 for dim in dims]
        empty[batch_axis(port)] = 1
        return np.zeros(empty, dtype)
    if port.name == "use_cache_branch":
        return np.zeros((1,) * len(dims), dtype)
    tokens = feeds.get("input_ids", next(iter(feeds.values())))
    shape = tokens.shape[: len(dims) or None]
    if port.name == "token_type_ids":
        return np.zeros(shape, dtype)
    mask = feeds.get("attention_mask")
    attended = mask if mask is not None and mask.shape == shape else np.ones(shape)
    return np.maximum(attended.cumsum(-1) - 1, 0).astype(dtype)
