"""Why a limit failed, and what would bring the model back under it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from slim.analyzer.commands import slim_command
from slim.analyzer.records import Analysis
from slim.budget.baseline import Snapshot
from slim.budget.config import ConfiguredModel
from slim.budget.records import Verdict
from slim.system.units import format_bytes, format_count

_NAMED = 3
_LOSSLESS = ("unused_weights", "duplicate_weights")
_QUANTIZABLE = ("int8_size", "float_weights", "simulated_quantization")
_SINGLE_FILE_FORMATS = ("onnx", "tflite", "graphdef")


@dataclass(frozen=True)
class Remedy:
    command: str
    advice: tuple[str, ...]


def causes(quantity: str, analysis: Analysis, now: Snapshot, before: Snapshot | None) -> tuple[str, ...]:
    """What grew since the baseline; if nothing did, or there is none, what is largest."""
    field = {"macs": "macs", "memory": "output_bytes"}.get(quantity, "weight_bytes")
    format_value = format_count if quantity == "macs" else format_bytes
    what = {"macs": "MACs", "output_bytes": "output", "weight_bytes": "weights"}[field]
    labels = {name: f"layer {name} ({layer.op}), {what}" for name, layer in now.layers.items()}
    sizes = _layer_sizes(now, field)
    lines = []
    if before is not None:
        lines += _grown(sizes, _layer_sizes(before, field), labels.__getitem__, format_value)
        if field == "weight_bytes":
            lines += _grown(now.tensors, before.tensors, "tensor {}".format, format_bytes)
        if new_ops := [op for op in now.ops if op not in before.ops]:
            lines.append(f"new ops: {', '.join(new_ops)}")
    if not lines and quantity != "memory":
        largest = sorted(sizes, key=lambda name: -sizes[name])[:_NAMED]
        lines = [f"{labels[name]}: {format_value(sizes[name])}" for name in largest if sizes[name]]
    if quantity in ("memory", "ram") and analysis.peak_node:
        live = ", ".join(
            f"{item.name} ({format_bytes(item.bytes or 0)})" for item in analysis.peak_tensors[:_NAMED]
        )
        lines.append(f"the peak is at {analysis.peak_node}, where these are live: {live}")
    return tuple(lines)


def _layer_sizes(snapshot: Snapshot, field: str) -> dict[str, int]:
    return {name: getattr(layer, field) or 0 for name, layer in snapshot.layers.items()}


def _grown(
    now: Mapping[str, int],
    before: Mapping[str, int],
    label: Callable[[str], str],
    format_value: Callable[[float], str],
) -> list[str]:
    growth = {name: size - before.get(name, 0) for name, size in now.items() if size > before.get(name, 0)}
    lines = []
    for name in sorted(growth, key=lambda name: -growth[name])[:_NAMED]:
        old = format_value(before[name]) if name in before else "none"
        lines.append(f"{label(name)}: {old} to {format_value(now[name])} (+{format_value(growth[name])})")
    return lines + [f"and {len(growth) - _NAMED:,} more"] * (len(growth) > _NAMED)


def remedy(quantity: str, excess: int, model: ConfiguredModel, analysis: Analysis) -> Remedy | None:
    """The mildest command that can be expected to be enough."""
    pruned = sum(finding.bytes for finding in analysis.findings if finding.kind in _LOSSLESS)
    pruned_parameters = pruned * analysis.parameters // max(analysis.parameter_bytes, 1)
    if {"size": pruned, "parameters": pruned_parameters}.get(quantity, 0) >= excess:
        return _remedy("prune", "pruned", [], pruned, model, analysis.format)
    weights = max((item.bytes for item in analysis.findings if item.kind in _QUANTIZABLE), default=0)
    # Only calibrated quantization makes activations smaller, and a frozen graph keeps float ones.
    floats = sum(item.bytes or 0 for item in analysis.peak_tensors if item.dtype == "float32")
    activations = floats * 3 // 4 if analysis.format in ("onnx", "tflite") else 0
    savings = {
        "size": weights,
        "compressed_size": weights,
        "memory": activations,
        "ram": weights + activations,
    }
    if savings.get(quantity, 0) < excess:
        return None
    placeholder = ["--data", "SAMPLES"] * (model.data is None and quantity in ("memory", "ram"))
    options = ["--int8", *placeholder, *_data_options(model)]
    return _remedy("quantize", "int8", options, savings[quantity], model, analysis.format)


def _remedy(
    verb: str, suffix: str, options: list[str], saving: int, model: ConfiguredModel, model_format: str
) -> Remedy:
    result = "the result"
    if model_format in _SINGLE_FILE_FORMATS:
        result = str(model.path.with_suffix(f".{suffix}{model.path.suffix}"))
        options = [*options, "-o", result]
    command = slim_command(verb, model.path, model.selection, *options)
    return Remedy(
        command,
        (
            f"To save about {format_bytes(saving)}, run: {command}",
            f"Then ship {result} in place of {model.path}.",
        ),
    )


def explained(verdict: Verdict, reasons: Sequence[str], found: Remedy | None) -> Verdict:
    if found is not None:
        verdict = replace(
            verdict, advice=found.advice + verdict.advice, commands=(found.command, *verdict.commands)
        )
    return replace(verdict, causes=tuple(reasons))


def _data_options(model: ConfiguredModel) -> list[str]:
    given: dict[str, Any] = {"data": model.data, "eval": model.eval_data, "target": model.target}
    given |= asdict(model.preprocessing) if model.preprocessing else {}
    options: list[str] = [
        word for column in given.pop("columns", None) or () for word in ("--column", column)
    ]
    for name, value in given.items():
        flag = f"--{name.replace('_', '-')}"
        if value is True:
            options.append(flag)
        elif value:
            options += [flag, ",".join(map(str, value)) if isinstance(value, tuple) else str(value)]
    return options
