"""Whose rounding really reaches the outputs, measured where the estimates have failed."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from slim.errors import NativeError
from slim.system import progress
from slim.transformer.quantize.planner import Recipe
from slim.transformer.quantize.widths import Width

_MOST_RUNS = 32
_MOST_BYTES = 1 << 29
"""Every run loads the whole model, so large models get fewer."""


@dataclass(frozen=True)
class Probe:
    error_of: Callable[[Recipe], float]
    model_bytes: int

    def errors(
        self, estimates: Mapping[str, float], alone: Callable[[list[str]], Recipe]
    ) -> Mapping[str, float]:
        """The estimates, scaled to what each run of neighbours causes when it is rounded `alone`."""
        names = list(estimates)
        measured: dict[str, float] = {}
        runs = min(len(names), _MOST_RUNS, _MOST_BYTES // self.model_bytes)
        for run in progress.track(range(runs if runs > 1 else 0), "Finding the sensitive layers"):
            part = names[run * len(names) // runs : (run + 1) * len(names) // runs]
            try:
                factor = self.error_of(alone(part)) / (sum(estimates[name] for name in part) + 1e-30)
            except NativeError:
                return estimates
            measured |= {name: estimates[name] * factor for name in part}
        return measured or estimates

    def widths(self, widths: Mapping[str, list[Width]]) -> Mapping[str, list[Width]]:
        estimates = {name: options[0].error + 1e-30 for name, options in widths.items() if len(options) > 1}
        errors = self.errors(
            estimates, lambda part: Recipe("", {name: widths[name][0].bits for name in part})
        )
        return {
            name: [replace(w, error=w.error * errors.get(name, 1) / estimates.get(name, 1)) for w in options]
            for name, options in widths.items()
        }
