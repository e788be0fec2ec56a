"""What a selection that was made earlier lacks for a model."""

import re
from pathlib import Path

from slim.errors import InputError
from slim.formats.files import parsing
from slim.graph import Model
from slim.runtimes.catalog import RUNTIMES, select
from slim.runtimes.records import Options, Platform, Runtime

_MAX_SELECTION_BYTES = 1 << 20
# The config of ONNX Runtime's own converter shows its platform only by the ops of the blocked layout.
_FOR_AMD64 = re.compile(r"^(# platform: amd64|com\.microsoft\.nchwc;)", re.MULTILINE)


def missing_kernels(model: Model, selection: Path) -> tuple[str, ...]:
    """What the model needs and a selection (its file or folder) lacks. It may load a native runtime."""
    runtime, text = _read_selection(selection)
    platform: Platform = "amd64" if _FOR_AMD64.search(text) else "arm"
    build = select(runtime, [model], Options(selection, platform))
    with parsing(selection):
        present = runtime.read(text)
    missing = [
        gap.op for gap in build.gaps if gap.kind == "operands" or (gap.is_error and gap.op not in present)
    ]
    for kernel, variants in runtime.read(build.selection).items():
        if kernel not in present:
            missing.append(kernel)
        elif present[kernel]:
            missing += [f"{kernel} {variant}" for variant in variants - present[kernel]]
    return tuple(sorted(set(missing)))


def _read_selection(path: Path) -> tuple[Runtime, str]:
    files = [path]
    if path.is_dir():
        files = [file for runtime in RUNTIMES.values() if (file := path / runtime.selection_file).exists()]
        if len(files) != 1:
            raise InputError(f"{path} holds {len(files)} kernel selections; give the file of one")
    with parsing(files[0]), files[0].open(encoding="utf-8-sig", errors="replace") as file:
        text = file.read(_MAX_SELECTION_BYTES)
        for runtime in RUNTIMES.values():
            if runtime.read(text):
                return runtime, text
    raise InputError(f"{files[0]} is not a kernel selection; write one with `slim kernels`")
