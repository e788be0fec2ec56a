"""Image files as a model's input: size and layout from the model, scaling from the user."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from slim.errors import InputError, first_line
from slim.graph import Array, Port
from slim.samples.ports import describe
from slim.samples.preprocessing import PRESETS, PixelScale, Preprocessing
from slim.samples.records import Deferred, Part
from slim.samples.values import scaled_pixels

_MODES = {3: "RGB", 1: "L", 4: "RGBA"}
_QUARTER_TURNS = (5, 6, 7, 8)  # EXIF orientations that swap width and height


@dataclass(frozen=True)
class _Geometry:
    channels: int
    is_channels_first: bool
    height: int | None
    width: int | None


def image_parts(paths: Sequence[Path], port: Port, preprocessing: Preprocessing) -> list[Part]:
    geometry, scale = _geometry(port), preprocessing.pixel_scale
    takes_pixels = port.dtype == "uint8" and (scale is None or port.quantization is None)
    if scale is None and not takes_pixels:
        raise InputError(
            f"the model does not say how pixels are scaled for the input {describe(port)}; "
            f"give --preset ({', '.join(PRESETS)}), or --mean and --std"
        )
    if scale is None or takes_pixels:
        scale = PRESETS["raw"]._replace(bgr=preprocessing.bgr, crop=preprocessing.crop)
    dtype = np.dtype(np.uint8 if takes_pixels else np.float32)
    crop = f"cut to the central {scale.crop:.1%}" if scale.crop else "used whole"
    colours = "grey" if geometry.channels == 1 else "BGR" if scale.bgr else _MODES[geometry.channels]
    note = f"Images are {crop} and fed as {colours}: (pixel - {_listed(scale.mean)}) / {_listed(scale.std)}."
    parts = []
    for path in paths:
        height, width = _size(path, geometry)
        channels = geometry.channels
        shape = (1, channels, height, width) if geometry.is_channels_first else (1, height, width, channels)
        load = functools.partial(_decoded, path.absolute(), geometry, (width, height), scale)
        parts.append(Part(str(path), {port.name: Deferred(shape, dtype, load)}, notes=(note,)))
    return parts


def _listed(values: Sequence[float]) -> str:
    return ",".join(f"{value:g}" for value in values)


def _geometry(port: Port) -> _Geometry:
    dims = port.dims or ()
    sizes = [dim if isinstance(dim, int) else None for dim in dims][-3:]
    if len(dims) in (3, 4):
        for channels in _MODES:
            if sizes[2] == channels:
                return _Geometry(channels, False, sizes[0], sizes[1])
            if sizes[0] == channels:
                return _Geometry(channels, True, sizes[1], sizes[2])
        if len(dims) == 3 and sizes[1] and sizes[2]:
            return _Geometry(1, True, sizes[1], sizes[2])
    raise InputError(
        f"cannot tell an image's channels, height and width from the input {describe(port)}; "
        f"bind them, as in --shape {port.name}=1,3,224,224, or prepare the samples in a file.py:function"
    )


def _size(path: Path, geometry: _Geometry) -> tuple[int, int]:
    """Height and width: the model's, or where those are free the image's own."""
    with _opened(path) as image:
        if geometry.height and geometry.width:
            return geometry.height, geometry.width
        is_turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        width, height = image.size[::-1] if is_turned else image.size
    return geometry.height or height, geometry.width or width


def _decoded(path: Path, geometry: _Geometry, size: tuple[int, int], scale: PixelScale) -> Array:
    with _opened(path) as stored:
        image = ImageOps.exif_transpose(stored)
        if image.mode.startswith("I;16"):  # Pillow would clip these to 255
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        image = image.convert(_MODES[geometry.channels])
    box = _central_box(image.size, size, scale.crop) if scale.crop else None
    pixels = np.atleast_3d(np.asarray(image.resize(size, Image.Resampling.BICUBIC, box)))
    values = scaled_pixels(pixels, scale, -1)
    return values.transpose(2, 0, 1) if geometry.is_channels_first else values


def _central_box(
    have: tuple[int, int], want: tuple[int, int], part: float
) -> tuple[float, float, float, float]:
    zoom = part * min(have[0] / want[0], have[1] / want[1])
    left, top = (max(0.0, (old - zoom * new) / 2) for old, new in zip(have, want, strict=True))
    return left, top, have[0] - left, have[1] - top


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=("JPEG", "PNG", "BMP", "GIF", "WEBP", "TIFF", "PPM")) as image:
            yield image
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(
            f"cannot read the image {path} ({first_line(error)}); remove or replace it"
        ) from error
