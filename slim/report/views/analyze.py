"""What `slim analyze` shows."""

from collections.abc import Callable, Iterator

from slim.analyzer.records import Analysis, Fit, SideBySide, TensorSummary
from slim.report.document import (
    ArenaBlock,
    Cell,
    Document,
    Facts,
    Figure,
    MemoryChart,
    Notes,
    Section,
    Table,
    Treemap,
)
from slim.report.views.figures import figure, shortened
from slim.system.units import format_bytes, format_count

_SCREEN_OPS = 8
_SCREEN_TENSORS = 3
_SCREEN_PORTS = 6


def document(result: Analysis | SideBySide, shows_layers: bool = False) -> Document:
    if isinstance(result, SideBySide):
        return _side_by_side(result, shows_layers)
    sections: list[Section] = [
        Facts("", tuple(_facts(result))),
        _ports(result),
        _ops(result),
        _largest(result),
        Notes("Findings", tuple(_findings(result))),
        Notes("Notes", tuple(_notes(result))),
        *details(result, shows_layers),
    ]
    return Document(f"{result.path} ({result.format})", tuple(sections))


def _bounded(value: int | None, known: int, format_value: Callable[[float], str], detail: str = "") -> Figure:
    if value is None and known:
        return Figure(f"unknown, at least {format_value(known)}", None)
    return figure(value, format_value, detail)


def _facts(result: Analysis) -> Iterator[tuple[str, Cell]]:
    gzipped = f"{'about ' * result.gzip_is_estimate}{format_bytes(result.gzip_bytes)}"
    types = ", ".join(f"{format_bytes(row.bytes)} {row.dtype}" for row in result.parameters_by_type)
    place = f" at {shortened(result.peak_node)}" if result.peak_node else ""
    yield "File", figure(result.file_bytes, detail=f" ({gzipped} gzipped)")
    yield "Parameters", Figure(f"{result.parameters:,}" + f" ({types})" * bool(types), result.parameters)
    yield "MACs", _bounded(result.macs, result.known_macs, format_count)
    yield (
        "Activation peak",
        _bounded(result.activation_peak_bytes, result.known_peak_bytes, format_bytes, place),
    )
    yield "Arena", figure(result.arena_bytes)
    if result.state_bytes != 0:
        yield "State", figure(result.state_bytes)
    yield "Weights in RAM", figure(result.weight_ram_bytes)
    yield "RAM in all", figure(result.ram_bytes)
    if micro := result.micro:
        overhead = f"{'about ' * (not micro.is_measured)}{micro.overhead_bytes:,} B"
        parts = f" ({micro.tensor_arena_bytes:,} B of tensors, {overhead} of overhead)"
        yield "TFLite Micro arena", figure(micro.total_bytes, detail=parts)
    if result.fit:
        yield f"Fits in {format_bytes(result.fit.memory_bytes)}", _fit(result.fit)


def _answer(fits: bool | None) -> str:
    return "unknown" if fits is None else "yes" if fits else "no"


def _fit(fit: Fit) -> str:
    ways = [f"{fit.instances:,} at once"] if fit.instances else []
    ways += [f"one with a batch of up to {fit.largest_batch:,}"] if fit.largest_batch else []
    return _answer(fit.fits) + (f": {', or '.join(ways)}" if ways else "")


def _form(tensor: TensorSummary | None) -> str:
    if tensor is None:
        return ""
    sizes = (
        "..."
        if tensor.shape is None
        else ",".join("?" if size is None else str(size) for size in tensor.shape)
    )
    return f"{tensor.dtype}[{sizes}]"


def _tensor_rows(role: str, tensors: tuple[TensorSummary, ...]) -> tuple[tuple[Cell, ...], ...]:
    return tuple((role, shortened(tensor.name), _form(tensor), figure(tensor.bytes)) for tensor in tensors)


def _ports(result: Analysis) -> Table:
    rows = [
        (role, port.name, _form(port))
        for role, ports in (("in", result.inputs), ("out", result.outputs))
        for port in ports
    ]
    return Table("Inputs and outputs", ("End", "Name", "Type"), tuple(rows), _SCREEN_PORTS)


def _ops(result: Analysis) -> Table:
    rows = tuple(
        (
            row.op,
            row.count,
            ", ".join(row.dtypes),
            figure(row.parameter_bytes),
            figure(row.macs, format_count),
        )
        for row in result.op_summaries
    )
    title = f"{sum(result.ops.values()):,} nodes of {len(rows)} ops"
    return Table(title, ("Op", "Count", "Types", "Weights", "MACs"), rows, _SCREEN_OPS)


def _largest(result: Analysis) -> Table:
    rows = _tensor_rows("weight", result.largest_weights[:_SCREEN_TENSORS])
    rows += _tensor_rows("activation", result.largest_activations[:_SCREEN_TENSORS])
    return Table("Largest tensors", ("Role", "Name", "Type", "Bytes"), rows)


def _findings(result: Analysis) -> Iterator[str]:
    for finding in result.findings:
        yield f"{finding.message} ({'about ' * finding.is_estimate}{format_bytes(finding.bytes)} at stake):"
        yield f"  {finding.command}"


def _notes(result: Analysis) -> Iterator[str]:
    yield from result.notes
    for reason in dict.fromkeys(result.unknown.values()):
        names = [name for name, why in result.unknown.items() if why == reason]
        subjects = dict.fromkeys("MACs" if name == "macs" else "memory" for name in names)
        yield f"Unknown {' and '.join(subjects)}: {reason}."


def details(result: Analysis, shows_layers: bool, suffix: str = "") -> Iterator[Section]:
    """`suffix` names the model where there are several."""
    if result.layers is None or result.memory is None:
        return
    # Exporters leave weights unnamed more often than layers.
    owned = [(layer.name, layer.parameter_bytes) for layer in result.layers]
    owned.append(("(unused)", result.parameter_bytes - sum(size for _, size in owned)))
    yield Treemap(f"Weights by module{suffix}", tuple(item for item in owned if item[1]))
    if result.memory.peak_bytes is not None:
        blocks = tuple(
            ArenaBlock(item.tensor, item.first_step, item.last_step, item.offset, item.bytes)
            for item in result.memory.placements
        )
        yield MemoryChart(f"Activation memory{suffix}", result.memory.steps, result.memory.live_bytes, blocks)
    rows = tuple(
        (
            layer.name,
            layer.op,
            _form(layer.output),
            layer.parameters,
            figure(layer.parameter_bytes),
            figure(layer.macs, format_count),
            Figure("", None) if layer.live_bytes is None else figure(layer.live_bytes),
        )
        for layer in result.layers
    )
    columns = ("Layer", "Op", "Output", "Parameters", "Weights", "MACs", "Live")
    yield Table(f"Layers{suffix}", columns, rows, None if shows_layers else 0, is_main=not suffix)


def _side_by_side(result: SideBySide, shows_layers: bool) -> Document:
    columns = ("Model", "Format", "File", "Parameters", "MACs", "Peak", "Arena", "Weights in RAM", "RAM")
    rows: tuple[tuple[Cell, ...], ...] = tuple(
        (
            str(model.path),
            model.format,
            figure(model.file_bytes),
            figure(model.parameters, format_count),
            figure(model.macs, format_count),
            *map(
                figure,
                (model.activation_peak_bytes, model.arena_bytes, model.weight_ram_bytes, model.ram_bytes),
            ),
        )
        for model in result.models
    )
    together: list[tuple[str, Cell]] = [
        ("Files", figure(result.file_bytes)),
        ("RAM in turn, with one arena", figure(result.ram_in_turn_bytes)),
        ("RAM at the same time", figure(result.ram_concurrent_bytes)),
    ]
    if result.memory_bytes is not None:
        amount = format_bytes(result.memory_bytes)
        together.append((f"Fit in {amount} in turn", _answer(result.fits_in_turn)))
        together.append((f"Fit in {amount} at the same time", _answer(result.fits_concurrently)))
    alone = tuple((str(model.path), _fit(model.fit)) for model in result.models if model.fit)
    sections: list[Section] = [
        Table("", columns, rows, is_main=True),
        Facts("Together", tuple(together)),
        *([Facts("Each alone fits", alone)] if alone else []),
        Notes("Findings", tuple(line for model in result.models for line in _findings(model))),
        Notes("Notes", tuple(f"{model.path}: {note}" for model in result.models for note in _notes(model))),
        *(part for model in result.models for part in details(model, shows_layers, f" of {model.path}")),
    ]
    return Document(f"{len(result.models)} models", tuple(sections))
