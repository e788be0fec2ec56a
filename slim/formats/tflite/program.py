"""A TFLite file as frozen records that refer to tensors by name, so that edits renumber nothing."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from slim.formats.tflite import schema
from slim.formats.tflite.schema import Options
from slim.graph import Quantization, Shape

NO_DATA = memoryview(b"")


@dataclass(frozen=True, slots=True)
class StoredTensor:
    name: str
    """Unique in the model."""
    label: str
    """The name in the file, which may be empty or repeat."""
    dtype: str
    shape: tuple[int, ...]
    signature: tuple[int, ...] = ()
    """The shape with -1 for each free size; () if none is free."""
    has_rank: bool = False
    data: memoryview = NO_DATA
    """Tensors that share a buffer hold the same object."""
    quantization: Quantization | None = None
    details: Options | None = None
    """Of a quantization that scales alone do not describe. Tensors in it are named in `parameters`."""
    parameters: tuple[str, ...] = ()
    """The tensors that hold the scales and zero points of `details`."""
    is_variable: bool = False
    sparsity: Any = None
    variants: tuple[Any, ...] = ()
    """Generated objects, which pass through unchanged."""


@dataclass(frozen=True, slots=True, order=True)
class OpCode:
    builtin: int
    version: int = 1
    custom: str = ""

    @property
    def name(self) -> str:
        return self.custom or schema.OP_NAMES.get(self.builtin, f"BUILTIN_{self.builtin}")


def builtin(name: str, version: int = 1) -> OpCode:
    return OpCode(getattr(schema.generated.BuiltinOperator, name), version)


@dataclass(frozen=True, slots=True)
class Operator:
    name: str
    code: OpCode
    inputs: tuple[str, ...]
    """With "" for an omitted operand."""
    outputs: tuple[str, ...]
    options: Options = dataclasses.field(default_factory=Options)
    custom_options: memoryview = NO_DATA
    intermediates: tuple[str, ...] = ()
    mutated_inputs: tuple[bool, ...] = ()

    @property
    def type(self) -> str:
        """The builtin's name; CUSTOM for all custom ops, whatever they call themselves."""
        return schema.OP_NAMES.get(self.code.builtin, "")

    def input(self, position: int) -> str:
        return self.inputs[position] if position < len(self.inputs) else ""

    def with_input(self, position: int, name: str) -> "Operator":
        inputs = [*self.inputs, *[""] * (position + 1 - len(self.inputs))]
        inputs[position] = name
        return dataclasses.replace(self, inputs=tuple(inputs))

    def with_options(self, table: str, **changes: Hashable) -> "Operator":
        """A file may leave out a table whose fields all have their defaults."""
        options = self.options if self.options.table == table else schema.make_options(table)
        return dataclasses.replace(self, options=options.updated(**changes))

    @property
    def callees(self) -> tuple[int, ...]:
        """The subgraphs that it runs."""
        values = (value for field, value in self.options.fields if _names_subgraphs(field))
        return tuple(index for value in values for index in _indices(value))

    def with_callees(self, renumbered: Mapping[int, int]) -> "Operator":
        changes = {
            field: renumbered[value]
            if isinstance(value, int)
            else tuple(map(renumbered.get, _indices(value)))
            for field, value in self.options.fields
            if _names_subgraphs(field)
        }
        return dataclasses.replace(self, options=self.options.updated(**changes)) if changes else self


def _names_subgraphs(field: str) -> bool:
    return field.endswith(("SubgraphIndex", "SubgraphIndices")) or field in ("subgraph", "calledComputations")


def _indices(value: Any) -> tuple[int, ...]:
    return (value,) if isinstance(value, int) else value or ()


@dataclass(frozen=True)
class Subgraph:
    tensors: Mapping[str, StoredTensor]
    """In the file's order."""
    operators: tuple[Operator, ...]
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    name: str = ""

    def with_tensors(self, tensors: Iterable[StoredTensor]) -> "Subgraph":
        return dataclasses.replace(self, tensors={**self.tensors, **{t.name: t for t in tensors}})

    def without_unused_tensors(self) -> "Subgraph":
        used = {*self.inputs, *self.outputs}
        for operator in self.operators:
            used.update(operator.inputs, operator.outputs, operator.intermediates)
        used.update(*(self.tensors[name].parameters for name in used if name))
        return dataclasses.replace(self, tensors={n: t for n, t in self.tensors.items() if n in used})


@dataclass(frozen=True)
class Signature:
    key: str
    subgraph: int
    inputs: Mapping[str, str]
    outputs: Mapping[str, str]
    """From the caller's name to the tensor's."""


@dataclass(frozen=True)
class Program:
    subgraphs: tuple[Subgraph, ...]
    signatures: tuple[Signature, ...] = ()
    metadata: tuple[tuple[str, memoryview], ...] = ()
    description: str = ""
    archive: memoryview = NO_DATA
    """The zip of associated files, such as labels, that follows the model."""
    unwritable: str = ""
    """What the file holds that rewriting would lose."""
    listed_codes: tuple[OpCode, ...] = ()
    """The table of the file that was read, with its unused entries."""

    @cached_property
    def tensors(self) -> Mapping[str, StoredTensor]:
        return {name: tensor for subgraph in self.subgraphs for name, tensor in subgraph.tensors.items()}

    @cached_property
    def declared_shapes(self) -> dict[str, Shape | None]:
        """Shapes that hold for every input."""
        shapes: dict[str, Shape | None] = {
            name: tuple(None if size < 0 else size for size in tensor.signature) or tensor.shape
            for name, tensor in self.tensors.items()
        }
        # An empty shape is a scalar's or an unknown one. Only newer files say which.
        states_ranks = any(tensor.has_rank for tensor in self.tensors.values())
        for operator in self.operators():
            for name in filter(None, operator.outputs):
                tensor = self.tensors[name]
                if not tensor.shape and not tensor.has_rank and (states_ranks or operator.code.custom):
                    shapes[name] = None
        return shapes

    def operators(self) -> Iterator[Operator]:
        return (operator for subgraph in self.subgraphs for operator in subgraph.operators)

    def with_subgraph(self, index: int, subgraph: Subgraph) -> "Program":
        subgraphs = (*self.subgraphs[:index], subgraph, *self.subgraphs[index + 1 :])
        return dataclasses.replace(self, subgraphs=subgraphs)

    def changed(self, change: Callable[[Subgraph], Subgraph]) -> "Program":
        """With each subgraph changed, less unused tensors and the metadata that no longer holds."""
        subgraphs = tuple(change(subgraph).without_unused_tensors() for subgraph in self.subgraphs)
        codes = {operator.code for operator in self.operators()}
        has_new_ops = any(op.code not in codes for subgraph in subgraphs for op in subgraph.operators)
        stale = _NUMBERED_METADATA + _OP_METADATA * has_new_ops
        metadata = tuple(entry for entry in self.metadata if entry[0] not in stale)
        return dataclasses.replace(self, subgraphs=subgraphs, metadata=metadata)

    def reachable(self, roots: Iterable[int]) -> list[int]:
        """The roots, then every subgraph that they run."""
        found = list(dict.fromkeys(roots))
        seen = set(found)
        for index in found:
            for operator in self.subgraphs[index].operators:
                found += [callee for callee in dict.fromkeys(operator.callees) if callee not in seen]
                seen.update(operator.callees)
        return found

    def with_subgraphs(self, kept: list[int]) -> "Program":
        """Only these subgraphs, in this order, and their signatures."""
        numbers = {old: new for new, old in enumerate(kept)}
        subgraphs = tuple(
            dataclasses.replace(graph, operators=tuple(op.with_callees(numbers) for op in graph.operators))
            for graph in (self.subgraphs[index] for index in kept)
        )
        signatures = tuple(
            dataclasses.replace(signature, subgraph=numbers[signature.subgraph])
            for signature in self.signatures
            if signature.subgraph in numbers
        )
        return dataclasses.replace(self, subgraphs=subgraphs, signatures=signatures)


# Runtimes do without each of these. The first hold tensor or op numbers; the others follow from the ops used.
_NUMBERED_METADATA = ("OfflineMemoryAllocation", "model_control_dependencies", "debug_metadata")
_OP_METADATA = ("min_runtime_version", "CONVERSION_METADATA")
