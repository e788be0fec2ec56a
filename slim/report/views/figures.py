"""Cells that the views share."""

from collections.abc import Callable

from slim.report.document import Figure, Shortened
from slim.system.units import format_bytes

_NAME_WIDTH = 60


def figure(
    value: float | None, format_value: Callable[[float], str] = format_bytes, detail: str = ""
) -> Figure:
    return Figure("unknown" if value is None else format_value(value) + detail, value)


def shortened(name: str) -> str:
    """Converters join the names of fused nodes into lines that no screen holds."""
    if len(name) <= _NAME_WIDTH:
        return name
    short = Shortened(f"{name[: _NAME_WIDTH // 3]}...{name[3 - 2 * _NAME_WIDTH // 3 :]}")
    short.whole = name
    return short
