"""Checks inputs for the runtimes that do not check them themselves."""

import numpy as np

from slim.errors import InputError
from slim.graph import Array, Feeds, Port


def checked_feed(port: Port, feeds: Feeds) -> Array:
    given = feeds.get(port.name, port.default)
    if given is None:
        raise InputError(f"no data for input {port.name!r}; give an array of that name")
    values = np.asarray(given)
    dims = values.shape if port.dims is None else port.dims
    fits = len(dims) == values.ndim and all(
        dim in (None, size) for dim, size in zip(dims, values.shape, strict=True)
    )
    if not fits or ("string" if values.dtype.kind in "OSU" else values.dtype.name) != port.dtype:
        declared = ",".join("?" if dim is None else str(dim) for dim in dims)
        raise InputError(
            f"input {port.name!r} takes {port.dtype}[{declared}], not {values.dtype}{list(values.shape)}; "
            "give data of that type and shape"
        )
    return values
