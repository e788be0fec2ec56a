"""Packs buffers with known lifetimes into one block of memory."""

import bisect
import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from slim.analyzer.lifetimes import Buffer

# Work is counted in pairs of buffers that are live together, which keeps packing linear in time.
_MAX_PAIRS_PER_BUFFER = 24
_MIN_PAIR_LIMIT = 200_000
_IMPROVEMENT_WORK = 150_000
_MAX_ROUNDS = 60
_GOOD_ENOUGH = 1.005


@dataclass(frozen=True)
class Arena:
    bytes: int
    offsets: list[int]
    """One per buffer."""


def pack(buffers: Sequence[Buffer], alignment: int, goal: int | None = None) -> Arena:
    """Largest first, each at the lowest free offset; of equal buffers, the later one goes first.

    With a `goal` in bytes, buffers that end above it move to the front of the queue for further rounds.
    """
    sizes = [aligned(buffer.bytes, alignment) for buffer in buffers]
    neighbours = _neighbours(buffers)
    if neighbours is None:
        return _pack_in_time_order(buffers, sizes)
    order = sorted(range(len(sizes)), key=sizes.__getitem__)[::-1]
    best = latest = _first_fit(order, sizes, neighbours)
    if goal is not None:
        work = len(sizes) + sum(map(len, neighbours))
        for _ in range(min(_MAX_ROUNDS, _IMPROVEMENT_WORK // (work + 1) + 1)):
            if best.bytes <= goal * _GOOD_ENOUGH + alignment:
                break
            order.sort(
                key=[
                    offset + size <= goal for offset, size in zip(latest.offsets, sizes, strict=True)
                ].__getitem__
            )
            latest = _first_fit(order, sizes, neighbours)
            best = min(best, latest, key=lambda arena: arena.bytes)
    return best


def aligned(size: int | None, alignment: int) -> int:
    return -(-(size or 0) // alignment) * alignment


def _in_time_order(buffers: Sequence[Buffer]) -> list[int]:
    return sorted(range(len(buffers)), key=lambda at: buffers[at].first_step)


def _neighbours(buffers: Sequence[Buffer]) -> list[list[int]] | None:
    """For each buffer, those that are live at the same time; None if there are too many such pairs."""
    neighbours: list[list[int]] = [[] for _ in buffers]
    allowance = _MIN_PAIR_LIMIT + _MAX_PAIRS_PER_BUFFER * len(buffers)
    live: list[int] = []
    for at in _in_time_order(buffers):
        step = buffers[at].first_step
        live = [other for other in live if buffers[other].last_step >= step]
        allowance -= len(live)
        if allowance < 0:
            return None
        for other in live:
            neighbours[other].append(at)
        neighbours[at] += live
        live.append(at)
    return neighbours


def _first_fit(order: Iterable[int], sizes: list[int], neighbours: list[list[int]]) -> Arena:
    offsets, top = [-1] * len(sizes), 0
    for at in order:
        offset, size = 0, sizes[at]
        for start, length in sorted(
            [(offsets[other], sizes[other]) for other in neighbours[at] if offsets[other] >= 0]
        ):
            if start - offset >= size:
                break
            offset = max(offset, start + length)
        offsets[at], top = offset, max(top, offset + size)
    return Arena(top, offsets)


def _pack_in_time_order(buffers: Sequence[Buffer], sizes: list[int]) -> Arena:
    """Best fit from a list of gaps, as an allocator would: looser, but quick however many are live."""
    offsets, top = [0] * len(sizes), 0
    gaps = _Gaps()
    expiries: list[tuple[int, int]] = []
    for at in _in_time_order(buffers):
        while expiries and expiries[0][0] < buffers[at].first_step:
            done = heapq.heappop(expiries)[1]
            gaps.release(offsets[done], offsets[done] + sizes[done])
        if sizes[at]:
            offsets[at] = gaps.take(sizes[at], top)
            top = max(top, offsets[at] + sizes[at])
            heapq.heappush(expiries, (buffers[at].last_step, at))
    return Arena(top, offsets)


class _Gaps:
    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def release(self, start: int, end: int) -> None:
        if start in self._starts:
            start = self._starts[start]
            self._remove(start)
        if end in self._ends:
            end = self._remove(end)
        self._ends[start], self._starts[end] = end, start
        bisect.insort(self._by_size, (end - start, start))

    def take(self, size: int, top: int) -> int:
        """The smallest gap that fits, or else the end of the arena."""
        at = bisect.bisect_left(self._by_size, (size, 0))
        start = self._by_size[at][1] if at < len(self._by_size) else self._starts.get(top, top)
        if start in self._ends and (end := self._remove(start)) > start + size:
            self.release(start + size, end)
        return start

    def _remove(self, start: int) -> int:
        end = self._ends.pop(start)
        del self._starts[end], self._by_size[bisect.bisect_left(self._by_size, (end - start, start))]
        return end
