"""Which stored constants are parameters, as opposed to shapes, axes, scales and scalars in formulas."""

from collections.abc import Iterable
from dataclasses import replace

from slim.graph import Constant, Kind, Node, Tensor, View

_SMALL_INTEGERS = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16))
_CARRIERS = (Kind.CAST, Kind.GATHER, Kind.IDENTITY, Kind.RESHAPE, Kind.TRANSPOSE)
"""Their first input's values come out unchanged."""


def parameters(view: View) -> list[Tensor]:
    """Each stored buffer once, unused ones included."""
    read = {name for node in view.nodes for name in node.inputs}
    uses = _value_readers(view)
    return distinct(
        _unpacked(tensor, uses.get(name), view)
        for name, tensor in view.tensors.items()
        if tensor.constant and _is_parameter(tensor, tensor.constant, uses.get(name), name in read)
    )


def _value_readers(view: View) -> dict[str, Node]:
    """By tensor, a node that takes it for its values. What ends up only as a scale or a size has none."""
    outputs = set(all_outputs(view))
    read_later: set[str] = set()
    uses: dict[str, Node] = {}
    for node in reversed(view.nodes):
        names, result = node.data_inputs, next(iter(node.outputs), "")
        is_passed_on = result in read_later and result not in outputs
        read_later.update(node.inputs)
        if (node.kind in _CARRIERS or node.kind is Kind.MUL) and is_passed_on and result not in uses:
            continue
        if node.kind is Kind.MUL:
            names = tuple(name for name in names if _is_widened(name, view)) or names
        elif node.layer:
            names += (node.layer.weight, node.layer.bias or "")
        uses.update(dict.fromkeys(names, uses.get(result, node) if node.kind is Kind.RESHAPE else node))
    return uses


def all_outputs(view: View) -> list[str]:
    """Of every signature and subgraph."""
    return [
        name for root in (view.graph, *view.other_graphs) for graph in root.walk() for name in graph.outputs
    ]


def _is_widened(name: str, view: View) -> bool:
    """Whether it holds quantized weights, or an integer layer's sums, as floats that lack their scale."""
    cast = view.producers.get(name)
    if cast is None or cast.kind not in (Kind.CAST, Kind.DEQUANTIZE) or len(cast.inputs) != 1:
        return False
    source = view.tensors[name := cast.inputs[0]]
    if source.is_float or source.quantization:
        return False
    while (producer := view.producers.get(name)) and producer.kind in _CARRIERS:
        name = producer.inputs[0]
    if producer is not None:
        return producer.layer is not None
    return view.is_constant(name) and view.tensors[name].dtype in _SMALL_INTEGERS


def _unpacked(tensor: Tensor, reader: Node | None, view: View) -> Tensor:
    """Block-quantized ops keep several weights in each byte; the op's own ends tell how many there are."""
    if tensor.dtype != "uint8" or reader is None or reader.layer or not tensor.shape or not tensor.size:
        return tensor
    first, last = (view.tensors[names[0]].shape or (None,) for names in (reader.inputs, reader.outputs))
    if reader.kind is Kind.MATMUL:
        unpacked = replace(tensor, shape=(last[-1], first[-1]))
    elif reader.op == "GatherBlockQuantized":
        unpacked = replace(tensor, shape=(*tensor.shape[:-1], last[-1]))
    else:
        return tensor
    if (unpacked.size or 0) <= tensor.size:
        return tensor
    return replace(unpacked, dtype="uint4" if (unpacked.size or 0) <= 2 * tensor.size else "uint2")


def _is_parameter(tensor: Tensor, constant: Constant, reader: Node | None, is_read: bool) -> bool:
    """`reader` takes the tensor for its values."""
    if constant.is_parameter is not None:
        return constant.is_parameter
    if not tensor.shape or (is_read and reader is None):
        return False
    if "float" in tensor.dtype or tensor.dtype in _SMALL_INTEGERS or tensor.quantization:
        return True
    # Wider integers are indices, unless they are the bias of an integer layer.
    return reader is not None and (reader.layer is not None or reader.kind is Kind.DEQUANTIZE)


def distinct(tensors: Iterable[Tensor]) -> list[Tensor]:
    """One of each group of tensors that share a stored buffer."""
    found: dict[object, Tensor] = {}
    for tensor in tensors:
        found.setdefault(buffer_of(tensor), tensor)
    return list(found.values())


def buffer_of(tensor: Tensor) -> object:
    """Equal for tensors that share a stored buffer, and for no others."""
    storage = tensor.constant and tensor.constant.storage
    return tensor.name if storage is None else (storage,)


def stored_bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.constant.stored_bytes for tensor in tensors if tensor.constant)


def owners(view: View, fixed: Iterable[str]) -> dict[str, Node]:
    """For each fixed tensor, the first running node that uses it, looking through casts and the like."""
    known = set(fixed)
    found: dict[str, Node] = {}
    for node in reversed(view.nodes):
        is_folded = bool(node.outputs) and node.outputs[0] in known
        owner = next((found[name] for name in node.outputs if name in found), node) if is_folded else node
        found.update((name, owner) for name in node.inputs if name in known)
    return found
