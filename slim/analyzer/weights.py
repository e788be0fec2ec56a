"""Questions that only the weights' values answer, asked without keeping those values in memory."""

import mmap
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

from slim.graph import Array, Layer, Tensor
from slim.numerics.scales import pair_partners

_SMALLEST_DUPLICATE_BYTES = 256
_CONFIRMED_BYTES = 32 << 20
_BLOCK_VALUES = 1 << 19
_SAMPLED_PER_AXIS = 5
_SAMPLED_LAYER_BYTES = 1 << 16


def duplicates(tensors: Iterable[Tensor], exact: bool) -> tuple[list[list[Tensor]], bool]:
    """Groups with equal or transposed values, and whether any was judged by a sample of its values alone."""
    readable = [
        tensor for tensor in tensors if _is_plain(tensor) and (tensor.bytes or 0) >= _SMALLEST_DUPLICATE_BYTES
    ]
    suspects = [group for alike in _groups(readable, _form) for group in _groups(alike, _sample)]
    found, allowance, is_estimate = [], _CONFIRMED_BYTES, False
    for group in sorted(suspects, key=_group_bytes):
        allowance -= _group_bytes(group)
        if exact or allowance >= 0:
            found += _groups(group, _fingerprint)
        # Masks and sparse weights look alike in a few values without being so.
        elif len(set(_sample(group[0]))) > _SAMPLED_PER_AXIS:
            found.append(group)
            is_estimate = True
    return found, is_estimate


def may_saturate(weight: Tensor, layer: Layer, limit: int, exact: bool) -> bool:
    """Whether two int8 weights that a kernel adds in 16 bits sum to more than `limit`."""
    if weight.constant is None or not weight.size or len(weight.shape or ()) != len(layer.layout):
        return False
    if layer.layout[0] not in "OI" or "B" in layer.layout or layer.fan_in(weight.shape or ()) < 2:
        return False
    single = Layer(layer.input, layer.weight, layer.layout, layer.channel_axis)
    for _, block in _blocks(weight.constant.load(), _SAMPLED_LAYER_BYTES):
        matrix = single.to_matrix(block)[0].astype(np.int16)
        partners = pair_partners(matrix.shape[1], int(np.prod(layer.kernel(block.shape))))
        is_paired = partners != np.arange(len(partners))
        is_over = bool((np.abs(matrix + matrix[:, partners])[:, is_paired] > limit).any())
        if is_over or not exact:
            _release(block)
            return is_over
    return False


def _is_plain(tensor: Tensor) -> bool:
    """Stored as it is used, so that loading it copies nothing."""
    is_narrow = tensor.dtype in ("float32", "float16", "int32", "int16", "int8", "uint8")
    return is_narrow and tensor.constant is not None and tensor.constant.stored_bytes == tensor.bytes


def _groups(tensors: list[Tensor], key: Callable[[Tensor], Hashable]) -> list[list[Tensor]]:
    groups = defaultdict(list)
    for tensor in tensors:
        groups[key(tensor)].append(tensor)
    return [group for group in groups.values() if len(group) > 1]


def _group_bytes(group: list[Tensor]) -> int:
    return len(group) * (group[0].bytes or 0)


def _form(tensor: Tensor) -> Hashable:
    shape = tensor.shape or ()
    return tensor.dtype, frozenset(shape) if len(shape) == 2 else shape, tensor.quantization


def _bits(tensor: Tensor) -> Array:
    """As a matrix of unsigned integers."""
    assert tensor.constant is not None
    values = tensor.constant.load()
    return values.view(f"u{values.itemsize}").reshape(len(values), -1)


def _sample(tensor: Tensor) -> tuple[int, ...]:
    """The values on a coarse grid, sorted so that a transposed copy gives the same."""
    matrix = _bits(tensor)
    rows, columns = (
        [size * at // _SAMPLED_PER_AXIS for at in range(_SAMPLED_PER_AXIS)] for size in matrix.shape
    )
    values = matrix[np.ix_(rows, columns)].ravel().tolist()
    _release(matrix)
    return tuple(sorted(values))


def _fingerprint(tensor: Tensor) -> Hashable:
    """u A v and v A u modulo 2**64, for random u and v: transposing A only swaps the two."""
    matrix = _bits(tensor)
    u, v = (
        np.random.default_rng(seed).integers(1 << 63, size=max(matrix.shape), dtype=np.uint64)
        for seed in (0, 1)
    )
    sums = np.zeros(2, np.uint64)
    for start, block in _blocks(matrix, _BLOCK_VALUES):
        wide, rows = block.astype(np.uint64), slice(start, start + len(block))
        sums += np.array([u[rows] @ (wide @ v[: wide.shape[1]]), v[rows] @ (wide @ u[: wide.shape[1]])])
    return frozenset(sums.tolist())


def _blocks(values: Array, size: int) -> Iterator[tuple[int, Array]]:
    """An even number of leading rows at a time, each with its position."""
    step = 2 * max(size * len(values) // (2 * values.size), 1)
    for start in range(0, len(values), step):
        yield start, values[start : start + step]
        _release(values)


def _release(values: Array) -> None:
    """Gives back the pages of a mapped file, which would otherwise count as resident until the end."""
    owner: object = values
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.base if isinstance(owner, np.ndarray) else owner.obj
    # A writable map would lose its changes. Windows has no madvise, and trims such pages by itself.
    if isinstance(owner, mmap.mmap) and memoryview(owner).readonly and hasattr(owner, "madvise"):
        owner.madvise(mmap.MADV_DONTNEED)
