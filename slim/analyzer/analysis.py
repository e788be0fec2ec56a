"""One model's figures, and several models' together."""

import heapq
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from slim.analyzer import inventory
from slim.analyzer.compression import EXACT_UP_TO_BYTES, gzip_size
from slim.analyzer.cost import model_cost
from slim.analyzer.execution import fixed_tensors
from slim.analyzer.findings import findings
from slim.analyzer.fit import fit, footprint
from slim.analyzer.memory import activation_memory, total
from slim.analyzer.parameters import owners, parameters, stored_bytes
from slim.analyzer.records import Analysis, MicroArena, SideBySide, TensorSummary
from slim.graph import Kind, Model, Selection, View

_LARGEST = 10


@dataclass(frozen=True)
class Request:
    selection: Selection = field(default_factory=Selection)
    target: str | None = None
    memory_bytes: int | None = None
    layers: bool = False
    exact: bool = False
    """Read every weight, however large the model."""
    gzip_effort: int = EXACT_UP_TO_BYTES
    """How many bytes to compress for an estimate."""


def analyze_model(model: Model, request: Request, measured: MicroArena | None = None) -> Analysis:
    """`measured` is TFLite Micro's own report, where it was asked."""
    if request.target is not None:
        model.target(request.target)
    view = model.view()
    weights, users = parameters(view), owners(view, fixed_tensors(view))
    owned = inventory.by_node(weights, users)
    cost, memory = model_cost(view), activation_memory(view)
    needs = footprint(view, memory, request.target, measured)
    types, ops = inventory.by_type(weights), inventory.by_op(view, owned)
    gzip_bytes, is_estimate = gzip_size(model.files, request.exact, request.gzip_effort)
    sizes = {
        "activation_peak_bytes": memory.peak_bytes,
        "arena_bytes": needs.arena_bytes,
        "state_bytes": memory.state_bytes,
        "working_bytes": total((needs.arena_bytes, memory.state_bytes)),
        "weight_ram_bytes": needs.weight_bytes,
        "ram_bytes": needs.ram_bytes,
    }
    unknown = {name: memory.unknown_reason or "" for name, size in sizes.items() if size is None}
    return Analysis(
        path=model.path,
        format=model.format,
        file_bytes=sum(file.stat().st_size for file in model.files),
        gzip_bytes=gzip_bytes,
        gzip_is_estimate=is_estimate,
        parameters=sum(row.parameters for row in types),
        parameter_bytes=stored_bytes(weights),
        parameters_by_type=types,
        macs=cost.macs,
        known_macs=cost.known_macs,
        known_peak_bytes=max(memory.live_bytes),
        peak_node=memory.peak_node,
        peak_tensors=_largest(view, memory.peak_tensors),
        micro=needs.micro,
        ops={row.op: row.count for row in sorted(ops, key=lambda row: (-row.count, row.op))},
        op_summaries=ops,
        inputs=tuple(inventory.summary(view.tensors[port.tensor], port.name) for port in view.inputs),
        outputs=tuple(inventory.summary(view.tensors[port.tensor], port.name) for port in view.outputs),
        largest_weights=_largest(view, (tensor.name for tensor in weights)),
        largest_activations=_largest(view, memory.tensors),
        findings=findings(model, view, weights, users, request.selection, request.exact),
        unknown=unknown | ({"macs": cost.unknown_reason} if cost.unknown_reason else {}),
        notes=(*view.notes, *_notes(model, view, needs.micro)),
        fit=None
        if request.memory_bytes is None
        else fit(model, needs.ram_bytes, request.memory_bytes, request.target),
        layers=inventory.layer_summaries(view, owned, memory) if request.layers else None,
        weights=tuple(map(inventory.summary, weights)) if request.layers else (),
        memory=memory if request.layers else None,
        **sizes,
    )


def side_by_side(analyses: Sequence[Analysis], memory_bytes: int | None) -> SideBySide:
    concurrent = total(analysis.ram_bytes for analysis in analyses)
    arenas = [analysis.arena_bytes or 0 for analysis in analyses]
    in_turn = None if concurrent is None else concurrent - sum(arenas) + max(arenas)
    return SideBySide(
        models=tuple(analyses),
        file_bytes=sum(analysis.file_bytes for analysis in analyses),
        parameters=sum(analysis.parameters for analysis in analyses),
        macs=total(analysis.macs for analysis in analyses),
        shared_arena_bytes=None if concurrent is None else max(arenas),
        ram_in_turn_bytes=in_turn,
        ram_concurrent_bytes=concurrent,
        memory_bytes=memory_bytes,
        fits_in_turn=None if memory_bytes is None or in_turn is None else in_turn <= memory_bytes,
        fits_concurrently=None if memory_bytes is None or concurrent is None else concurrent <= memory_bytes,
    )


def _largest(view: View, names: Iterable[str]) -> tuple[TensorSummary, ...]:
    largest = heapq.nlargest(_LARGEST, map(view.tensors.__getitem__, names), lambda tensor: tensor.bytes or 0)
    return tuple(inventory.summary(tensor) for tensor in largest if tensor.bytes)


def _notes(model: Model, view: View, micro: MicroArena | None) -> list[str]:
    notes = []
    if len(model.signatures) > 1:
        selected, *others = model.signatures
        notes.append(
            f"MACs and memory are for the signature {selected!r}; --signature selects {', '.join(others)}."
        )
    opaque = sorted({node.op for node in view.nodes if node.kind is Kind.OPAQUE})
    if opaque and not (micro and micro.is_measured):
        notes.append(f"The work and scratch memory inside these ops is not counted: {', '.join(opaque)}.")
    return notes
