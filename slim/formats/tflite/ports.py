"""A program's entry points, and the user's choice of other inputs and outputs."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from slim.errors import InputError
from slim.formats.tflite import values
from slim.formats.tflite.program import NO_DATA, Program, Signature, Subgraph
from slim.graph import Port

_DEFAULT_SIGNATURE = "serving_default"
_PORT_METADATA = "TFLITE_METADATA"
"""Describes the inputs and outputs by position."""


@dataclass(frozen=True)
class Entry:
    signature: str | None
    index: int
    """Of its subgraph."""
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    """In the subgraph's order."""


def find_entry(program: Program, key: str | None, path: Path) -> Entry:
    signatures = {signature.key: signature for signature in program.signatures}
    if key is not None and key not in signatures:
        raise InputError(f"{path} has no signature {key!r}; it has: {', '.join(signatures) or 'none'}")
    signature = signatures.get(key or _DEFAULT_SIGNATURE) or next(iter(signatures.values()), None)
    named = signature or Signature("", 0, {}, {})
    graph = program.subgraphs[named.subgraph]
    return Entry(
        signature.key if signature else None,
        named.subgraph,
        _ports(program, graph.inputs, named.inputs),
        _ports(program, graph.outputs, named.outputs),
    )


def _ports(program: Program, ends: Sequence[str], names: Mapping[str, str]) -> tuple[Port, ...]:
    ports = []
    for end in dict.fromkeys(ends):
        tensor = program.tensors[end]
        dtype, dims = values.plain_type(tensor.dtype), program.declared_shapes[end]
        for name in [name for name, named in names.items() if named == end] or [end]:
            ports.append(Port(name, end, dtype, dims, values.quantization_of(tensor)))
    return tuple(ports)


def with_ends(program: Program, entry: Entry, inputs: Sequence[str], outputs: Sequence[str]) -> Program:
    """`inputs` and `outputs` name ports or tensors; () keeps the entry's own."""
    graph = program.subgraphs[entry.index]
    starts, ends = (
        _tensors("--input", inputs, entry.inputs, graph),
        _tensors("--output", outputs, entry.outputs, graph),
    )
    part = cut(graph, starts, ends or graph.outputs)
    if (set(part.inputs), set(part.outputs)) == (set(graph.inputs), set(graph.outputs)):
        return program
    fed = (dataclasses.replace(part.tensors[name], data=NO_DATA, sparsity=None) for name in starts)
    result = program.with_subgraph(entry.index, part.with_tensors(fed)).changed(lambda graph: graph)

    def renamed(signature: Signature) -> Signature:
        inputs, outputs = (
            {port.name: port.tensor for port in _ports(result, ends, names)}
            for ends, names in ((part.inputs, signature.inputs), (part.outputs, signature.outputs))
        )
        return dataclasses.replace(signature, inputs=inputs, outputs=outputs)

    return dataclasses.replace(
        result,
        signatures=tuple(renamed(s) if s.subgraph == entry.index else s for s in program.signatures),
        metadata=tuple(entry for entry in result.metadata if entry[0] != _PORT_METADATA),
    )


def _tensors(option: str, names: Sequence[str], ports: Sequence[Port], graph: Subgraph) -> list[str]:
    known = {name: name for name in graph.tensors} | {port.name: port.tensor for port in ports}
    for name in names:
        if name not in known:
            raise InputError(
                f"{option}: the model has no tensor {name!r}; `slim analyze --layers` lists them"
            )
    return list(dict.fromkeys(known[name] for name in names))


def cut(
    graph: Subgraph, inputs: Sequence[str], outputs: Sequence[str], keep_effects: bool = True
) -> Subgraph:
    """What computes `outputs` from `inputs` and from those of the graph's own inputs that it still needs.

    An op without outputs is there for its effect, such as assigning a variable.
    """
    needed, operators = set(outputs), []
    for operator in reversed(graph.operators):
        wanted = needed.intersection(operator.outputs).difference(inputs)
        if wanted or (keep_effects and not operator.outputs):
            operators.append(operator)
            needed.update(operator.inputs)
    kept = dict.fromkeys([*inputs, *(name for name in graph.inputs if name in needed)])
    result = dataclasses.replace(
        graph, operators=tuple(operators[::-1]), inputs=tuple(kept), outputs=tuple(outputs)
    )
    return result.without_unused_tensors()
