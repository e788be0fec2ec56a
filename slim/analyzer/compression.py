"""The size of a model's files under gzip, which is about what a download or an app bundle carries."""

import math
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from slim.system import progress

EXACT_UP_TO_BYTES = 1 << 20
_SAMPLE_BYTES = 1 << 14
_READ_BYTES = 1 << 20
_GZIP_WRAPPER = 16 + zlib.MAX_WBITS


def gzip_size(files: Sequence[Path], exact: bool, effort: int = EXACT_UP_TO_BYTES) -> tuple[int, bool]:
    """The bytes, and whether they were estimated from evenly spaced samples of `effort` bytes in all."""
    sizes = [file.stat().st_size for file in files]
    if exact or sum(sizes) <= effort:
        return sum(
            _compressed(_pieces(file, size, _READ_BYTES)) for file, size in zip(files, sizes, strict=True)
        ), False
    estimate = 0.0
    for file, size in zip(files, sizes, strict=True):
        count = math.ceil(effort / _SAMPLE_BYTES * size / sum(sizes))
        if samples := list(_pieces(file, size, _SAMPLE_BYTES, count)):
            estimate += _compressed(samples) * size / sum(map(len, samples))
    return round(estimate), True


def _pieces(path: Path, size: int, length: int, count: int | None = None) -> Iterator[bytes]:
    """The whole file, or the middle of each of `count` equal parts."""
    stride = length if count is None else max(-(-size // max(count, 1)), length)
    with path.open("rb") as file:
        for start in progress.track(range((stride - length) // 2, size, stride), "Compressing"):
            file.seek(start)
            yield file.read(length)


def _compressed(pieces: Iterable[bytes]) -> int:
    compressor = zlib.compressobj(wbits=_GZIP_WRAPPER)
    return sum(len(compressor.compress(piece)) for piece in pieces) + len(compressor.flush())
