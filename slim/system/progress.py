"""Progress bars for long work. They are off until the command line switches them on."""

import sys
from collections.abc import Iterable
from typing import TextIO, TypeVar

Item = TypeVar("Item")

_stream: TextIO | None = None


def enable(stream: TextIO | None = None) -> None:
    global _stream
    _stream = stream or sys.stderr


def is_enabled() -> bool:
    return _stream is not None


def track(items: Iterable[Item], label: str, total: int | None = None) -> Iterable[Item]:
    """`items`, with a bar that appears once they have taken half a second and vanishes at the end."""
    if _stream is None:
        return items
    from tqdm import tqdm

    return tqdm(items, desc=label, total=total, file=_stream, leave=False, delay=0.5, dynamic_ncols=True)
