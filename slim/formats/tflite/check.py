"""The rules that a readable file must also keep before anything relies on it."""

import math
from pathlib import Path

from slim.formats.tflite.flatbuffer import Damaged
from slim.formats.tflite.ops import LAYER_OPERANDS, OPS
from slim.formats.tflite.program import Operator, Program, StoredTensor, Subgraph
from slim.formats.tflite.values import plain_type
from slim.graph import Kind, limits
from slim.graph.tensor import BITS

_TWO_OPERANDS = (Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.GATHER)


def check_program(program: Program, path: Path) -> None:
    for tensor in program.tensors.values():
        limits.check_shape(path, tensor.name, tensor.shape)
        _check_tensor(tensor, program)
    for subgraph in program.subgraphs:
        _check_order(subgraph)
    for operator in program.operators():
        _check_operands(operator)
    for signature in program.signatures:
        graph = program.subgraphs[signature.subgraph]
        if not {*signature.inputs.values(), *signature.outputs.values()} <= {*graph.inputs, *graph.outputs}:
            raise Damaged(f"signature {signature.key!r} names a tensor that is no input or output")
    _check_calls(program)


def _check_tensor(tensor: StoredTensor, program: Program) -> None:
    size, bits = math.prod(tensor.shape), BITS.get(plain_type(tensor.dtype), 0)
    is_dense = tensor.sparsity is None and not program.unwritable
    if tensor.data and is_dense and 8 * len(tensor.data) < size * bits:
        raise Damaged(f"tensor {tensor.name!r} holds fewer values than its shape needs")
    if tensor.quantization and not all(map(math.isfinite, tensor.quantization.scales)):
        raise Damaged(f"tensor {tensor.name!r} has a scale that is not a number")


def _check_order(subgraph: Subgraph) -> None:
    """Runtimes follow the file's order, so a cycle shows as a read before the write."""
    unwritten = {name for operator in subgraph.operators for name in operator.outputs if name}
    if not unwritten.isdisjoint(subgraph.inputs):
        raise Damaged("an op writes to an input")
    for operator in subgraph.operators:
        if not unwritten.isdisjoint(operator.inputs):
            raise Damaged(f"op {operator.name!r} reads a tensor before it is computed")
        for name in filter(None, operator.outputs):
            if name not in unwritten or subgraph.tensors[name].data:
                raise Damaged(f"tensor {name!r} has two sources")
            unwritten.remove(name)


def _check_operands(operator: Operator) -> None:
    facts = OPS.get(operator.type)
    if facts is None or facts.kind in (Kind.CONTROL, Kind.STATEFUL):
        return
    needed = LAYER_OPERANDS.get(operator.type, (0, 1) if facts.kind in _TWO_OPERANDS else (0,))[:2]
    if not all(map(operator.input, needed)) or not operator.outputs or not operator.outputs[0]:
        raise Damaged(f"{operator.type} op {operator.name!r} lacks an operand")


def _check_calls(program: Program) -> None:
    calls = [{callee for op in graph.operators for callee in op.callees} for graph in program.subgraphs]
    if not all(0 <= callee < len(calls) for callees in calls for callee in callees):
        raise Damaged("an op calls a subgraph that is not there")
    level = set(range(len(calls)))
    for _ in range(limits.MAX_NESTING + 1):
        level = set().union(*(calls[index] for index in level))
    if level:
        raise Damaged(f"its subgraphs call themselves or nest deeper than {limits.MAX_NESTING}")
