"""What `slim check --init` finds and writes."""

import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from slim.analyzer.records import Analysis
from slim.budget.config import BASELINE_NAME, VERSION
from slim.budget.limits import QUANTITIES, a_little_above
from slim.graph import Selection

_SUFFIXES = (".onnx", ".tflite", ".pb", ".keras", ".h5")
_FOREIGN_FOLDERS = ("node_modules", "site-packages", "__pycache__")
_ACTIVE = ("size", "memory")
_HEADER = f"""\
# Limits for `slim check`. Paths are relative to this file, and may be globs.
# 5MB is 5,000,000 bytes and 5MiB is 5,242,880.
version = {VERSION}

# Keys here hold for every model that does not set them itself.
[defaults]
# max_growth = "+2%"        # over {BASELINE_NAME}; `slim check --update-baseline` accepts more
# target = "cpu"            # cpu, mobile, mcu or gpu
# data = "calibration.npz"  # for `slim quantize --int8` and for latency
# eval = "test.npz"         # for accuracy
# max_latency = "20ms"
# latency_percentile = 90
# min_accuracy = "90%"
# reference = "float.onnx"
# max_drop = 0.5            # points of accuracy below the reference
# kernels = "kernels/"      # what `slim kernels -o` wrote for the runtime that ships
"""
_FOOTER = """
# [total]
# max_size = "{total}"

# [runtime]
# path = "build/libruntime.so"
# max_size = "2MB"
"""


def find_models(root: Path) -> list[Path]:
    """Files that are named like models, and SavedModel folders, outside hidden and installed folders."""
    found = []
    for folder, subfolders, files in os.walk(root):
        is_saved_model = "saved_model.pb" in files
        if is_saved_model:
            found.append(Path(folder))
        if is_saved_model or "pyvenv.cfg" in files or "conda-meta" in subfolders:
            subfolders.clear()
            continue
        subfolders[:] = [
            name for name in subfolders if not name.startswith(".") and name not in _FOREIGN_FOLDERS
        ]
        found += [Path(folder, name) for name in files if name.lower().endswith(_SUFFIXES)]
    return sorted(found)


def starter(models: Sequence[tuple[Analysis, Selection]], folder: Path) -> str:
    """A commented slim.toml for `folder`, with limits a little above today's figures."""
    tables = "".join("\n" + "".join(f"{line}\n" for line in _table(*model, folder)) for model in models)
    total = a_little_above("size", sum(analysis.file_bytes for analysis, _ in models))
    return _HEADER + tables + _FOOTER.format(total=total)


def _table(analysis: Analysis, selection: Selection, folder: Path) -> Iterator[str]:
    yield "[[models]]"
    yield f"path = {_toml(Path(os.path.relpath(analysis.path, folder)).as_posix())}"
    yield from (f"{key} = {_toml(value)}" for key, value in vars(selection).items() if value)
    for name, quantity in QUANTITIES.items():
        figure = getattr(analysis, quantity.field)
        if figure is not None:
            limit = f'max_{name} = "{a_little_above(name, figure)}"'
            yield f"{'# ' * (name not in _ACTIVE)}{limit}  # now {quantity.format(figure)}"
        elif name in _ACTIVE:
            yield f"# max_{name} cannot be set yet: {_toml(analysis.unknown[quantity.field])[1:-1]}"
            yield "# Sizes are given here as dims = { seq = 128 } or shapes = { input = [1, 3, 224, 224] }."
    yield f"# allowed_ops = {_toml(sorted(analysis.ops))}"


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{_toml(name)} = {_toml(item)}" for name, item in value.items()) + " }"
    # JSON's strings and lists are TOML's too, but for the one control character that JSON leaves bare.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
