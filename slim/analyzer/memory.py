"""How much memory a model's activations, state and loaded weights take."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from slim.analyzer.arena import pack
from slim.analyzer.execution import fixed_tensors
from slim.analyzer.lifetimes import lifetimes
from slim.analyzer.micro import ALIGNMENT, micro_lifetimes
from slim.analyzer.parameters import distinct
from slim.graph import Node, Tensor, View


@dataclass(frozen=True, slots=True)
class Placement:
    tensor: str
    first_step: int
    last_step: int
    offset: int
    bytes: int


@dataclass(frozen=True)
class ActivationMemory:
    peak_bytes: int | None
    """The most bytes that are live at once: no arena can be smaller."""
    arena_bytes: int | None
    """Aligned and packed. For TFLite, the tensor arena that TFLite Micro's planner arrives at."""
    state_bytes: int | None
    weight_bytes: int | None
    """Weights as kernels read them: dequantized or transposed copies in place of what is stored."""
    unknown_reason: str | None
    steps: tuple[str, ...]
    """The nodes that run, in order."""
    live_bytes: tuple[int, ...]
    """Per step, without the tensors of unknown size."""
    peak_node: str | None
    peak_tensors: tuple[str, ...]
    tensors: tuple[str, ...]
    """The first tensor in each buffer."""
    placements: tuple[Placement, ...]


def activation_memory(view: View) -> ActivationMemory:
    fixed = fixed_tensors(view)
    timeline = lifetimes(view, fixed)
    live_bytes = timeline.live_bytes()
    peak = max(live_bytes)
    peak_step = live_bytes.index(peak)
    at_peak = [
        item for item in timeline.buffers if item.bytes and item.first_step <= peak_step <= item.last_step
    ]

    planned = micro_lifetimes(view, fixed) if view.follows_file_order else timeline
    activations = [view.tensors[buffer.name] for buffer in timeline.buffers if buffer.bytes is None]
    arena = None
    placements: tuple[Placement, ...] = ()
    if not activations:
        arena = (
            pack(planned.buffers, ALIGNMENT)
            if view.follows_file_order
            else pack(planned.buffers, view.alignment, peak)
        )
        placements = tuple(
            Placement(buffer.name, buffer.first_step, buffer.last_step, offset, buffer.bytes)
            for buffer, offset in zip(planned.buffers, arena.offsets, strict=True)
            if buffer.bytes
        )
    state = [tensor for tensor in view.tensors.values() if tensor.is_state]
    weights = distinct(view.tensors[name] for name in sorted(timeline.weights))
    unsized = activations + [tensor for tensor in state + weights if _loaded_bytes(tensor) is None]
    return ActivationMemory(
        peak_bytes=None if activations else peak,
        arena_bytes=None if arena is None else arena.bytes,
        state_bytes=total(tensor.bytes for tensor in state),
        weight_bytes=total(map(_loaded_bytes, weights)),
        unknown_reason=why_unknown(unsized[0], view) if unsized else None,
        steps=tuple(node.name for node in timeline.steps),
        live_bytes=tuple(live_bytes),
        peak_node=timeline.steps[peak_step].name if timeline.steps and peak else None,
        peak_tensors=tuple(buffer.name for buffer in at_peak),
        tensors=tuple(buffer.name for buffer in timeline.buffers),
        placements=placements,
    )


def peak_for_order(view: View, nodes: Sequence[Node]) -> int | None:
    """The activation peak if the main graph ran these nodes in this order."""
    timeline = lifetimes(view, fixed_tensors(view), nodes)
    return None if any(buffer.bytes is None for buffer in timeline.buffers) else max(timeline.live_bytes())


def total(figures: Iterable[int | None]) -> int | None:
    """A sum that is unknown if any part is."""
    parts = list(figures)
    return None if None in parts else sum(part or 0 for part in parts)


def why_unknown(tensor: Tensor, view: View) -> str:
    if view.unbound_dims:
        return f"the inputs have free sizes; give {' '.join(view.unbound_dims)}"
    producer = view.producers.get(tensor.name)
    origin = f" (from {producer.op})" if producer else ""
    if tensor.size is None:
        cause = f"the size of {tensor.name!r}{origin} depends on the data or cannot be inferred"
    else:
        cause = f"{tensor.name!r}{origin} holds {tensor.dtype} values, which have no fixed size"
    return f"{cause}; leave that part out with --input or --output, or measure a run with slim profile"


def _loaded_bytes(tensor: Tensor) -> int | None:
    return tensor.constant.stored_bytes if tensor.bytes is None and tensor.constant else tensor.bytes
