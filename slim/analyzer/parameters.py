"""Which stored constants are parameters, as opposed to shapes, axes, scales and scalars in formulas."""

from collections.abc import Iterable

from slim.graph import Constant, Kind, Node, Tensor, View

_SMALL_INTEGERS = frozenset(f"{sign}int{bits}" for sign in ("", "u") for bits in (2, 4, 8, 16))


def parameters(view: View) -> list[Tensor]:
    """Each stored buffer once, unused ones included."""
    uses: dict[str, Node] = {}
    read: set[str] = set()
    for node in view.nodes:
        read.update(node.inputs)
        uses.update(dict.fromkeys(node.data_inputs, node))
        if node.layer:
            uses.update(dict.fromkeys((node.layer.weight, node.layer.bias or ""), node))
    return distinct(
        tensor
        for name, tensor in view.tensors.items()
        if tensor.constant and _is_parameter(tensor, tensor.constant, uses.get(name), name in read)
    )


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
