"""The largest inputs that slim takes. Anything past a limit is refused before time is spent on it."""

import math
from collections.abc import Sequence

from slim.errors import InputError

MAX_NODES = 1_000_000
MAX_NESTING = 24
"""Levels of subgraphs and function calls."""
MAX_UNPACKED_BYTES = 1 << 32
MAX_RANK = 32
MAX_ELEMENTS = 1 << 40
"""Of one tensor."""
MAX_YIELDED_ITEMS = 100_000
"""Of an iterable of samples, which might never end."""


def check_count(source: object, what: str, count: int, limit: int) -> None:
    """`source` is the file's path; `what` is a plural, such as "nodes"."""
    if count > limit:
        raise InputError(
            f"{source} has more than {limit:,} {what}, which is past slim's limit; "
            "export it again if it is damaged, or else in smaller parts"
        )


def check_shape(source: object, tensor: str, shape: Sequence[int | str | None] | None) -> None:
    sizes = [size for size in shape or () if isinstance(size, int)]
    check_count(source, f"axes in tensor {tensor!r}", len(shape or ()), MAX_RANK)
    if any(size < 0 for size in sizes):
        raise InputError(f"{source} gives tensor {tensor!r} a negative size; export the model again")
    check_count(source, f"elements in tensor {tensor!r}", math.prod(filter(None, sizes)), MAX_ELEMENTS)
