"""The neutral view of a `Program`."""

import functools
import math
from collections import Counter
from collections.abc import Mapping

from slim.formats.tflite import values
from slim.formats.tflite.nodes import describe
from slim.formats.tflite.ports import Entry
from slim.formats.tflite.program import Program, Subgraph
from slim.graph import Constant, Graph, Shape, Tensor, View


def build_view(program: Program, entry: Entry, shapes: Mapping[str, Shape | None]) -> View:
    tensors = _tensors(program, shapes)

    @functools.cache
    def graph(index: int) -> Graph:
        subgraph = program.subgraphs[index]
        nodes = (describe(op, tensors, tuple(map(graph, op.callees))) for op in subgraph.operators)
        return Graph(tuple(nodes), subgraph.inputs, subgraph.outputs, subgraph.name)

    called = {callee for operator in program.operators() for callee in operator.callees}
    others = [
        other for other in range(len(program.subgraphs)) if other != entry.index and other not in called
    ]
    return View(
        graph(entry.index),
        tensors,
        entry.inputs,
        entry.outputs,
        tuple(map(graph, others)),
        follows_file_order=True,
    )


def _tensors(program: Program, shapes: Mapping[str, Shape | None]) -> dict[str, Tensor]:
    sharers = Counter(id(tensor.data) for tensor in program.tensors.values())
    tensors = {}
    for subgraph in program.subgraphs:
        computed = _computed(subgraph)
        for name, tensor in subgraph.tensors.items():
            constant = None
            # An empty constant has no buffer to tell it by.
            is_empty = name not in computed and not math.prod(tensor.shape)
            if (tensor.data and name not in subgraph.inputs and not tensor.is_variable) or is_empty:
                storage = id(tensor.data) if tensor.data and sharers[id(tensor.data)] > 1 else None
                constant = Constant(len(tensor.data), functools.partial(values.load, tensor), storage)
            dtype = values.plain_type(tensor.dtype)
            shape = tensor.shape if constant else shapes[name]
            tensors[name] = Tensor(
                name, dtype, shape, constant, values.quantization_of(tensor), tensor.is_variable
            )
    return tensors | _resource_variables(program, tensors)


def _computed(subgraph: Subgraph) -> set[str]:
    names = {name for operator in subgraph.operators for name in operator.outputs + operator.intermediates}
    return names.union(subgraph.inputs)


def _resource_variables(program: Program, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """One handle of each variable, shown as state of the type and shape of its value."""
    handles = {
        op.outputs[0]: op.options for op in program.operators() if op.type == "VAR_HANDLE" and op.outputs
    }
    variables = {}
    for operator in program.operators():
        handle = operator.input(0)
        if operator.type in ("ASSIGN_VARIABLE", "READ_VARIABLE") and handle in handles:
            value = tensors.get(operator.input(1) or next(iter(operator.outputs), ""))
            if value is not None and handles[handle] not in variables:
                variables[handles[handle]] = Tensor(handle, value.dtype, value.shape, is_state=True)
    return {tensor.name: tensor for tensor in variables.values()}
