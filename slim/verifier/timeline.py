"""A typical run in the Trace Event format, which Perfetto and chrome://tracing open."""

import json
from collections.abc import Iterable
from typing import Any

from slim.verifier.profiling import Measurement

_THREAD = 1


def trace_json(measurements: Iterable[tuple[str, Measurement]]) -> bytes:
    """One process per titled measurement: the median run, above its layers laid end to end."""
    events: list[dict[str, Any]] = []
    for process, (title, measurement) in enumerate(measurements, 1):
        events.append({"ph": "M", "pid": process, "name": "process_name", "args": {"name": title}})
        for thread, name in enumerate(("Run", "Layers"), _THREAD):
            events.append(
                {"ph": "M", "pid": process, "tid": thread, "name": "thread_name", "args": {"name": name}}
            )
        span = {"ph": "X", "pid": process, "tid": _THREAD, "ts": 0}
        events.append(span | {"name": "median run", "dur": measurement.latency.median_ms * 1000})
        # Whole nanoseconds, because a slice that overlaps its neighbour by rounding is dropped.
        start = 0
        for layer in measurement.breakdown.layers if measurement.breakdown else ():
            duration = round(layer.ms * 1e6)
            place = {"tid": _THREAD + 1, "ts": start / 1000, "dur": max(duration - 1, 0) / 1000}
            events.append(span | place | {"name": layer.name, "cat": layer.op, "args": vars(layer)})
            start += duration
    return json.dumps({"traceEvents": events}).encode()
