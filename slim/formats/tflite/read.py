"""From a file's bytes to a `Program`. Slot numbers are those of TFLite's schema.fbs. No weight is read."""

import dataclasses
import mmap
import struct
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from slim.formats.files import release
from slim.formats.tflite import schema
from slim.formats.tflite.archive import find_archive
from slim.formats.tflite.flatbuffer import Damaged, Reader, Table
from slim.formats.tflite.program import NO_DATA, OpCode, Operator, Program, Signature, StoredTensor, Subgraph
from slim.formats.tflite.schema import Options
from slim.formats.tflite.values import LARGE_FILE_BYTES
from slim.graph import Quantization, limits
from slim.graph.names import fresh_name

Item = TypeVar("Item")
_MAX_TENSORS = 4 * limits.MAX_NODES
PARAMETER_FIELDS = ("scales", "zeroPoints")
"""The fields of quantization details that hold tensor numbers."""


def read_program(data: memoryview, path: Path) -> Program:
    """Raises `Damaged` unless every offset and number in the file leads somewhere."""
    try:
        _check_counts(Reader(data).root(), path)
        return _File(data).program()
    except (struct.error, TypeError, ValueError, IndexError) as error:
        # The generated classes report a bad offset as any of these.
        raise Damaged("an offset points outside the file") from error


def _check_counts(root: Table, path: Path) -> None:
    limits.check_count(path, "subgraphs", root.length(2), limits.MAX_NODES)
    subgraphs = list(root.tables(2))
    limits.check_count(path, "nodes", sum(graph.length(3) for graph in subgraphs), limits.MAX_NODES)
    limits.check_count(path, "tensors", sum(graph.length(0) for graph in subgraphs), _MAX_TENSORS)
    limits.check_count(path, "buffers", root.length(4), _MAX_TENSORS)


def _pick(items: Sequence[Item], index: int, what: str) -> Item:
    if not 0 <= index < len(items):
        raise Damaged(f"it refers to {what} {index} of {len(items)}")
    return items[index]


class _File:
    def __init__(self, data: memoryview) -> None:
        self.data = data
        self.root = Reader(data).root()
        self.buffers = list(self._buffers())
        self.codes = [
            OpCode(max(code.scalar(0, "b"), code.scalar(3, "i")), code.scalar(2, "i", 1), code.text(1))
            for code in self.root.tables(1)
        ]
        self.tensor_names: set[str] = set()
        self.node_names: set[str] = set()
        self.known_options: dict[object, Options] = {}
        self.unwritable = ""

    def program(self) -> Program:
        if (version := self.root.scalar(0, "I")) != schema.VERSION:
            raise Damaged(f"its schema version is {version}, not {schema.VERSION}")
        subgraphs = [self._subgraph(table) for table in self.root.tables(2)]
        _pick(subgraphs, 0, "subgraph")
        metadata = tuple(
            (entry.text(0), _pick(self.buffers, entry.scalar(1, "I"), "buffer"))
            for entry in self.root.tables(6)
        )
        if any(name == "COMPRESSION_METADATA" for name, _ in metadata):
            self.unwritable = "weights in TFLite Micro's compressed form"
        signatures = tuple(_signature(table, subgraphs) for table in self.root.tables(7))
        archive = find_archive(self.data)
        return Program(
            tuple(subgraphs),
            signatures,
            metadata,
            self.root.text(3),
            archive,
            self.unwritable,
            tuple(self.codes),
        )

    def _buffers(self) -> Iterator[memoryview]:
        for at, table in enumerate(self.root.tables(4)):
            yield self._outside(table, 1) or table.blob(0)
            # Reading a buffer's length maps some of the weights around it.
            if at % 16 == 0 and isinstance(self.data.obj, mmap.mmap) and len(self.data) > LARGE_FILE_BYTES:
                release(self.data.obj, 0, len(self.data))

    def _outside(self, table: Table, slot: int) -> memoryview:
        """Data after the flatbuffer, given by an offset and a size. Offsets 0 and 1 stand for none."""
        offset, size = table.scalar(slot, "Q"), table.scalar(slot + 1, "Q")
        if offset > 1 and offset + size > len(self.data):
            raise Damaged("a buffer runs past the end of the file")
        return self.data[offset : offset + size] if offset > 1 else NO_DATA

    def _subgraph(self, table: Table) -> Subgraph:
        tensors = [self._tensor(tensor) for tensor in table.tables(0)]
        names = [tensor.name for tensor in tensors]
        for at, tensor in enumerate(tensors):
            if tensor.details is not None:
                numbers = [tensor.details.get(field, -1) for field in PARAMETER_FIELDS]
                tensors[at] = dataclasses.replace(tensor, parameters=_operands(numbers, names))
        return Subgraph(
            dict(zip(names, tensors, strict=True)),
            tuple(self._operator(operator, names) for operator in table.tables(3)),
            tuple(_pick(names, index, "tensor") for index in table.vector(1, "i")),
            tuple(_pick(names, index, "tensor") for index in table.vector(2, "i")),
            table.text(4),
        )

    def _tensor(self, table: Table) -> StoredTensor:
        label, shape, signature = table.text(3), table.vector(0, "i"), table.vector(7, "i")
        if table.scalar(1, "b") not in schema.TYPE_NAMES:
            raise Damaged(f"tensor {label!r} has a type that this LiteRT does not know")
        if table.scalar(10, "I"):
            self.unwritable = "weights in other files"
        buffer, sparsity, quantization = table.scalar(2, "I"), table.table(6), table.table(4)
        return StoredTensor(
            name=fresh_name(label or f"tensor_{len(self.tensor_names)}", self.tensor_names),
            label=label,
            dtype=schema.TYPE_NAMES[table.scalar(1, "b")],
            shape=shape,
            signature=signature if -1 in signature and len(signature) == len(shape) else (),
            has_rank=bool(table.scalar(8, "B")),
            data=_pick(self.buffers, buffer, "buffer") if buffer else NO_DATA,
            quantization=_quantization(quantization) if quantization else None,
            details=self._union(quantization, 4, schema.DETAIL_NAMES) if quantization else None,
            is_variable=bool(table.scalar(5, "B")),
            sparsity=sparsity and schema.read_generated("SparsityParameters", self.data, sparsity.position),
            variants=tuple(
                schema.read_generated("VariantSubType", self.data, variant.position)
                for variant in table.tables(9)
            ),
        )

    def _operator(self, table: Table, names: list[str]) -> Operator:
        code = _pick(self.codes, table.scalar(0, "I"), "op code")
        outputs = _operands(table.vector(2, "i"), names)
        first, second = schema.OPTION_NAMES
        return Operator(
            name=fresh_name(next(filter(None, outputs), code.name), self.node_names),
            code=code,
            inputs=_operands(table.vector(1, "i"), names),
            outputs=outputs,
            options=self._union(table, 3, first) or self._union(table, 11, second) or Options(),
            custom_options=self._outside(table, 9) or table.blob(5),
            intermediates=_operands(table.vector(8, "i"), names),
            mutated_inputs=table.vector(7, "B"),
        )

    def _union(self, owner: Table, slot: int, names: dict[int, str]) -> Options | None:
        code = owner.scalar(slot, "B")
        table = owner.table(slot + 1) if code else None
        if table is None:
            return None
        if code not in names:
            self.unwritable = "options that this LiteRT does not know"
            return None
        # Tables that hold only scalars are equal if their bytes are, and most of a model's are.
        key = (names[code], table.slots, table.fields())
        if key in self.known_options:
            return self.known_options[key]
        options = schema.read_options(names[code], self.data, table.position)
        if not any(isinstance(value, tuple | bytes | str) for _, value in options.fields):
            self.known_options[key] = options
        return options


def _operands(numbers: Sequence[int], names: list[str]) -> tuple[str, ...]:
    return tuple("" if number == -1 else _pick(names, number, "tensor") for number in numbers)


def _quantization(table: Table) -> Quantization | None:
    scales, zero_points, axis = table.vector(2, "f"), table.vector(3, "q"), table.scalar(6, "i")
    if not scales:
        return None
    return Quantization(scales, zero_points or (0,), axis if len(scales) > 1 or axis else None)


def _signature(table: Table, subgraphs: list[Subgraph]) -> Signature:
    index = table.scalar(4, "I")
    names = list(_pick(subgraphs, index, "subgraph").tensors)
    inputs, outputs = (
        {entry.text(0): _pick(names, entry.scalar(1, "I"), "tensor") for entry in table.tables(slot)}
        for slot in (0, 1)
    )
    return Signature(table.text(2), index, inputs, outputs)
