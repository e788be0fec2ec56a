"""Constants that hold the same values, and nodes that compute the same thing."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from slim.graph import Array, Edits, View
from slim.transformer.prune.structure import graphs, is_pure, pinned_tensors

_SAMPLED_ELEMENTS = 16


def merge_constants(view: View) -> Edits:
    """Whole weights are read only where their type, shape and a few sampled elements agree."""
    pinned = pinned_tensors(view)
    scopes: dict[str, int] = {}
    loaders: dict[str, Callable[[], Array]] = {}
    for scope, graph in enumerate(graphs(view)):
        for name in (name for node in graph.nodes for name in node.reads):
            tensor = view.tensors[name]
            if tensor.constant and tensor.bytes is not None and name not in pinned:
                scopes.setdefault(name, scope)
                loaders[name] = tensor.constant.load

    def kind_of(name: str) -> Hashable:
        tensor = view.tensors[name]
        return scopes[name], tensor.dtype, tensor.shape, tensor.quantization

    def sample(name: str) -> Hashable:
        values = loaders[name]()
        return values.dtype, values.flat[:: values.size // _SAMPLED_ELEMENTS + 1].tobytes()

    def digest(name: str) -> Hashable:
        return hashlib.sha256(np.ravel(loaders[name]()).view(np.uint8).data).digest()

    groups = [list(scopes)]
    for key in (kind_of, sample, digest):
        groups = [part for group in groups for part in _alike(group, key)]
    return Edits(aliases={name: first for first, *copies in groups for name in copies})


def _alike(names: Iterable[str], key: Callable[[str], Hashable]) -> list[list[str]]:
    """The groups of two or more names that share a key."""
    groups = defaultdict(list)
    for name in names:
        groups[key(name)].append(name)
    return [group for group in groups.values() if len(group) > 1]


def merge_nodes(view: View) -> Edits:
    pinned = pinned_tensors(view)
    removed: set[str] = set()
    aliases: dict[str, str] = {}
    for graph in graphs(view):
        first_outputs: dict[Hashable, tuple[str, ...]] = {}
        for node in graph.nodes:
            if node.attributes is None or not node.outputs or not is_pure(node, view):
                continue
            operands = tuple(aliases.get(name, name) for name in node.inputs)
            results = [view.tensors[name] if name else None for name in node.outputs]
            types = tuple(tensor and (tensor.dtype, tensor.shape, tensor.quantization) for tensor in results)
            key = (node.op, node.attributes, node.clamp, operands, types)
            outputs = first_outputs.setdefault(key, node.outputs)
            if outputs != node.outputs and pinned.isdisjoint(node.outputs):
                removed.add(node.name)
                aliases.update((copy, name) for copy, name in zip(node.outputs, outputs, strict=True) if copy)
    return Edits(removed=frozenset(removed), aliases=aliases)
