"""One command line's --shape, --dim, --input and --output, applied to several models."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from slim.errors import SlimError
from slim.formats.open import open_model
from slim.graph import Selection
from slim.system.isolation import isolated


def selections(models: Sequence[tuple[Path, Selection]], given: Selection) -> list[Selection]:
    """Each model's own selection, overridden by `given`. A size goes to the models that have its name."""
    merged = [
        replace(
            own,
            inputs=given.inputs or own.inputs,
            outputs=given.outputs or own.outputs,
            signature=given.signature or own.signature,
        )
        for _, own in models
    ]
    names: list[set[str]] = [set() for _ in models]
    if len(models) > 1 and (given.shapes or given.dims):
        names = isolated(
            lambda: [_size_names(path, own) for (path, _), own in zip(models, merged, strict=True)]
        )
    # A name that no model has goes to all of them, and is refused there.
    stray = {*given.shapes, *given.dims}.difference(*names)
    return [
        replace(
            own,
            shapes={
                **own.shapes,
                **{name: shape for name, shape in given.shapes.items() if name in known | stray},
            },
            dims={**own.dims, **{name: size for name, size in given.dims.items() if name in known | stray}},
        )
        for own, known in zip(merged, names, strict=True)
    ]


def _size_names(path: Path, selection: Selection) -> set[str]:
    try:
        ports = open_model(path, selection).inputs
    except SlimError:  # the command reports it when it opens the model itself
        return set()
    return {name for port in ports for name in (port.name, *(port.dims or ())) if isinstance(name, str)}
