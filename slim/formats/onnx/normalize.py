"""Brings a model into the one form that the rest of this package relies on.

Functions are inlined, Constant nodes are initializers, every node and tensor has a name that is unique
in the whole model, and nodes are in an order in which they can run.
"""

import functools
import re
from collections import ChainMap, Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from slim.errors import InputError
from slim.formats.onnx import tensors
from slim.formats.onnx.ops import is_known
from slim.formats.onnx.proto import (
    arrange,
    attributes,
    captures,
    constant_names,
    defined_names,
    domain_of,
    native_onnx,
    pb,
    retain,
    subgraphs,
    walk,
)
from slim.graph import limits

_CONSTANT_TYPES = {"float": np.float32, "int": np.int64, "string": object}


class Names:
    """Hands out names that are not yet taken."""

    def __init__(self, taken: Iterable[str]) -> None:
        self._taken = set(taken)
        self._counts: Counter[str] = Counter()

    def fresh(self, stem: str, separator: str = "_") -> str:
        name = stem
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}{separator}{self._counts[stem]}"
        self._taken.add(name)
        return name


def normalize(model: pb.ModelProto, path: Path) -> int:
    """Changes the model in place, and returns how many Constant nodes it had."""
    if not model.opset_import:
        model.opset_import.add(version=1)
    _check_size(model, path)
    _inline_functions(model)
    graphs = list(walk(model.graph))
    if model.ir_version < 4:
        # Before IR 4 every initializer had to be listed as an input, and none could be overridden.
        for graph in graphs:
            drop_constant_inputs(graph, set(constant_names(graph)))
        model.ir_version = 4
    count = sum(_lift_constants(graph) for graph in graphs)
    names = Names(name for graph in graphs for name in defined_names(graph))
    _name_tensors(model.graph, ChainMap(), set(), names, path)
    _name_nodes([node for graph in graphs for node in graph.node])
    for graph in graphs:
        sort_nodes(graph, path)
    return count


def drop_constant_inputs(graph: pb.GraphProto, constants: set[str]) -> None:
    retain(graph.input, lambda value: value.name not in constants)


def _check_size(model: pb.ModelProto, path: Path) -> None:
    """Holds the model to the limits as it will be once inlined, when a few calls can become billions."""
    functions = {(f.domain, f.name, f.overload): f for f in model.functions}

    @functools.cache
    def called(key: tuple[str, str, str], depth: int) -> int:
        return count(functions[key].node, depth)

    def count(nodes: Iterable[pb.NodeProto], depth: int) -> int:
        limits.check_count(path, "levels of subgraphs or calls", depth, limits.MAX_NESTING)
        total = 0
        for node in nodes:
            total += 1 + sum(count(graph.node, depth + 1) for graph in subgraphs(node))
            if functions and (key := (node.domain, node.op_type, node.overload)) in functions:
                total += called(key, depth + 1)
        return total

    limits.check_count(path, "nodes", count(model.graph.node, 0), limits.MAX_NODES)


def _inline_functions(model: pb.ModelProto) -> None:
    # A runtime prefers its own kernel to a function of the same name, so those calls stay.
    kernels = [(f.domain, f.name) for f in model.functions if is_known(domain_of(f), f.name)]
    if len(kernels) < len(model.functions):
        inliner = native_onnx().inliner
        model.ParseFromString(inliner.inline_selected_functions(model.SerializeToString(), kernels, True))


def _lift_constants(graph: pb.GraphProto) -> int:
    def stays(node: pb.NodeProto) -> bool:
        if node.op_type != "Constant" or domain_of(node):
            return True
        (name,), (attribute,) = node.output, node.attribute
        if attribute.name == "sparse_value":
            graph.sparse_initializer.append(attribute.sparse_tensor)
            graph.sparse_initializer[-1].values.name = name
            return False
        tensor = graph.initializer.add()
        if attribute.name == "value":
            tensor.CopyFrom(attribute.t)
        else:
            dtype = _CONSTANT_TYPES[attribute.name.removeprefix("value_").removesuffix("s")]
            tensors.fill(tensor, np.array(attributes(node)[attribute.name], dtype), None, None)
        tensor.name = name
        return False

    before = len(graph.node)
    retain(graph.node, stays)
    return before - len(graph.node)


def _name_tensors(
    graph: pb.GraphProto, outer: ChainMap[str, str], seen: set[str], names: Names, path: Path
) -> None:
    """Renames what another graph also defines, and checks that everything read is defined once."""
    produced = [name for node in graph.node for name in node.output if name]
    given = {*constant_names(graph), *(value.name for value in graph.input)}
    for name, count in Counter([*given, *produced]).items():
        if count > 1 or not isinstance(name, str):
            raise ValueError(f"tensor {name!r} is defined twice or has no readable name")
    own = {name: names.fresh(name) if name in seen else name for name in defined_names(graph)}
    if not all(value.name for value in (*graph.input, *graph.output)):
        raise ValueError("an input or output has no name")
    seen.update(own)
    scope = outer.new_child(own | {"": ""})

    def renamed(name: str) -> str:
        if (found := own.get(name) or scope.get(name)) is None:
            raise InputError(f"{path} reads tensor {name!r}, which nothing produces; export the model again")
        return found

    for node in graph.node:
        for operands in (node.input, node.output):
            old = list(operands)
            if (new := [renamed(name) for name in old]) != old:
                operands[:] = new
        for subgraph in subgraphs(node):
            _name_tensors(subgraph, scope, seen, names, path)
    sparse = [tensor.values for tensor in graph.sparse_initializer]
    for value in (*graph.input, *graph.output, *graph.initializer, *sparse):
        value.name = renamed(value.name)
    for value in graph.value_info:
        value.name = scope.get(value.name, value.name)


def _name_nodes(nodes: list[pb.NodeProto]) -> None:
    names, seen = Names(node.name for node in nodes), set()
    for index, node in enumerate(nodes):
        if not isinstance(node.op_type, str) or not isinstance(node.domain, str) or not node.op_type:
            raise ValueError(f"node {node.name!r} has no readable op type")
        if not node.name or not isinstance(node.name, str):
            node.name = names.fresh(f"{node.op_type}#{index}", "#")
        elif node.name in seen:
            node.name = names.fresh(node.name)
        seen.add(node.name)


def has_given_name(node: pb.NodeProto) -> bool:
    """Whether the node had no name until `normalize` gave it one."""
    return re.fullmatch(r"(#\d+)+", node.name.removeprefix(node.op_type)) is not None


def sort_nodes(graph: pb.GraphProto, path: Path) -> None:
    """Keeps the order, but moves each node that is read too early to just before its first reader."""
    nodes = list(graph.node)
    producers = {name: index for index, node in enumerate(nodes) for name in node.output if name}
    needs = [[producers[n] for n in (*node.input, *captures(node)) if n in producers] for node in nodes]
    if all(need < index for index, needed in enumerate(needs) for need in needed):
        return
    placed: dict[int, None] = {}
    for root in range(len(nodes)):
        trail = {root: iter(needs[root])}
        stack = [root]
        while stack:
            need = next((need for need in trail[stack[-1]] if need not in placed), None)
            if need is None:
                placed[stack.pop()] = None
            elif need in trail:
                raise InputError(
                    f"{path} has a cycle through node {nodes[need].name!r}, so it cannot run; "
                    "export the model again"
                )
            else:
                trail[need] = iter(needs[need])
                stack.append(need)
    arrange(graph.node, [nodes[index] for index in placed])
