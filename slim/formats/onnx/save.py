"""Writes a skeleton and its payloads, one tensor at a time."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from slim.formats import wire
from slim.formats.onnx import tensors
from slim.formats.onnx.normalize import has_given_name
from slim.formats.onnx.proto import copy_of, pb, walk
from slim.formats.onnx.tensors import Payload, Payloads

# Runtimes map a side file's tensors in place, and their vector kernels want them aligned.
_ALIGNMENT = 64


@dataclass(frozen=True)
class Layout:
    """The pieces of each file, in order."""

    model: Sequence[bytes | Payload]
    side_file: Sequence[bytes | Payload]

    @property
    def bytes(self) -> int:
        return sum(map(len, self.model)) + sum(map(len, self.side_file))


def side_file_of(path: Path) -> Path:
    return path.with_name(path.name + ".data")


def lay_out(skeleton: pb.ModelProto, payloads: Payloads, path: Path, external: bool) -> Layout:
    model = copy_of(skeleton)
    for graph in walk(model.graph):
        for node in filter(has_given_name, graph.node):
            node.ClearField("name")
    if not external:
        embedded = Layout(embed(model, payloads), ())
        if embedded.bytes <= wire.MAX_MESSAGE_BYTES:
            return embedded
    pieces: list[bytes | Payload] = []
    offsets: dict[int, int] = {}
    end = 0
    for tensor in tensors.all_tensors(model):
        if (index := tensors.payload_index(tensor)) is None:
            continue
        if index not in offsets:
            pieces += [bytes(-end % _ALIGNMENT), payloads[index]]
            offsets[index] = end + -end % _ALIGNMENT
            end = offsets[index] + len(payloads[index])
        tensors.point_to(tensor, payloads[index].place(side_file_of(path).name, offsets[index]))
    return Layout([model.SerializeToString()], pieces)


def embed(skeleton: pb.ModelProto, payloads: Payloads) -> list[bytes | Payload]:
    """The serialized model in pieces, with each payload as its tensor's raw_data."""
    data, key = skeleton.SerializeToString(), tensors.PAYLOAD_KEY.encode()

    def restore(field: wire.Field) -> list[bytes | Payload]:
        tensor = pb.TensorProto.FromString(data[field.body : field.end])
        if (index := tensors.payload_index(tensor)) is None:
            return [data[field.body : field.end]]
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")
        payload = payloads[index]
        return [tensor.SerializeToString(), wire.header(tensors.RAW_DATA, len(payload)), payload]

    return wire.rewrite(data, tensors.SCHEMA, "model", lambda f: data.find(key, f.body, f.end) >= 0, restore)


def write(layout: Layout, path: Path) -> None:
    if layout.side_file:
        _write_pieces(layout.side_file, side_file_of(path))
    _write_pieces(layout.model, path)


def _write_pieces(pieces: Iterable[bytes | Payload], path: Path) -> None:
    with path.open("wb") as file:
        for piece in pieces:
            file.write(piece.read().data if isinstance(piece, Payload) else piece)
