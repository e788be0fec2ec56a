"""TensorProtos to arrays and back. Large values stay outside the protobuf, as payloads."""

import math
import mmap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from slim.formats import wire
from slim.formats.files import borrow
from slim.formats.onnx.proto import pb, walk
from slim.graph import Array
from slim.graph.tensor import BITS

PAYLOAD_BYTES = 1024
"""Smaller values stay inside their TensorProto, where shape inference can read them."""
PAYLOAD_KEY = "slim.payload"
"""The external_data key under which a tensor of a skeleton holds the index of its payload."""

DTYPES = {
    1: "float32", 2: "uint8", 3: "int8", 4: "uint16", 5: "int16", 6: "int32", 7: "int64", 8: "string",
    9: "bool", 10: "float16", 11: "float64", 12: "uint32", 13: "uint64", 14: "complex64", 15: "complex128",
    16: "bfloat16", 17: "float8", 18: "float8", 19: "float8", 20: "float8", 21: "uint4", 22: "int4",
    23: "float4", 24: "float8", 25: "uint2", 26: "int2",
}  # fmt: skip
ELEMENT_TYPES = {dtype: code for code, dtype in DTYPES.items()}
FIRST_NON_NUMPY_TYPE = pb.TensorProto.BFLOAT16
_TYPED_FIELDS = {
    "float32": "float_data", "complex64": "float_data", "float64": "double_data",
    "complex128": "double_data", "int64": "int64_data", "uint32": "uint64_data", "uint64": "uint64_data",
    "string": "string_data",
}  # fmt: skip
_NARROW_INTEGERS = ("int4", "uint4", "int2", "uint2")

SCHEMA: wire.Schema = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}
"""The field numbers that lead from a ModelProto to its dense tensors."""
RAW_DATA = 9


@dataclass(frozen=True, slots=True, eq=False)
class Payload:
    """A tensor's bytes as raw_data would hold them: in a mapped file, in a uint8 array, or yet to load."""

    source: mmap.mmap | Array | Callable[[], Array]
    offset: int
    length: int
    file: Path | None = None

    def __len__(self) -> int:
        return self.length

    def read(self) -> Array:
        if isinstance(self.source, mmap.mmap):
            return borrow(self.source, self.offset, self.length)
        return self.source() if callable(self.source) else self.source

    def place(self, location: object, offset: int) -> dict[str, object]:
        """The external_data entries that say that these bytes are there."""
        return {"location": location, "offset": offset, "length": self.length}


Payloads: TypeAlias = Sequence[Payload]


def payload_index(tensor: pb.TensorProto) -> int | None:
    entries = tensor.external_data
    return int(entries[0].value) if entries and entries[0].key == PAYLOAD_KEY else None


def point_to(tensor: pb.TensorProto, entries: dict[str, object]) -> None:
    """Makes the tensor's data external, at the place that these entries describe."""
    del tensor.external_data[:]
    tensor.data_location = tensor.EXTERNAL
    for key, value in entries.items():
        tensor.external_data.add(key=key, value=str(value))


def all_tensors(model: pb.ModelProto) -> Iterator[pb.TensorProto]:
    """Initializers and attributes' tensors, of every graph and function."""
    graphs = list(walk(model.graph))
    nodes = [node for owner in (*graphs, *model.functions) for node in owner.node]
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    for graph in graphs:
        yield from graph.initializer
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)
    for node in nodes:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield attribute.t
            elif attribute.type == attribute.TENSORS:
                yield from attribute.tensors


def dense_bytes(tensor: pb.TensorProto) -> int | None:
    """The length that its raw_data must have; None for strings and unknown types."""
    bits = BITS.get(DTYPES.get(tensor.data_type, ""))
    return bits and (math.prod(tensor.dims) * bits + 7) // 8


def stored_bytes(tensor: pb.TensorProto, payloads: Payloads) -> int:
    """The size of the values that are really there, which a damaged tensor's shape may contradict."""
    if (index := payload_index(tensor)) is not None:
        return len(payloads[index])
    if tensor.data_type == tensor.STRING:
        return sum(map(len, tensor.string_data))
    if tensor.HasField("raw_data"):
        return len(tensor.raw_data)
    field, storage = _typed_field(DTYPES[tensor.data_type])
    return len(getattr(tensor, field)) * storage.itemsize


def _typed_field(dtype: str) -> tuple[str, np.dtype]:
    """Where values that are not raw are kept, and the type in which raw_data would hold each entry."""
    field = _TYPED_FIELDS.get(dtype, "int32_data")
    if field in ("float_data", "double_data"):
        return field, np.dtype("float32" if field == "float_data" else "float64")
    return field, np.dtype(f"uint{max(BITS[dtype], 8)}")


def raw_bytes(tensor: pb.TensorProto, payloads: Payloads) -> Array:
    if (index := payload_index(tensor)) is not None:
        return payloads[index].read()
    if tensor.HasField("raw_data"):
        return np.frombuffer(tensor.raw_data, np.uint8)
    field, storage = _typed_field(DTYPES[tensor.data_type])
    return np.array(getattr(tensor, field)).astype(storage).view(np.uint8)


def to_array(tensor: pb.TensorProto, payloads: Payloads) -> Array:
    """The values, uncopied where possible. Integers narrower than a byte come as int8 or uint8."""
    dtype, shape = DTYPES[tensor.data_type], tuple(tensor.dims)
    if dtype == "string":
        return np.array(list(tensor.string_data), object).reshape(shape)
    raw = raw_bytes(tensor, payloads)
    if BITS[dtype] < 8:
        raw = _unpack(raw, BITS[dtype], signed=dtype.startswith("int"))[: math.prod(shape)]
    if dtype in _NARROW_INTEGERS:
        return raw.reshape(shape)
    if tensor.data_type >= FIRST_NON_NUMPY_TYPE:
        from onnx.helper import tensor_dtype_to_np_dtype

        return raw.view(tensor_dtype_to_np_dtype(tensor.data_type)).reshape(shape)
    return raw.view(dtype).reshape(shape)


def sparse_to_array(sparse: pb.SparseTensorProto, payloads: Payloads) -> Array:
    values, indices = to_array(sparse.values, payloads), to_array(sparse.indices, payloads)
    dense = np.zeros(tuple(sparse.dims), values.dtype)
    if indices.ndim == 1:
        dense.reshape(-1)[indices] = values
    else:
        dense[tuple(indices.T)] = values
    return dense


def fill(tensor: pb.TensorProto, values: Array, dtype: str | None, payloads: list[Payload] | None) -> None:
    """Gives a cleared tensor these values. Large ones are added to `payloads` instead of being copied."""
    tensor.dims.extend(values.shape)
    if values.dtype.kind in "OSU":
        tensor.data_type = tensor.STRING
        tensor.string_data.extend(text.encode() if isinstance(text, str) else text for text in values.flat)
        return
    dtype = dtype or values.dtype.name
    if dtype in ELEMENT_TYPES:
        tensor.data_type = ELEMENT_TYPES[dtype]
    else:
        from onnx.helper import np_dtype_to_tensor_dtype

        tensor.data_type = np_dtype_to_tensor_dtype(values.dtype)
    bits = BITS[DTYPES[tensor.data_type]]
    storage = np.uint8 if dtype in _NARROW_INTEGERS else dtype
    raw = np.ascontiguousarray(values.astype(storage, copy=False)).reshape(-1).view(np.uint8)
    if bits < 8:
        raw = _pack(raw, bits)
    if payloads is None or len(raw) < PAYLOAD_BYTES:
        tensor.raw_data = raw.tobytes()
    else:
        point_to(tensor, {PAYLOAD_KEY: len(payloads)})
        payloads.append(Payload(raw, 0, len(raw)))


def _pack(values: Array, bits: int) -> Array:
    """The first value goes into the lowest bits of a byte."""
    step = 8 // bits
    packed = np.zeros(-(-len(values) // step), np.uint8)
    for place in range(step):
        part = values[place::step]
        packed[: len(part)] |= (part & (1 << bits) - 1) << place * bits
    return packed


def _unpack(packed: Array, bits: int, signed: bool) -> Array:
    at_top = np.stack([packed << shift for shift in range(8 - bits, -1, -bits)], axis=1).reshape(-1)
    return (at_top.view(np.int8) if signed else at_top) >> 8 - bits
