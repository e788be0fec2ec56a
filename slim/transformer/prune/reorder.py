"""An order of execution that keeps fewer activations alive at once."""

import heapq
import itertools
from dataclasses import dataclass

from slim.analyzer.memory import peak_for_order
from slim.graph import Edits, View
from slim.transformer.prune.structure import is_pure

# The search is exact while no more partial schedules than this exist at any step.
_BEAM_WIDTH = 32
# Candidate steps in all; the beam narrows on graphs that would need more.
_WORK = 200_000
# Each node holds a bit for every other, so memory grows with the square of their number.
_MAX_NODES = 10_000


@dataclass(frozen=True, slots=True)
class _Schedule:
    peak: int
    live: int
    done: int
    """A bit per node."""
    ready: tuple[int, ...]
    history: "tuple[int, _Schedule] | None"


def reorder(view: View) -> Edits:
    nodes = view.graph.nodes
    peak = peak_for_order(view, nodes) if 1 < len(nodes) <= _MAX_NODES else None
    if not peak:
        return Edits()
    ordered = tuple(nodes[index] for index in _search(view))
    lower = peak_for_order(view, ordered)
    if lower is None or lower >= peak:
        return Edits()
    return Edits(order=tuple(node.name for node in ordered))


def _search(view: View) -> list[int]:
    """Beam search over the sets of nodes that have run, by peak so far and then by live bytes."""
    nodes = view.graph.nodes
    needs, followers = _dependencies(view)
    sizes = {name: 0 if t.constant or t.is_state else t.bytes or 0 for name, t in view.tensors.items()}
    readers: dict[str, int] = dict.fromkeys(view.graph.outputs, 1 << len(nodes))
    for index, node in enumerate(nodes):
        for name in node.reads:
            readers[name] = readers.get(name, 0) | 1 << index
    written = [sum(sizes[name] for name in node.outputs if name) for node in nodes]
    touched = [{name for name in node.reads + node.outputs if name and sizes[name]} for node in nodes]

    def extended(schedule: _Schedule, index: int) -> _Schedule:
        done, during = schedule.done | 1 << index, schedule.live + written[index]
        freed = sum(sizes[name] for name in touched[index] if not readers.get(name, 0) & ~done)
        ready = [other for other in schedule.ready if other != index]
        ready += [other for other in followers[index] if not needs[other] & ~done]
        return _Schedule(
            max(schedule.peak, during), during - freed, done, tuple(sorted(ready)), (index, schedule)
        )

    live = sum(sizes[name] for name in view.graph.inputs)
    beam = [_Schedule(live, live, 0, tuple(index for index, mask in enumerate(needs) if not mask), None)]
    steps = max(_WORK // len(nodes), 1)
    for _ in nodes:
        best: dict[int, _Schedule] = {}
        moves = ((start, index) for start in beam for index in start.ready)
        for schedule, index in itertools.islice(moves, steps):
            longer = extended(schedule, index)
            if longer.done not in best or longer.peak < best[longer.done].peak:
                best[longer.done] = longer
        beam = heapq.nsmallest(
            _BEAM_WIDTH, best.values(), key=lambda schedule: (schedule.peak, schedule.live)
        )
    order, schedule = [], beam[0]
    while schedule.history is not None:
        index, schedule = schedule.history
        order.append(index)
    return order[::-1]


def _dependencies(view: View) -> tuple[list[int], list[list[int]]]:
    """Per node: a bit for each node that must run before it, and the nodes that wait for it."""
    nodes = view.graph.nodes
    needs: list[int] = []
    followers: list[list[int]] = [[] for _ in nodes]
    producers: dict[str, int] = {}
    last_impure = None
    for index, node in enumerate(nodes):
        before = {producers[name] for name in node.reads if name in producers}
        if not is_pure(node, view):
            # Effects keep their order.
            before |= set() if last_impure is None else {last_impure}
            last_impure = index
        needs.append(sum(1 << other for other in before))
        for other in before:
            followers[other].append(index)
        producers.update(dict.fromkeys(node.outputs, index))
    return needs, followers
