"""Data types, shapes and stored tensors, between TensorFlow's messages and numpy."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from slim.errors import InputError
from slim.formats.tensorflow.protos import Message, message
from slim.graph import Array, Shape

FLOAT, INT32, INT8, STRING, BOOL, HALF, RESOURCE, VARIANT = 1, 3, 6, 7, 10, 19, 20, 21
_REFERENCE = 100  # added to a type's code for a reference to a TensorFlow 1 variable

# From types.proto and tensor.proto: the name, and the field that lists values one by one.
_TYPES = {
    FLOAT: ("float32", "float_val"),
    2: ("float64", "double_val"),
    INT32: ("int32", "int_val"),
    4: ("uint8", "int_val"),
    5: ("int16", "int_val"),
    INT8: ("int8", "int_val"),
    STRING: ("string", "string_val"),
    8: ("complex64", "scomplex_val"),
    9: ("int64", "int64_val"),
    BOOL: ("bool", "bool_val"),
    14: ("bfloat16", "half_val"),
    17: ("uint16", "int_val"),
    18: ("complex128", "dcomplex_val"),
    HALF: ("float16", "half_val"),
    22: ("uint32", "uint32_val"),
    23: ("uint64", "uint64_val"),
}
_CODES = {name: code for code, (name, _) in _TYPES.items()}
# The quantized types are plain integers whose range travels in tensors of its own.
_TYPES |= {
    code: (name, "int_val")
    for code, name in {11: "int8", 12: "uint8", 13: "int32", 15: "int16", 16: "uint16"}.items()
}
_NAMES = {code: name for code, (name, _) in _TYPES.items()} | {RESOURCE: "resource", VARIANT: "variant"}
# A short list of values stands for a tensor of any size; none is expanded beyond protobuf's own limit.
_MAX_BYTES = 2 << 30


def plain_type(code: int) -> int:
    return code - _REFERENCE if code > _REFERENCE else code


def type_name(code: int) -> str:
    return _NAMES.get(plain_type(code), "unknown")


def has_values(code: int) -> bool:
    """Tensors of this type can be turned into arrays."""
    return plain_type(code) in _TYPES


def numpy_type(code: int) -> np.dtype[Any]:
    name = type_name(code)
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    return np.dtype(object if name == "string" else name)


def type_code(values: Array) -> int:
    return STRING if values.dtype.kind in "OSU" else _CODES[values.dtype.name]


def attribute(**field: Any) -> Message:
    return message("AttrValue")(**field)


def read_shape(shape: Message) -> Shape | None:
    return None if shape.unknown_rank else tuple(dim.size if dim.size >= 0 else None for dim in shape.dim)


def common_shape(shapes: Sequence[Shape | None]) -> Shape | None:
    """The most that is true of all of them."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) != len(shapes) or len({len(shape) for shape in known}) != 1:
        return None
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*known, strict=True))


def shape_fields(shape: Shape | None) -> dict[str, Any]:
    """A TensorShapeProto, as the arguments of its constructor."""
    if shape is None:
        return {"unknown_rank": True}
    return {"dim": [{"size": -1 if size is None else size} for size in shape]}


def encoded(text: object) -> bytes:
    return text if isinstance(text, bytes) else str(text).encode()


def tensor_attribute(values: Array, code: int) -> Message:
    result = attribute(tensor={"dtype": code, "tensor_shape": shape_fields(values.shape)})
    if code == STRING:
        result.tensor.string_val.extend(map(encoded, values.flat))
    else:
        result.tensor.tensor_content = values.astype(numpy_type(code), copy=False).tobytes()
    return result


def stored_bytes(tensor: Message) -> int:
    """The size of the values alone."""
    if size := len(tensor.tensor_content):
        return size
    if not has_values(tensor.dtype):
        return tensor.ByteSize()
    listed = _listed(tensor)
    return sum(map(len, listed)) if tensor.dtype == STRING else listed.nbytes


def to_array(tensor: Message, name: str) -> Array:
    shape = [dim.size for dim in tensor.tensor_shape.dim]
    count, content = math.prod(shape), tensor.tensor_content
    if has_values(tensor.dtype) and min(shape, default=0) >= 0:
        dtype = numpy_type(tensor.dtype)
        if content and len(content) == count * dtype.itemsize and not dtype.hasobject:
            return np.frombuffer(content, dtype).reshape(shape)
        if not content and math.prod(filter(None, shape)) * dtype.itemsize <= _MAX_BYTES:
            # The last listed value fills the rest.
            listed = _listed(tensor)[:count]
            values = np.empty(count, dtype)
            values[: len(listed)] = listed
            values[len(listed) :] = listed[-1] if len(listed) else b"" if dtype.hasobject else 0
            return values.reshape(shape)
    raise InputError(f"constant {name!r} holds no values that fit its shape {shape}; export the model again")


def _listed(tensor: Message) -> Array:
    dtype, field = numpy_type(tensor.dtype), _TYPES[plain_type(tensor.dtype)][1]
    values = list(getattr(tensor, field))
    if field == "half_val":
        return np.array(values, np.int32).astype(np.uint16).view(dtype)
    if dtype.kind == "c":
        return np.array(values[: len(values) // 2 * 2], f"f{dtype.itemsize // 2}").view(dtype)
    return np.array(values, np.int32).astype(dtype) if field == "int_val" else np.array(values, dtype)
