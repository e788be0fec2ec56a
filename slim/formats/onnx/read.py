"""Reads a model as a small skeleton whose large tensors point into the mapped files."""

import functools
import mmap
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath

import numpy as np

from slim.errors import InputError
from slim.formats import wire
from slim.formats.files import map_file, parsing, release
from slim.formats.onnx import tensors
from slim.formats.onnx.proto import pb
from slim.formats.onnx.steps import read_type
from slim.formats.onnx.tensors import PAYLOAD_BYTES, PAYLOAD_KEY, Payload
from slim.graph import Array, limits

# Packed float_data and double_data are byte for byte what raw_data would hold.
_RAW_FIELDS = (tensors.RAW_DATA, 4, 10)
_VARINT_FIELDS = (5, 7, 11)
_COUNTED_FIELDS = {1: "nodes", 5: "stored tensors"}


@dataclass(frozen=True)
class Skeleton:
    proto: pb.ModelProto
    payloads: list[Payload]
    side_files: tuple[Path, ...]


def read(path: Path) -> Skeleton:
    data = map_file(path)
    payloads: list[Payload] = []
    counts = dict.fromkeys(_COUNTED_FIELDS, 0)

    def is_large(field: wire.Field) -> bool:
        if (number := field.number) in counts:
            counts[number] += 1
            if counts[number] > limits.MAX_NODES:
                limits.check_count(path, _COUNTED_FIELDS[number], counts[number], limits.MAX_NODES)
        return field.end - field.body > PAYLOAD_BYTES

    def lift(tensor: wire.Field) -> list[bytes]:
        parts = list(wire.fields(data, tensor.body, tensor.end))
        values = [part for part in parts if part.number in _RAW_FIELDS + _VARINT_FIELDS]
        if len(values) != 1 or values[0].end - values[0].body < PAYLOAD_BYTES:
            return [data[tensor.body : tensor.end]]
        lifted = values[0]
        rest = pb.TensorProto.FromString(data[tensor.body : lifted.start] + data[lifted.end : tensor.end])
        if lifted.number in _RAW_FIELDS:
            payload = Payload(data, lifted.body, lifted.end - lifted.body, path)
        else:
            length = tensors.dense_bytes(rest) or 0
            if length < PAYLOAD_BYTES or length > 8 * (lifted.end - lifted.body):
                return [data[tensor.body : tensor.end]]
            payload = Payload(functools.partial(_decode, data, tensor, path), 0, length)
        tensors.point_to(rest, {PAYLOAD_KEY: len(payloads)})
        payloads.append(payload)
        release(data, tensor.start, tensor.end - tensor.start)
        return [rest.SerializeToString()]

    pieces = wire.rewrite(data, tensors.SCHEMA, "model", is_large, lift)
    proto = pb.ModelProto.FromString(b"".join(pieces))
    if not proto.graph.output or (proto.ir_version >= 3 and not proto.opset_import):
        raise ValueError("it lacks a graph with outputs, or an opset")

    for value in proto.graph.input:
        limits.check_shape(path, value.name, read_type(value.type).dims)
    side_files = _SideFiles(path, payloads)
    for tensor in tensors.all_tensors(proto):
        limits.check_shape(path, tensor.name, tensor.dims)
        is_misplaced_text = tensor.data_type == tensor.STRING and tensor.external_data
        if tensor.data_type not in tensors.DTYPES or is_misplaced_text:
            raise InputError(
                f"{path} stores tensor {tensor.name!r} with element type {tensor.data_type}, "
                "which slim cannot read; export it again with a more common type"
            )
        if tensor.data_location == tensor.EXTERNAL and tensors.payload_index(tensor) is None:
            side_files.attach(tensor)
        _check_length(tensor, payloads)
    return Skeleton(proto, payloads, tuple(dict.fromkeys(side_files.found.values())))


def _check_length(tensor: pb.TensorProto, payloads: tensors.Payloads) -> None:
    expected, stored = tensors.dense_bytes(tensor), tensors.stored_bytes(tensor, payloads)
    if expected not in (None, stored):
        raise ValueError(f"tensor {tensor.name!r} has {stored:,} bytes where its shape needs {expected:,}")


def _decode(data: mmap.mmap, field: wire.Field, path: Path) -> Array:
    with parsing(path):
        tensor = pb.TensorProto.FromString(data[field.body : field.end])
        release(data, field.body, field.end - field.body)
        _check_length(tensor, ())
        return tensors.raw_bytes(tensor, ())


class _SideFiles:
    """Finds each external data file once, and gives tensors that share bytes one payload."""

    def __init__(self, model: Path, payloads: list[Payload]) -> None:
        self._model, self._payloads = model, payloads
        self._indices: dict[tuple[Path, int, int], int] = {}
        self.found: dict[str, Path] = {}

    def attach(self, tensor: pb.TensorProto) -> None:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        offset, length = int(entries.get("offset", 0)), tensors.dense_bytes(tensor)
        if length is None or offset < 0 or int(entries.get("length", length)) not in (0, length):
            raise ValueError(f"the external data of tensor {tensor.name!r} does not fit its shape")
        if (location := entries.get("location", "")) not in self.found:
            self.found[location] = _locate(self._model, location)
        file = self.found[location]
        if offset + length > (size := file.stat().st_size):
            raise InputError(
                f"{file} has {size:,} bytes, but {self._model} reads it up to byte "
                f"{offset + length:,}; download or export both again"
            )
        load = functools.partial(_map_part, file.absolute(), offset, length)
        if length < PAYLOAD_BYTES:
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
            tensor.raw_data = load().tobytes() if length else b""
            return
        index = self._indices.setdefault((file, offset, length), len(self._payloads))
        if index == len(self._payloads):
            self._payloads.append(Payload(load, offset, length, file))
        tensors.point_to(tensor, {PAYLOAD_KEY: index})


def _map_part(file: Path, offset: int, length: int) -> Array:
    """Mapped only while it is used: a map holds a file handle, and PyTorch writes a file for each tensor."""
    with parsing(file):
        return np.asarray(np.memmap(file, np.uint8, "r", offset, length))


def _locate(model: Path, location: str) -> Path:
    # Hugging Face's cache links both the model and its side file into one folder of blobs.
    folders = (model.parent.resolve(), model.resolve().parent)
    file = model.parent / location
    if not file.exists() and (folders[1] / location).exists():
        file = folders[1] / location
    if PureWindowsPath(location).anchor or not any(file.resolve().is_relative_to(f) for f in folders):
        raise InputError(
            f"{model} takes weights from {location!r}, which leads outside its folder; "
            "slim reads side files only from there, so copy the file in or export the model again"
        )
    if not file.is_file() or file.stat().st_size == 0:
        raise InputError(f"{model} keeps weights in {file}, which is missing or empty; copy it there too")
    return file
