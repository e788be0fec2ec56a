"""Why a limit failed, and what would bring the model back under it."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from slim.analyzer.commands import slim_command
from slim.analyzer.records import Analysis
from slim.budget.baseline import Snapshot
from slim.budget.config import ConfiguredModel
from slim.budget.limits import QUANTITIES
from slim.budget.records import Verdict
from slim.system.units import format_bytes, format_count

_NAMED = 3
_LOSSLESS = ("unused_weights", "duplicate_weights")
_QUANTIZABLE = ("int8_size", "float_weights", "simulated_quantization")
_SINGLE_FILE_FORMATS = ("onnx", "tflite", "graphdef")
_INT4_OPS = ("MatMul", "Gemm", "Gather")
_PREDICTION_MARGIN = 1.1
"""slim quantize keeps sensitive weights wider, so a limit close to the predicted size is handed to it."""


@dataclass(frozen=True)
class Remedy:
    command: str
    source: Path
    result: Path
    savings: Mapping[str, int]
    """By quantity, what can be counted on."""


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
        lines.append(f"the peak is at {analysis.peak_node}")
        largest_live = analysis.peak_tensors[:_NAMED]
        lines += [f"live there: {item.name}, {format_bytes(item.bytes or 0)}" for item in largest_live]
    return tuple(lines)


def _layer_sizes(snapshot: Snapshot, field: str) -> dict[str, int]:
    return {name: getattr(layer, field) or 0 for name, layer in snapshot.layers.items()}


def _grown(
    now: Mapping[str, int],
    before: Mapping[str, int],
    label: Callable[[str], str],
    format_value: Callable[[float], str],
) -> list[str]:
    before = before if now.keys() == before.keys() else _renamed(before, now)
    growth = {name: size - before.get(name, 0) for name, size in now.items() if size > before.get(name, 0)}
    lines = []
    for name in sorted(growth, key=lambda name: -growth[name])[:_NAMED]:
        old = format_value(before[name]) if name in before else "none"
        lines.append(f"{label(name)}: {old} to {format_value(now[name])} (+{format_value(growth[name])})")
    return lines + [f"and {len(growth) - _NAMED:,} more"] * (len(growth) > _NAMED)


def _renamed(before: Mapping[str, int], now: Mapping[str, int]) -> dict[str, int]:
    """The earlier sizes under today's names.

    Exporters number what has no name, so one new layer renames all later ones. They are known by their sizes.
    """
    vacated = defaultdict(list)
    for name, size in before.items():
        if now.get(name) != size:
            vacated[size].append(name)
    moves = {
        vacated[size].pop(): name for name, size in now.items() if size != before.get(name) and vacated[size]
    }
    stayed = {name: size for name, size in before.items() if name not in moves}
    return stayed | {name: now[name] for name in moves.values()}


def remedy(excesses: Mapping[str, int], model: ConfiguredModel, analysis: Analysis) -> Remedy | None:
    """The mildest command that can be expected to remove most of these excesses, which are by quantity."""

    def removed(option: Remedy) -> int:
        return sum(option.savings.get(quantity, 0) >= excess for quantity, excess in excesses.items())

    best = max(_remedies(analysis.file_bytes - excesses.get("size", 0), model, analysis), key=removed)
    return best if removed(best) else None


def _remedies(max_bytes: int, model: ConfiguredModel, analysis: Analysis) -> Iterator[Remedy]:
    """From the mildest to the most drastic."""

    def option(verb: str, suffix: str, options: Sequence[str], **savings: int) -> Remedy:
        keeps_format = analysis.format in _SINGLE_FILE_FORMATS
        result = model.path.with_suffix(f".{suffix}{model.path.suffix if keeps_format else '.tflite'}")
        command = slim_command(verb, model.path, model.selection, *options, "-o", str(result))
        return Remedy(command, model.path, result, savings)

    if analysis.format in _SINGLE_FILE_FORMATS:
        pruned = sum(finding.bytes for finding in analysis.findings if finding.kind in _LOSSLESS)
        parameters = pruned * analysis.parameters // max(analysis.parameter_bytes, 1)
        yield option("prune", "pruned", [], size=pruned, parameters=parameters)

    saving = max((item.bytes for item in analysis.findings if item.kind in _QUANTIZABLE), default=0)
    int8_bytes, data = analysis.file_bytes - saving, _data_options(model)
    likely = max(analysis.file_bytes - int(int8_bytes * _PREDICTION_MARGIN), 0)
    files = {"size": likely, "compressed_size": likely * analysis.gzip_bytes // analysis.file_bytes}
    yield option("quantize", "int8", ["--int8", *data], **files)

    if saving and (activations := _activation_saving(analysis)) is not None:
        needed = ["--data", "SAMPLES"] * (model.data is None)
        # For the default target, integer kernels are chosen only if they are faster on this machine.
        needed += ["--target", "mobile"] * (analysis.format == "onnx" and model.target is None)
        floats = sum(row.parameters for row in analysis.parameters_by_type if "float" in row.dtype)
        weights = min(3 * floats, analysis.weight_ram_bytes or 0)
        memory = {"memory": activations, "ram": weights + activations}
        yield option("quantize", "int8", ["--int8", *needed, *data], **files, **memory)

    # Only ONNX has kernels for int4 weights, and only for matrix products and tables.
    matrices = sum(row.parameter_bytes for row in analysis.op_summaries if row.op in _INT4_OPS)
    least = int8_bytes - (matrices // 12 if analysis.format == "onnx" else 0)
    if saving and least <= max_bytes and model.target != "mcu":
        options = [*["--int8"] * (max_bytes >= int8_bytes), "--max-size", str(max_bytes), *data]
        yield option("quantize", "mixed", options, size=analysis.file_bytes - max_bytes)


def _activation_saving(analysis: Analysis) -> int | None:
    """With calibrated int8 kernels, which a frozen graph lacks and ONNX has only for convolutions."""
    if analysis.format == "graphdef" or (analysis.format == "onnx" and "Conv" not in analysis.ops):
        return None
    is_float = any(item.dtype == "float32" for item in analysis.peak_tensors[:1])
    arena = (analysis.arena_bytes or 0) * is_float
    # Ports stay in float, each beside its integer copy.
    ports = (sum(port.bytes or 0 for port in ends) * 5 // 4 for ends in (analysis.inputs, analysis.outputs))
    return max(arena - max(arena // 4, *ports), 0)


def explained(verdict: Verdict, reasons: Sequence[str], found: Remedy | None) -> Verdict:
    if found is not None and found.savings.get(verdict.quantity or "", 0) >= verdict.excess:
        saving = QUANTITIES[verdict.quantity or ""].format(found.savings[verdict.quantity or ""])
        advice = [f"To save about {saving}, run: {found.command}"]
        advice += ["SAMPLES stands for real inputs, such as an .npz file."] * (" SAMPLES " in found.command)
        advice += [f"Then ship {found.result} in place of {found.source}."]
        verdict = replace(
            verdict, advice=(*advice, *verdict.advice), commands=(found.command, *verdict.commands)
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
