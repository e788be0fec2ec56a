"""Questions that only the weights' values answer, asked without keeping those values in memory."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator

import numpy as np

from slim.graph import Array, Layer, Tensor
from slim.numerics.scales import pair_partners

_SMALLEST_DUPLICATE_BYTES = 256
_NOTABLE_BYTES = 1 << 16
_CONFIRMED_BYTES = 32 << 20
_BLOCK_VALUES = 1 << 20
_SAMPLED_PER_AXIS = 5
_SAMPLED_LAYER_BYTES = 1 << 16


def duplicates(tensors: Iterable[Tensor], exact: bool) -> tuple[list[list[Tensor]], bool]:
    """Groups with equal or transposed values, and whether any was judged by a sample of its values alone."""
    readable = [tensor for tensor in tensors if _is_plain(tensor)]
    # In a large model, small tensors save nothing to speak of, while each look at one maps whole pages.
    negligible = 0 if exact else min(sum(tensor.bytes or 0 for tensor in readable) >> 10, _NOTABLE_BYTES)
    readable = [
        tensor for tensor in readable if (tensor.bytes or 0) >= max(negligible, _SMALLEST_DUPLICATE_BYTES)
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
    for _, block in _blocks(weight, _SAMPLED_LAYER_BYTES):
        matrix = single.to_matrix(block)[0].astype(np.int16)
        partners = pair_partners(matrix.shape[1], int(np.prod(layer.kernel(block.shape))))
        is_paired = partners != np.arange(len(partners))
        is_over = bool((np.abs(matrix + matrix[:, partners])[:, is_paired] > limit).any())
        if is_over or not exact:
            return is_over
    return False


def _is_plain(tensor: Tensor) -> bool:
    """Stored as it is used, so that loading it copies nothing."""
    is_narrow = tensor.dtype in ("float32", "float16", "int32", "int16", "int8", "uint8")
    return (
        is_narrow
        and bool(tensor.shape)
        and tensor.constant is not None
        and tensor.constant.stored_bytes == tensor.bytes
    )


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


def _bits(values: Array) -> Array:
    """As a matrix of unsigned integers."""
    return values.view(f"u{values.itemsize}").reshape(len(values), -1)


def _sample(tensor: Tensor) -> tuple[int, ...]:
    """The values on a coarse grid, sorted so that a transposed copy gives the same."""
    assert tensor.constant is not None
    matrix = _bits(tensor.constant.load())
    rows, columns = (
        [size * at // _SAMPLED_PER_AXIS for at in range(_SAMPLED_PER_AXIS)] for size in matrix.shape
    )
    return tuple(sorted(matrix[np.ix_(rows, columns)].ravel().tolist()))


def _fingerprint(tensor: Tensor) -> Hashable:
    """u A v and v A u modulo 2**64, for scrambled u and v: transposing A only swaps the two."""
    sums = np.zeros(2, np.uint64)
    for start, block in _blocks(tensor, _BLOCK_VALUES):
        wide = _bits(block).astype(np.uint64)
        rows, columns = np.arange(start, start + len(wide)), np.arange(wide.shape[1])
        sums += np.array([_scrambled(rows, seed) @ (wide @ _scrambled(columns, 1 - seed)) for seed in (0, 1)])
    return frozenset(sums.tolist())


def _scrambled(positions: Array, seed: int) -> Array:
    """A pseudo-random odd factor for each position."""
    factors = (2 * positions + seed + 1).astype(np.uint64)
    for _ in range(3):
        factors *= np.uint64(0x9E3779B97F4A7C15)
        factors ^= factors >> np.uint64(29)
    return factors | np.uint64(1)


def _blocks(tensor: Tensor, size: int) -> Iterator[tuple[int, Array]]:
    """An even number of leading rows at a time, with their position.

    Each is loaded anew, because a mapped file's pages are given back when their array is dropped.
    """
    assert tensor.constant is not None and tensor.shape and tensor.shape[0] and tensor.size
    step = 2 * max(size * tensor.shape[0] // (2 * tensor.size), 1)
    for start in range(0, tensor.shape[0], step):
        yield start, tensor.constant.load()[start : start + step]
