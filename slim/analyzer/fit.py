"""The RAM that a model needs on its target, and how much of the model fits into a given amount."""

from dataclasses import dataclass

from slim.analyzer.memory import ActivationMemory, activation_memory, total
from slim.analyzer.micro import estimated_overhead, tensor_arena
from slim.analyzer.records import Fit, MicroArena
from slim.errors import InputError
from slim.graph import Model, View

_MAX_BATCH = 1 << 20


@dataclass(frozen=True)
class Footprint:
    arena_bytes: int | None
    weight_bytes: int | None
    ram_bytes: int | None
    micro: MicroArena | None


def footprint(
    view: View, memory: ActivationMemory, target: str | None, measured: MicroArena | None = None
) -> Footprint:
    micro = measured
    arena, state = memory.arena_bytes, memory.state_bytes
    if micro is None and view.follows_file_order and arena is not None and state is not None:
        runs_every_node = len(set(memory.steps)) == len(view.nodes)
        tensors = arena if runs_every_node else tensor_arena(view)
        overhead = estimated_overhead(view) + state
        micro = MicroArena(tensors, overhead, tensors + overhead, is_measured=False)
    if target == "mcu" and micro is not None:
        return Footprint(micro.tensor_arena_bytes, 0, micro.total_bytes, micro)
    ram_bytes = total((memory.weight_bytes, arena, state))
    return Footprint(arena, memory.weight_bytes, ram_bytes, micro)


def fit(model: Model, ram_bytes: int | None, memory_bytes: int, target: str | None) -> Fit:
    if ram_bytes is None:
        return Fit(memory_bytes, None, None, None)
    # TFLite Micro cannot resize an input.
    batch = None if target == "mcu" else _largest_batch(model, memory_bytes)
    return Fit(memory_bytes, ram_bytes <= memory_bytes, batch, memory_bytes // max(ram_bytes, 1))


def _largest_batch(model: Model, memory_bytes: int) -> int | None:
    tensors = model.view().tensors
    free = [port for port in model.inputs if port.dims and not isinstance(port.dims[0], int)]
    rests = {port.name: [size or 0 for size in (tensors[port.tensor].shape or ())[1:]] for port in free}

    def ram_bytes(batch: int) -> int | None:
        try:
            view = model.view({name: (batch, *rest) for name, rest in rests.items()})
        except InputError:  # the graph holds a fixed batch inside, or the sizes pass slim's limits
            return None
        return footprint(view, activation_memory(view), None).ram_bytes

    first, second = (ram_bytes(1), ram_bytes(2)) if free else (None, None)
    if first is None or second is None:
        return None
    if second > memory_bytes:
        return int(first <= memory_bytes)
    # Memory grows almost linearly, so a line through the last two sizes finds the answer in a few views.
    fitting, too_large = 2, _MAX_BATCH + 1
    (batch, needed), slope = (2, second), float(second - first)
    while too_large - fitting > 1:
        guess = batch + int((memory_bytes - needed) // slope) if slope > 0 else (fitting + too_large) // 2
        guess = min(max(guess, fitting + 1), too_large - 1)
        size = ram_bytes(guess)
        fitting, too_large = (
            (guess, too_large) if size is not None and size <= memory_bytes else (fitting, guess)
        )
        slope = 0 if size is None else (size - needed) / (guess - batch)
        batch, needed = (batch, needed) if size is None else (guess, size)
    return fitting
