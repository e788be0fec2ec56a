"""Between a tensor's stored bytes and an array: packed integers, strings and sparse tensors included."""

import dataclasses
import itertools
import math
import mmap
from typing import Any

import numpy as np

from slim.errors import InputError
from slim.formats.files import borrow
from slim.formats.tflite.program import StoredTensor
from slim.graph import Array, Quantization
from slim.graph.tensor import BITS

LARGE_FILE_BYTES = 32 << 20
_PACKED = ("int2", "int4", "uint4")


def plain_type(dtype: str) -> str:
    """The view's name for a stored type, which does not tell the kinds of float8 apart."""
    return dtype.partition("_")[0]


def quantization_of(tensor: StoredTensor) -> Quantization | None:
    quantization = tensor.quantization
    if quantization is None or "int" not in tensor.dtype:
        return None
    if len(quantization.scales) == 1:
        return dataclasses.replace(quantization, axis=None)
    zero_points = quantization.zero_points
    return Quantization(
        quantization.scales,
        zero_points * len(quantization.scales) if len(zero_points) == 1 else zero_points,
        # Old converters gave a bias the axis of its weight.
        quantization.axis if len(tensor.shape) > 1 else 0,
    )


def load(tensor: StoredTensor) -> Array:
    try:
        values = _flat_values(tensor)
        if tensor.sparsity is not None:
            return _densify(values, tensor.shape, tensor.sparsity)
        return values[: math.prod(tensor.shape)].reshape(tensor.shape)
    except (ValueError, IndexError, TypeError, AttributeError) as error:
        raise InputError(
            f"the stored values of tensor {tensor.name!r} do not fit its shape; export the model again"
        ) from error


def store(values: Array, dtype: str) -> memoryview:
    if dtype in _PACKED:
        bits = BITS[dtype]
        padded = np.pad(values.ravel().astype(np.uint8), (0, -values.size % (8 // bits)))
        fields = (padded.reshape(-1, 8 // bits) & (1 << bits) - 1) << np.arange(0, 8, bits, dtype=np.uint8)
        values, dtype = fields.sum(axis=1, dtype=np.uint8), "uint8"
    elif dtype == "bfloat16":
        values, dtype = np.asarray(values, np.float32).view(np.uint32) >> 16, "uint16"
    elif plain_type(dtype) == "float8":
        dtype = "uint8"
    return np.ascontiguousarray(values, dtype).ravel().view(np.uint8).data


def _flat_values(tensor: StoredTensor) -> Array:
    """bfloat16 is widened to float32; float8, for which numpy has no type either, stays as its bits."""
    data, dtype = _borrowed(tensor.data), plain_type(tensor.dtype)
    if dtype == "string":
        count = int.from_bytes(tensor.data[:4], "little")
        bounds = np.frombuffer(data, "<i4", count + 1, 4).tolist() if len(data) else []
        return np.array([bytes(data[start:end]) for start, end in itertools.pairwise(bounds)], object)
    if dtype in _PACKED:
        # The first value is in the lowest bits. Shifting it to the top and back extends its sign.
        bits = BITS[dtype]
        raised = data[:, None] << np.arange(8 - bits, -1, -bits, dtype=np.uint8)
        return (raised.view(np.uint8 if dtype == "uint4" else np.int8) >> 8 - bits).ravel()
    if dtype == "bfloat16":
        return (data.view(np.uint16).astype(np.uint32) << 16).view(np.float32)
    element = np.dtype("uint8" if dtype == "float8" else dtype)
    return data[: len(data) - len(data) % element.itemsize].view(element)


def _borrowed(data: memoryview) -> Array:
    """As uint8. If that is part of a large mapped file, its pages leave memory with the array."""
    array = np.frombuffer(data, np.uint8)
    if not isinstance(data.obj, mmap.mmap) or len(data.obj) < LARGE_FILE_BYTES:
        return array
    return borrow(data.obj, array.ctypes.data - np.frombuffer(data.obj, np.uint8).ctypes.data, len(data))


def _densify(values: Array, shape: tuple[int, ...], sparsity: Any) -> Array:
    """Each level of the traversal is dense or in compressed rows; the last ones lie within a block."""
    order = list(sparsity.traversalOrder)
    blocked = [] if sparsity.blockMap is None else list(sparsity.blockMap)
    coordinates = np.zeros((1, 0), np.int64)
    for level in sparsity.dimMetadata:
        if level.format == 0:
            if len(coordinates) * level.denseSize > math.prod(shape):
                raise ValueError
            counts = np.full(len(coordinates), level.denseSize)
            indices = np.tile(np.arange(level.denseSize), len(coordinates))
        else:
            counts = np.diff(level.arraySegments.values.astype(np.int64))
            indices = level.arrayIndices.values
            if counts.sum() != len(indices):
                raise ValueError
        coordinates = np.column_stack([coordinates.repeat(counts, axis=0), indices])
    by_axis = dict(zip(order, coordinates.T, strict=True))
    for at, axis in enumerate(blocked, len(shape)):
        by_axis[axis] = by_axis[axis] * sparsity.dimMetadata[order.index(at)].denseSize + by_axis[at]
    dense = np.zeros(shape, values.dtype)
    dense[tuple(by_axis[axis] for axis in range(len(shape)))] = values[: len(coordinates)]
    return dense
