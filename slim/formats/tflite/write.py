"""From a `Program` to the bytes of a file, with everything that repeats stored once."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from slim.formats.tflite import schema
from slim.formats.tflite.archive import moved_archive
from slim.formats.tflite.flatbuffer import Chunk, Field, Reference, Writer
from slim.formats.tflite.program import OpCode, Operator, Program, Signature, StoredTensor, Subgraph
from slim.formats.tflite.read import PARAMETER_FIELDS
from slim.formats.tflite.schema import Options
from slim.graph import Quantization

ALIGNMENT = 16
_LARGEST_INLINE_BYTES = 2**31 - 2**26
"""A flatbuffer ends at 2 GiB. Past this, the weights follow it."""
_BUFFER_LOCATION = "buffer_location"
_LAST_NARROW_CODE = 127


def encode(program: Program) -> list[Chunk]:
    """The file in pieces. Weights are not copied."""
    stored = {id(tensor.data): len(tensor.data) for tensor in program.tensors.values()}
    chunks = _File(program, None if sum(stored.values()) <= _LARGEST_INLINE_BYTES else ALIGNMENT).chunks()
    if sum(stored.values()) > _LARGEST_INLINE_BYTES:
        # The flatbuffer's size does not depend on the offsets in it, so a first pass finds it.
        file = _File(program, sum(map(len, chunks)))
        chunks = file.chunks()
        chunks += [part for data in file.buffers for part in (data, bytes(-len(data) % ALIGNMENT))]
    return [*chunks, moved_archive(program.archive, sum(map(len, chunks)))]


def _scalar(code: str, value: int, default: int = 0) -> Field:
    return None if value == default else (code, value)


class _File:
    def __init__(self, program: Program, outside: int | None) -> None:
        """`outside` is where the buffers start if they follow the flatbuffer."""
        self.program, self.outside = program, outside
        self.writer = Writer()
        self.buffers: list[memoryview] = []
        self.similar_buffers: dict[object, list[int]] = defaultdict(list)
        self.codes: dict[OpCode, int] = {}
        self.options: dict[Options, Reference] = {}

    def chunks(self) -> list[Chunk]:
        # Subgraphs end up after the weights, where they pad what XNNPACK reads past a tensor's end.
        program, writer = self.program, self.writer
        numbers = [
            {name: at for at, name in enumerate(graph.tensors)} | {"": -1} for graph in program.subgraphs
        ]
        subgraphs = self._list(
            [self._subgraph(*pair) for pair in zip(program.subgraphs, numbers, strict=True)]
        )
        signatures = self._list([self._signature(s, numbers[s.subgraph]) for s in program.signatures])
        entries = [entry for entry in program.metadata if entry[0] != _BUFFER_LOCATION]
        if self.outside is not None:
            entries.append((_BUFFER_LOCATION, memoryview(b"outside flatbuffers")))
        metadata = self._list(
            [writer.table(writer.text(name), _scalar("I", self._buffer(data))) for name, data in entries]
        )
        buffers = writer.tables([writer.table(), *self._buffer_tables()])
        codes = writer.tables([self._code(code) for code in self.codes])
        description = self._text(program.description)
        root = writer.table(
            ("I", schema.VERSION), codes, subgraphs, description, buffers, None, metadata, signatures
        )
        return writer.finish(root, schema.IDENTIFIER, ALIGNMENT)

    def _list(self, tables: Sequence[Reference]) -> Field:
        return self.writer.tables(tables) if tables else None

    def _text(self, text: str) -> Field:
        return self.writer.text(text) if text else None

    def _vector(self, code: str, values: Sequence[Any]) -> Field:
        return self.writer.vector(code, values) if values else None

    def _buffer(self, data: memoryview) -> int:
        """Buffer 0 is the empty one."""
        if not data:
            return 0
        similar = self.similar_buffers[len(data), bytes(data[:: len(data) // 256 + 1 | 1])]
        for index in similar:
            if self.buffers[index - 1] is data or self.buffers[index - 1] == data:
                return index
        self.buffers.append(data)
        similar.append(len(self.buffers))
        return len(self.buffers)

    def _buffer_tables(self) -> list[Reference]:
        writer, offset = self.writer, self.outside
        if offset is None:
            # Each table fills the gap that aligning the next buffer would leave.
            return [writer.table(writer.data(data, ALIGNMENT)) for data in reversed(self.buffers)][::-1]
        tables = []
        for data in self.buffers:
            tables.append(writer.table(None, ("Q", offset), ("Q", len(data))))
            offset += len(data) + -len(data) % ALIGNMENT
        return tables

    def _code(self, code: OpCode) -> Reference:
        return self.writer.table(
            _scalar("b", min(code.builtin, _LAST_NARROW_CODE)),
            self._text(code.custom),
            _scalar("i", code.version, 1),
            _scalar("i", code.builtin),
        )

    def _subgraph(self, graph: Subgraph, numbers: Mapping[str, int]) -> Reference:
        return self.writer.table(
            self.writer.tables([self._tensor(tensor, numbers) for tensor in graph.tensors.values()]),
            self._operands(graph.inputs, numbers),
            self._operands(graph.outputs, numbers),
            self.writer.tables([self._operator(operator, numbers) for operator in graph.operators]),
            self._text(graph.name),
        )

    def _operands(self, names: Sequence[str], numbers: Mapping[str, int]) -> Reference:
        return self.writer.vector("i", [numbers[name] for name in names])

    def _tensor(self, tensor: StoredTensor, numbers: Mapping[str, int]) -> Reference:
        return self.writer.table(
            self.writer.vector("i", tensor.shape),
            _scalar("b", schema.TYPE_CODES[tensor.dtype]),
            _scalar("I", self._buffer(tensor.data)),
            self._text(tensor.label),
            self._quantization(tensor, numbers),
            _scalar("B", tensor.is_variable),
            tensor.sparsity and self._generated(tensor.sparsity),
            self._vector("i", tensor.signature),
            _scalar("B", tensor.has_rank),
            self._list([self._generated(variant) for variant in tensor.variants]),
        )

    def _quantization(self, tensor: StoredTensor, numbers: Mapping[str, int]) -> Field:
        quantization, details = tensor.quantization or Quantization((), ()), tensor.details
        if not quantization.scales and details is None:
            return None
        if details is not None and any(tensor.parameters):
            tensors = (numbers[name] for name in tensor.parameters)
            details = details.updated(**dict(zip(PARAMETER_FIELDS, tensors, strict=True)))
        return self.writer.table(
            None,
            None,
            self._vector("f", quantization.scales),
            self._vector("q", quantization.zero_points),
            *self._union(details, schema.generated.QuantizationDetails),
            _scalar("i", quantization.axis or 0),
        )

    def _operator(self, operator: Operator, numbers: Mapping[str, int]) -> Reference:
        first, second = schema.OPTION_UNIONS
        return self.writer.table(
            _scalar("I", self.codes.setdefault(operator.code, len(self.codes))),
            self._operands(operator.inputs, numbers),
            self._operands(operator.outputs, numbers),
            *self._union(operator.options, first),
            self.writer.data(operator.custom_options, ALIGNMENT) if operator.custom_options else None,
            None,
            self._vector("B", operator.mutated_inputs),
            self._operands(operator.intermediates, numbers) if operator.intermediates else None,
            None,
            None,
            *self._union(operator.options, second),
        )

    def _union(self, options: Options | None, union: type) -> tuple[Field, Field]:
        if options is None or not hasattr(union, options.table):
            return None, None
        if options not in self.options:
            self.options[options] = self._generated(options.to_generated())
        return ("B", getattr(union, options.table)), self.options[options]

    def _generated(self, table: Any) -> Reference:
        return self.writer.embed(*schema.pack_generated(table))

    def _signature(self, signature: Signature, numbers: Mapping[str, int]) -> Reference:
        writer = self.writer
        inputs, outputs = (
            writer.tables(
                [writer.table(writer.text(name), _scalar("I", numbers[t])) for name, t in ends.items()]
            )
            for ends in (signature.inputs, signature.outputs)
        )
        return writer.table(
            inputs, outputs, writer.text(signature.key), None, _scalar("I", signature.subgraph)
        )
