"""Applies `Edits` to a program."""

import dataclasses
from collections import Counter
from collections.abc import Mapping
from itertools import chain

import numpy as np

from slim.formats.tflite import values, versions
from slim.formats.tflite.ops import ACTIVATION, FUSED_CLAMPS, LAYER_OPERANDS
from slim.formats.tflite.program import Operator, Program, StoredTensor, Subgraph, builtin
from slim.graph import Array, Edits, LayerEdit, Quantization
from slim.graph.names import fresh_name

FUSED_CODES = {clamp: code for code, clamp in FUSED_CLAMPS.items()}


def with_values(tensor: StoredTensor, array: Array) -> StoredTensor:
    data = values.store(array, tensor.dtype)
    return dataclasses.replace(
        tensor, shape=array.shape, signature=(), has_rank=True, data=data, sparsity=None
    )


def add_constant(
    tensors: dict[str, StoredTensor],
    wish: str,
    array: Array,
    taken: set[str],
    quantization: Quantization | None = None,
) -> str:
    name = fresh_name(wish, taken)
    tensors[name] = with_values(
        StoredTensor(name, name, array.dtype.name, (), quantization=quantization), array
    )
    return name


def with_constants(graph: Subgraph, constants: Mapping[str, Array]) -> Subgraph:
    return graph.with_tensors(
        with_values(t, constants[name]) for name, t in graph.tensors.items() if name in constants
    )


def with_bias(operator: Operator, bias: str) -> Operator:
    if operator.type == "TRANSPOSE_CONV":
        operator = versions.at_least(operator, versions.TRANSPOSE_CONV_BIAS)
    return operator.with_input(LAYER_OPERANDS[operator.type][2], bias)


def apply(program: Program, index: int, edits: Edits) -> Program:
    """`index` is the subgraph that `edits.order` speaks of."""
    taken = set(program.tensors)

    def edit(graph: Subgraph) -> Subgraph:
        # An output's producer stays, because the port has to keep its name.
        ports = {name for name in graph.outputs if name in edits.aliases}
        operators = [
            dataclasses.replace(op, inputs=tuple(edits.aliases.get(name, name) for name in op.inputs))
            for op in graph.operators
            if op.name not in edits.removed or not ports.isdisjoint(op.outputs)
        ]
        tensors = dict(with_constants(graph, edits.constants).tensors)
        reads = count_reads(dataclasses.replace(graph, operators=tuple(operators)))
        if edits.order is not None and graph is program.subgraphs[index]:
            by_name = {operator.name: operator for operator in operators}
            operators = [by_name[name] for name in edits.order]
        edited = (
            _edit_layer(op, edits.layers[op.name], tensors, reads, taken) if op.name in edits.layers else [op]
            for op in operators
        )
        return dataclasses.replace(graph, operators=tuple(chain.from_iterable(edited)), tensors=tensors)

    return program.changed(edit)


def count_reads(graph: Subgraph) -> Counter[str]:
    return Counter([*(name for operator in graph.operators for name in operator.inputs), *graph.outputs])


def _edit_layer(
    operator: Operator,
    edit: LayerEdit,
    tensors: dict[str, StoredTensor],
    reads: Counter[str],
    taken: set[str],
) -> list[Operator]:
    def own(position: int, role: str, array: Array) -> str:
        name = operator.input(position)
        if not name or reads[name] > 1 or not tensors[name].data:
            return add_constant(tensors, f"{operator.name}/{role}", array, taken)
        tensors[name] = with_values(tensors[name], array)
        return name

    _, weight, bias = LAYER_OPERANDS[operator.type]
    operator = operator.with_input(weight, own(weight, "weight", edit.weight))
    before = []
    if operator.type == "BATCH_MATMUL" and (edit.bias is not None or edit.clamp):
        # It has no place for a bias or an activation.
        product = fresh_name(f"{operator.name}/product", taken)
        tensors[product] = dataclasses.replace(tensors[edit.output], name=product, label=product)
        before = [dataclasses.replace(operator, outputs=(product,))]
        addend = own(bias, "bias", np.zeros(1, edit.weight.dtype) if edit.bias is None else edit.bias)
        operator = Operator(fresh_name(f"{product}/add", taken), builtin("ADD"), (product, addend), ())
    elif edit.bias is not None:
        operator = with_bias(operator, own(bias, "bias", edit.bias))
    operator = dataclasses.replace(operator, outputs=(edit.output,))
    return [*before, operator if edit.clamp is None else with_clamp(operator, edit.clamp)]


def with_clamp(operator: Operator, clamp: tuple[float, float]) -> Operator:
    if operator.type == "TRANSPOSE_CONV":
        operator = versions.at_least(operator, versions.TRANSPOSE_CONV_ACTIVATION)
    table = "".join(word.title() for word in operator.type.split("_")) + "Options"
    return operator.with_options(table, **{ACTIVATION: FUSED_CODES[clamp]})
