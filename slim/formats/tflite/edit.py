"""Applies `Edits`, and makes the changes that only this format knows to keep a model's outputs."""

import dataclasses
from collections import Counter
from collections.abc import Mapping

from slim.formats.tflite import values, versions
from slim.formats.tflite.ops import ACTIVATION, CLAMPS, FUSED_CLAMPS, LAYER_OPERANDS
from slim.formats.tflite.program import Operator, Program, StoredTensor, Subgraph, builtin
from slim.formats.tflite.schema import make_options
from slim.graph import Array, Edits, LayerEdit
from slim.graph.names import fresh_name

_FUSED_CODES = {clamp: code for code, clamp in FUSED_CLAMPS.items()}
_TAKES_CLAMP = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED", "ADD", "SUB", "MUL")


def with_values(tensor: StoredTensor, array: Array) -> StoredTensor:
    data = values.store(array, tensor.dtype)
    return dataclasses.replace(
        tensor, shape=array.shape, signature=(), has_rank=True, data=data, sparsity=None
    )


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
        reads = _reads(dataclasses.replace(graph, operators=tuple(operators)))
        for at, operator in enumerate(operators):
            if operator.name in edits.layers:
                operators[at] = _edit_layer(operator, edits.layers[operator.name], tensors, reads, taken)
        if edits.order is not None and graph is program.subgraphs[index]:
            by_name = {operator.name: operator for operator in operators}
            operators = [by_name[name] for name in edits.order]
        return dataclasses.replace(graph, tensors=tensors, operators=tuple(operators))

    return program.changed(edit)


def _reads(graph: Subgraph) -> Counter[str]:
    return Counter([*(name for operator in graph.operators for name in operator.inputs), *graph.outputs])


def _edit_layer(
    operator: Operator,
    edit: LayerEdit,
    tensors: dict[str, StoredTensor],
    reads: Counter[str],
    taken: set[str],
) -> Operator:
    def own(position: int, role: str, array: Array) -> str:
        name = operator.input(position)
        if not name or reads[name] > 1 or not tensors[name].data:
            name = fresh_name(f"{operator.name}/{role}", taken)
            tensors[name] = StoredTensor(name, name, array.dtype.name, ())
        tensors[name] = with_values(tensors[name], array)
        return name

    _, weight, bias = LAYER_OPERANDS[operator.type]
    operator = operator.with_input(weight, own(weight, "weight", edit.weight))
    if edit.bias is not None:
        operator = with_bias(operator, own(bias, "bias", edit.bias))
    operator = dataclasses.replace(operator, outputs=(edit.output,))
    return operator if edit.clamp is None else _with_clamp(operator, edit.clamp)


def _with_clamp(operator: Operator, clamp: tuple[float, float]) -> Operator:
    if operator.type == "TRANSPOSE_CONV":
        operator = versions.at_least(operator, versions.TRANSPOSE_CONV_ACTIVATION)
    table = "".join(word.title() for word in operator.type.split("_")) + "Options"
    options = operator.options if operator.options.table else make_options(table)
    return dataclasses.replace(operator, options=options.updated(**{ACTIVATION: _FUSED_CODES[clamp]}))


def tidy(program: Program) -> Program:
    """Returns `program` itself if there is nothing to do."""
    kept = sorted(program.reachable([0, *(signature.subgraph for signature in program.signatures)]))
    result = program.with_subgraphs(kept).changed(lambda graph: _fuse_clamps(_plain_products(graph)))

    def outline(program: Program) -> list[object]:
        return [(len(graph.tensors), [op.code for op in graph.operators]) for graph in program.subgraphs]

    return program if outline(result) == outline(program) else result


def _fuse_clamps(graph: Subgraph) -> Subgraph:
    """A float ReLU becomes the fused activation of the op before it."""
    reads = _reads(graph)
    operators: list[Operator] = []
    fusing: dict[str, int] = {}
    for operator in graph.operators:
        clamp, source = CLAMPS.get(operator.type), operator.input(0)
        if clamp and clamp in _FUSED_CODES and source in fusing and reads[source] == 1:
            fused = _with_clamp(operators[fusing[source]], clamp)
            operators[fusing[source]] = dataclasses.replace(fused, outputs=operator.outputs)
            continue
        is_free = operator.type in _TAKES_CLAMP and not operator.options.get(ACTIVATION)
        if is_free and graph.tensors[operator.outputs[0]].dtype == "float32":
            fusing[operator.outputs[0]] = len(operators)
        operators.append(operator)
    return dataclasses.replace(graph, operators=tuple(operators))


def _plain_products(graph: Subgraph) -> Subgraph:
    """BATCH_MATMUL by one stored matrix becomes FULLY_CONNECTED, which has a bias and channel scales."""
    reads = _reads(graph)
    operators, weights = list(graph.operators), []
    for at, operator in enumerate(operators):
        if operator.type != "BATCH_MATMUL" or operator.options.get("adjX"):
            continue
        weight = graph.tensors[operator.inputs[1]]
        if weight.data and weight.dtype == "float32" and len(weight.shape) == 2 and reads[weight.name] == 1:
            matrix = values.load(weight)
            weights.append(with_values(weight, matrix if operator.options.get("adjY") else matrix.T))
            operators[at] = Operator(
                operator.name,
                builtin("FULLY_CONNECTED", versions.FULLY_CONNECTED_KEEPING_DIMS),
                (*operator.inputs[:2], ""),
                operator.outputs,
                make_options("FullyConnectedOptions", keepNumDims=True),
            )
    return dataclasses.replace(graph.with_tensors(weights), operators=tuple(operators))
