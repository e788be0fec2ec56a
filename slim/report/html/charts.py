"""The data that charts.js draws, cut down to what a screen can show."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import TypeAlias

import numpy as np

from slim.report.document import LatencyChart, MemoryChart, Treemap
from slim.report.escaping import printable
from slim.system.units import format_bytes, format_milliseconds

_MAX_TILES = 80
"""Of one module; the smallest beyond that share a tile."""
_MAX_DEPTH = 12
_LATENCY_BINS = 140

_Item: TypeAlias = tuple[list[str], int]
"""What is left of a name's path, and its bytes."""


def chart_data(chart: Treemap | MemoryChart | LatencyChart) -> dict[str, object] | None:
    """None for a chart with nothing in it."""
    if isinstance(chart, Treemap):
        return _treemap(chart)
    return _memory(chart) if isinstance(chart, MemoryChart) else _latency(chart)


def _treemap(chart: Treemap) -> dict[str, object] | None:
    items = [(_path(name), size) for name, size in chart.bytes_by_name if size > 0]
    tiles: list[tuple[str, int, int]] = [("All", -1, _total(items))]
    pending = [(0, items)]
    for parent, members in pending:
        for label, size, below in _children(members):
            tiles.append((label, parent, size))
            if below:
                pending.append((len(tiles) - 1, below))
    rows = [(label, parent, size, format_bytes(size)) for label, parent, size in tiles]
    return {"kind": "treemap", "tiles": rows} if items else None


def _path(name: str) -> list[str]:
    """Each step keeps the separator before it. Converters join the names of fused nodes with ";"."""
    first = printable(name).partition(";")[0]
    return re.split(r"(?<=[^/])(?=/)" if "/" in first else r"(?<=[^.])(?=\.)", first, maxsplit=_MAX_DEPTH)


def _total(items: list[_Item]) -> int:
    return sum(size for _, size in items)


def _children(items: list[_Item]) -> Iterator[tuple[str, int, list[_Item]]]:
    """Label, bytes and content of each tile one level down. A module with one child is merged with it."""
    groups = defaultdict(list)
    for path, size in items:
        groups[path[0] if path else ""].append((path[1:], size))
    ranked = sorted(groups.items(), key=lambda group: -_total(group[1]))
    for label, members in ranked[:_MAX_TILES]:
        while members[0][0] and all(path[:1] == members[0][0][:1] for path, _ in members):
            label += members[0][0][0]
            members = [(path[1:], size) for path, size in members]
        below = members if any(path for path, _ in members) else []
        yield label.lstrip("/.") or "(itself)", _total(members), below
    if rest := ranked[_MAX_TILES:]:
        yield f"{len(rest):,} smaller", sum(_total(members) for _, members in rest), []


def _memory(chart: MemoryChart) -> dict[str, object] | None:
    if not any(chart.live_bytes):
        return None
    blocks = [
        (
            printable(block.name),
            block.first_step,
            block.last_step,
            block.offset,
            block.bytes,
            format_bytes(block.bytes),
        )
        for block in chart.blocks
    ]
    return {
        "kind": "memory",
        "steps": [printable(step) for step in chart.steps],
        "live": chart.live_bytes,
        "liveText": [format_bytes(size) for size in chart.live_bytes],
        "blocks": blocks,
    }


def _latency(chart: LatencyChart) -> dict[str, object] | None:
    """Histograms on one logarithmic scale, so that a stalled run shows without squeezing the others."""
    timed = [(name, np.maximum(runs, 1e-6)) for name, runs in chart.milliseconds if runs]
    if not timed:
        return None
    low, high = min(runs.min() for _, runs in timed), max(runs.max() for _, runs in timed)
    edges = np.geomspace(low / 1.1, high * 1.1, _LATENCY_BINS + 1)
    series = [
        {
            "name": printable(name),
            "counts": np.histogram(runs, edges)[0].tolist(),
            "median": np.median(runs),
            "summary": f"median {format_milliseconds(float(np.median(runs)))} of {len(runs):,} runs",
        }
        for name, runs in timed
    ]
    labels = [format_milliseconds(edge) for edge in edges]
    return {"kind": "latency", "edges": edges.tolist(), "edgeText": labels, "series": series}
