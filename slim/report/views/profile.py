"""What `slim profile` shows."""

from collections.abc import Iterator

from slim.api.profile import ModelProfile, Profile
from slim.report.document import Cell, Document, Figure, LatencyChart, Notes, Section, Table
from slim.report.views.comparison import decibel_figure
from slim.report.views.figures import figure, shortened
from slim.system.units import format_count, format_milliseconds
from slim.verifier.attribution import LayerTime, OpTime
from slim.verifier.profiling import Breakdown, Measurement

_SCREEN_LAYERS = 10
_SCREEN_OPS = 8
_SCREEN_FALLBACKS = 5
_COSTS = ("Time", "Share", "MACs", "Bytes", "GMAC/s")
_TOLERANCE = 0.15


def document(result: Profile, shows_layers: bool = False) -> Document:
    sections: list[Section] = []
    for model in result.models:
        sections += _model_sections(model, result.cpu_count, shows_layers)
    if result.concurrency:
        sections.append(_together(result))
    sections.append(_all_layers(result))
    return Document(f"Profile on {result.cpu} with {result.cpu_count} processors", tuple(sections))


def _time(milliseconds: float | None) -> Figure:
    return figure(milliseconds, format_milliseconds)


def _setting(provider: str, threads: int) -> str:
    return f"{provider} with {threads} thread{'s' * (threads != 1)}"


def _model_sections(model: ModelProfile, cpu_count: int, shows_layers: bool) -> Iterator[Section]:
    columns = (
        "Provider",
        "Threads",
        "Load",
        "First run",
        "p50",
        "p90",
        "p99",
        "Worst",
        "Peak RSS",
        "Model's part",
    )
    title = f"{model.path} in {model.measurements[0].runtime}"
    yield Table(title, columns, tuple(map(_measurement_row, model.measurements)))
    series = tuple((_setting(m.provider, m.threads), m.latency.runs_ms) for m in model.measurements)
    yield LatencyChart(f"Latency of {model.path}", series)
    yield from _devices(model)
    for measurement in model.measurements:
        if measurement.breakdown:
            yield from _breakdown(measurement, measurement.breakdown, shows_layers)
    yield Notes("Notes", tuple(dict.fromkeys(_notes(model, cpu_count))))


def _measurement_row(found: Measurement) -> tuple[Cell, ...]:
    timing = found.latency
    times = (
        found.load_ms,
        found.first_run_ms,
        timing.median_ms,
        timing.p90_ms,
        timing.p99_ms,
        timing.worst_ms,
    )
    memory = (found.process_peak_bytes, found.model_peak_bytes)
    return (found.provider, found.threads, *map(_time, times), *map(figure, memory))


def _devices(model: ModelProfile) -> Iterator[Section]:
    rows, lines = [], []
    for found in model.measurements:
        if (parts := found.breakdown) and found.sqnr_db is not None:
            names = parts.cpu_fallbacks
            speed = figure(
                model.measurements[0].latency.median_ms / found.latency.median_ms, "{:.2f}x".format
            )
            fallbacks = Figure(f"{len(names)} of {len(parts.layers)}", len(names))
            rows.append(
                (found.provider, speed, fallbacks, _time(parts.copy_ms), decibel_figure(found.sqnr_db))
            )
            listed = ", ".join(map(shortened, names[:_SCREEN_FALLBACKS])) + ", ..." * (
                len(names) > _SCREEN_FALLBACKS
            )
            lines += [f"{found.provider} leaves to the CPU: {listed}"] * bool(names)
    if rows:
        columns = ("Provider", "Speed", "Layers on the CPU", "Host-device copies", "SQNR")
        yield Table("Against the CPU", columns, tuple(rows))
        yield Notes("", tuple(lines))


def _costs(row: LayerTime | OpTime, total_ms: float) -> tuple[Cell, ...]:
    blank = Figure("", None)
    return (
        _time(row.ms),
        figure(row.ms / (total_ms or 1), "{:.1%}".format),
        Figure("", 0) if row.macs == 0 else figure(row.macs, format_count),
        blank if row.bytes is None else figure(row.bytes),
        figure(row.macs / row.ms / 1e6, "{:.1f}".format) if row.macs and row.ms else blank,
    )


def _breakdown(found: Measurement, parts: Breakdown, shows_layers: bool) -> Iterator[Table]:
    setting = _setting(found.provider, found.threads)
    ops = tuple((row.op, row.count, *_costs(row, parts.total_ms)) for row in parts.ops)
    yield Table(
        f"Time by op on {setting}", ("Op", "Count", *_COSTS), ops, None if shows_layers else _SCREEN_OPS
    )
    layers = parts.layers if shows_layers else sorted(parts.layers, key=lambda layer: -layer.ms)
    rows = tuple((shortened(row.name), _fused(row), *_costs(row, parts.total_ms)) for row in layers)
    call = "" if parts.call_ms is None else f"; with {format_milliseconds(parts.call_ms)} for the call"
    title = (
        f"{'Layers' if shows_layers else 'Slowest layers'}: all {len(rows):,} add up to "
        f"{format_milliseconds(parts.total_ms)}{call}, {parts.coverage:.0%} of the median run"
    )
    yield Table(title, ("Layer", "Op", *_COSTS), rows, None if shows_layers else _SCREEN_LAYERS)


def _fused(layer: LayerTime) -> str:
    others = len(layer.nodes) - 1
    return layer.op + (" (added)" if others < 0 else f" (+{others} fused)" if others else "")


def _notes(model: ModelProfile, cpu_count: int) -> Iterator[str]:
    if len(model.measurements) > 1:
        best = _setting(model.recommended_provider, model.recommended_threads)
        yield f"Recommended: {best}, the leanest setting within 10% of the fastest."
    shapes = ", ".join(f"{name} {list(shape)}" for name, shape in list(model.input_shapes.items())[:4])
    yield f"Timed on one {'synthetic ' * model.synthetic}sample: {shapes}."
    for found in model.measurements:
        if found.threads > cpu_count:
            yield f"{found.threads} threads share {cpu_count} processors here."
        is_disturbed = found.provider == "cpu" and found.cpu_share < 1 - _TOLERANCE
        if is_disturbed:
            yield "Other programs took the processor during the timing; repeat it on an idle machine."
        if found.no_breakdown_reason:
            yield f"On {found.provider}, there are no layer times: {found.no_breakdown_reason}."
        if found.breakdown:
            yield from found.breakdown.notes
            if found.breakdown.coverage < 1 - _TOLERANCE and not is_disturbed:
                yield f"On {found.provider}, the rest of a run goes to scheduling layers and waiting."
            elif found.breakdown.coverage > 1 + _TOLERANCE:
                yield f"On {found.provider}, profiling slows the layers down; rely on their shares."


def _together(result: Profile) -> Table:
    columns = ("Model", "Provider", "Instances", "Runs a second", "p50", "p99", "Slowdown")
    rows = tuple(
        (
            str(row.path),
            row.provider,
            row.instances,
            figure(row.runs_per_second, "{:,.1f}".format),
            _time(row.latency.median_ms),
            _time(row.latency.p99_ms),
            figure(row.slowdown, "{:.2f}x".format),
        )
        for row in result.concurrency
    )
    return Table("Running at the same time", columns, rows)


def _all_layers(result: Profile) -> Table:
    rows = tuple(
        (
            *(
                str(model.path),
                found.provider,
                found.threads,
                row.name,
                row.op,
                row.provider or found.provider,
            ),
            *_costs(row, found.breakdown.total_ms),
            " + ".join(row.kernels),
            " + ".join(row.nodes),
        )
        for model in result.models
        for found in model.measurements
        if found.breakdown
        for row in found.breakdown.layers
    )
    columns = (
        "Model",
        "Provider",
        "Threads",
        "Layer",
        "Op",
        "Ran on",
        "Time (ms)",
        *_COSTS[1:],
        "Kernels",
        "Nodes",
    )
    return Table("Every layer", columns, rows, screen_rows=0, is_main=True)
