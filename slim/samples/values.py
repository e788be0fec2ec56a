"""From the numbers in the data to those that an input or an accuracy figure needs."""

import math

import numpy as np

from slim.errors import InputError
from slim.graph import Array, Port
from slim.samples.ports import describe, numpy_type
from slim.samples.preprocessing import PixelScale
from slim.samples.records import ArrayLike

_SCAN_ELEMENTS = 1 << 18


def converted(values: Array, port: Port, where: str) -> Array:
    """`values` in the port's type; for a quantized port, as real values unless they already have its type."""
    dtype = numpy_type(port)
    if port.quantization is not None and values.dtype != dtype:
        dtype = np.dtype(np.float32)
    kinds = "OSU" if port.dtype == "string" else "biufc" if dtype.kind == "c" else "biuf"
    if values.dtype != dtype and values.dtype.kind not in kinds:
        raise InputError(
            f"{where} holds {values.dtype.name} values, but the input is {describe(port)}; convert them"
        )
    with np.errstate(invalid="ignore", over="ignore"):
        result = values.astype(dtype, order="C", copy=False)
    if values.dtype != dtype and dtype.kind != "O":
        wrong = result != values if dtype.kind in "biu" else ~np.isfinite(result)
        if wrong.any():
            raise InputError(
                f"{where} holds {values[wrong].flat[0]}, which the input {describe(port)} cannot take; "
                "check the preprocessing"
            )
    return result


def check_finite(array: ArrayLike, sample_axis: int | None, origin: str, name: str) -> None:
    """Reads the array in pieces, so that a bad sample is named before any work starts."""
    if array.dtype.kind not in "fc":
        return
    rows = array.shape[0] if array.shape else 1
    step = max(1, _SCAN_ELEMENTS // max(1, math.prod(array.shape[1:])))
    for start in range(0, rows, step):
        piece = np.atleast_1d(array[slice(start, start + step) if array.shape else ...])
        if not np.isfinite(piece).all():
            position = np.argwhere(~np.isfinite(piece))[0]
            value = "NaN" if np.isnan(piece[tuple(position)]) else "infinity"
            position[0] += start
            sample = "" if sample_axis is None else f"sample {position[sample_axis]} of "
            raise InputError(f"{origin}: {sample}{name!r} holds {value}; remove or repair that sample")


def scaled_pixels(pixels: Array, scale: PixelScale, channel_axis: int) -> Array:
    """float32, for pixels in 0..255 with red first."""
    channels = pixels.shape[channel_axis]
    if {len(scale.mean), len(scale.std)} - {1, channels}:
        raise InputError(
            f"the model takes {channels} channel(s), which the mean and std do not match; "
            "give --mean and --std with one value, or one per channel"
        )
    if scale.bgr and channels >= 3:
        pixels = pixels.take([2, 1, 0, *range(3, channels)], channel_axis)
    shape = (-1,) + (1,) * (pixels.ndim - 1 - channel_axis % pixels.ndim)
    mean, std = (np.array(values, np.float32).reshape(shape) for values in (scale.mean, scale.std))
    return (pixels - mean) / std


def class_indices(labels: Array | list[Array], offset: int) -> tuple[Array | None, tuple[str, ...]]:
    """Labels as int64 (None if they are not classes), and notes on how they were read."""
    not_classes = None, ("The labels are not class numbers, so they give no top-1 accuracy.",)
    if isinstance(labels, list):
        return not_classes
    labels = labels.reshape([len(labels), *(size for size in labels.shape[1:] if size != 1)])
    if labels.dtype.kind in "OSU" and np.strings.isdecimal(labels.astype(str)).all():
        labels = labels.astype(str).astype(np.float64)
    if labels.dtype.kind in "OSU":
        names, indices = np.unique(labels.astype(str), return_inverse=True)
        order = ", ".join(f"{name}={index}" for index, name in enumerate(names[:4], offset))
        rest = ", ..." if len(names) > 4 else ""
        return indices.astype(np.int64) + offset, (
            f"Classes are numbered in the order of their names: {order}{rest}.",
        )
    if labels.dtype.kind not in "biuf" or not (np.isfinite(labels) & (labels % 1 == 0)).all():
        return not_classes
    labels = labels.astype(np.int64)
    is_one_hot = labels.ndim == 2 and labels.min() >= 0 and (labels.sum(1) == 1).all()
    return (labels.argmax(1) if is_one_hot else labels) + offset, ()
