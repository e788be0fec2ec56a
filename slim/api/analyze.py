"""`slim.analyze`: what models cost, worked out without running them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from slim.analyzer.analysis import Request, analyze_model, side_by_side
from slim.analyzer.records import Analysis, MicroArena, SideBySide
from slim.api.arguments import PathLike, SelectionArguments, selection_from
from slim.api.selections import selections
from slim.errors import SlimError
from slim.formats.open import needs_isolation, open_model
from slim.graph import Selection
from slim.system.isolation import isolated
from slim.system.units import parse_bytes


def analyze(
    *models: PathLike,
    target: str | None = None,
    memory: int | str | None = None,
    layers: bool = False,
    exact: bool = False,
    **selection: Unpack[SelectionArguments],
) -> Analysis | SideBySide:
    """One model's figures, or those of several side by side; with none, the project's configured models.

    `memory` is an amount of RAM to fit them into. `layers` adds a row for every node. `exact` reads every
    weight of a large model for its gzip size and its duplicates, which are otherwise estimated.
    """
    memory_bytes = None if memory is None else parse_bytes(memory)
    entries: list[tuple[Path, Selection, str | None]] = [(Path(model), Selection(), None) for model in models]
    if not models:
        from slim.budget.config import configured_models

        entries = [(item.path, item.selection, item.target) for item in configured_models()]
    chosen = selections([entry[:2] for entry in entries], selection_from(selection))
    jobs = [
        (path, Request(own, target.lower() if target else configured, memory_bytes, layers, exact))
        for (path, _, configured), own in zip(entries, chosen, strict=True)
    ]
    is_native = any(needs_isolation(path) for path, _ in jobs)
    analyses = isolated(_analyze_all, jobs) if is_native else _analyze_all(jobs)
    return analyses[0] if len(analyses) == 1 else side_by_side(analyses, memory_bytes)


def _analyze_all(jobs: Sequence[tuple[Path, Request]]) -> list[Analysis]:
    return [_analyze(path, request) for path, request in jobs]


def _analyze(path: Path, request: Request) -> Analysis:
    model = open_model(path, request.selection)
    if request.target != "mcu" or model.format != "tflite":
        return analyze_model(model, request)
    try:
        measured = isolated(_ask_micro, path, request.selection)
    except SlimError as error:
        analysis = analyze_model(model, request)
        return replace(analysis, notes=(*analysis.notes, f"The overhead is an estimate: {error}"))
    return analyze_model(model, request, measured)


def _ask_micro(path: Path, selection: Selection) -> MicroArena:
    from slim.formats.tflite.model import load

    arena = load(path, selection).micro_arena()
    return MicroArena(arena.tensors, arena.overhead, arena.total, is_measured=True)
