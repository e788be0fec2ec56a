"""Which weights' rounding really reaches the outputs, measured where the estimates have failed."""

from collections.abc import Callable, Mapping
from dataclasses import replace

from slim.system import progress
from slim.transformer.quantize.planner import Recipe
from slim.transformer.quantize.widths import Width

_MOST_RUNS = 48
_MOST_BYTES = 1 << 30
"""Every run loads the whole model, so large models get fewer."""


def measured_widths(
    widths: Mapping[str, list[Width]], error_of: Callable[[Recipe], float]
) -> Mapping[str, list[Width]]:
    """The widths with their errors scaled to what rounding each run of neighbouring weights alone causes."""
    names = [name for name, options in widths.items() if len(options) > 1]
    runs = min(len(names), _MOST_RUNS, _MOST_BYTES // sum(options[-1].bytes for options in widths.values()))
    if runs < 2:
        return widths
    measured = dict(widths)
    for run in progress.track(range(runs), "Finding the sensitive weights"):
        part = names[run * len(names) // runs : (run + 1) * len(names) // runs]
        error = error_of(Recipe("part of the weights", {name: widths[name][0].bits for name in part}))
        factor = error / (sum(widths[name][0].error for name in part) + 1e-30)
        measured |= {name: [replace(w, error=w.error * factor) for w in widths[name]] for name in part}
    return measured
