"""Command lines that a user can paste."""

import shlex
from pathlib import Path

from slim.graph import Selection


def slim_command(verb: str, model: Path, selection: Selection, *options: str) -> str:
    path = f"./{model}" if str(model).startswith("-") else str(model)
    return shlex.join(["slim", verb, path, *options, *selection_options(selection)])


def selection_options(selection: Selection) -> list[str]:
    pairs = [
        *(("--input", name) for name in selection.inputs),
        *(("--output", name) for name in selection.outputs),
        *([("--signature", selection.signature)] if selection.signature else []),
        *(
            ("--shape", f"{name}={','.join(map(str, sizes))}")
            for name, sizes in sorted(selection.shapes.items())
        ),
        *(("--dim", f"{name}={size}") for name, size in sorted(selection.dims.items())),
    ]
    return [word for pair in pairs for word in pair]
