"""What a runtime's profiler saw. Each format's `profile` module has a function `tracer` that starts one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol


@dataclass(frozen=True, slots=True)
class Kernel:
    """One step of the graph as the runtime optimized it."""

    name: str
    op: str
    nodes: tuple[str, ...]
    """Nodes of the view that it is known to compute; () for a step that the runtime added."""
    provider: str | None = None
    is_copy: bool = False
    """It moves a tensor between the host and a device."""


@dataclass(frozen=True)
class Trace:
    runs: Sequence[Mapping[Kernel, float]]
    """Microseconds per kernel in order of execution, without those of the kernels that it calls."""
    notes: tuple[str, ...] = ()
    port_copy_ms: float | None = None
    """What moving the inputs to a device and the outputs back costs."""


class Tracer(Protocol):
    def run(self) -> None:
        """Run the model once on the feeds that it was started with."""

    def finish(self) -> Trace: ...


def own_times(
    spans: Sequence[tuple[Kernel, float, float]], inside: float = 0, between: float = 0
) -> dict[Kernel, float]:
    """From (kernel, start, duration) on one thread, less what profiling adds inside and between them."""
    times: dict[Kernel, float] = {}
    callers: list[tuple[Kernel, float]] = []
    for kernel, start, duration in sorted(spans, key=lambda span: (span[1], -span[2])):
        while callers and start >= callers[-1][1]:
            callers.pop()
        times[kernel] = times.get(kernel, 0) + duration - inside
        if callers:
            times[callers[-1][0]] -= duration + between
        callers.append((kernel, start + duration))
    return times
