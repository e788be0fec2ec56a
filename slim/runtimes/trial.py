"""Runs models in a built library and compares the outputs with those of the installed runtime.

That a library loads a model proves little: a kernel that is older than the op's version runs, and is wrong.
"""

import platform
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from slim.errors import NativeError, SlimError
from slim.graph import Array, Feeds, Model, RunOptions, Selection
from slim.runtimes import elf
from slim.runtimes.images import Image
from slim.runtimes.records import Build, Library, Loadable, Runtime
from slim.samples.synthetic import synthetic_samples
from slim.system.isolation import in_fresh_process, native, scratch_folder
from slim.verifier.accuracy import compare
from slim.verifier.outputs import real_values, stored_feeds

SAMPLES = 4
MIN_FLOAT_SQNR_DB = 60.0
MIN_REDUCED_SQNR_DB = 20.0
"""For 8- and 16-bit arithmetic, which two correct runtimes round differently."""
_REDUCED_TYPES = {"int4", "uint4", "int8", "uint8", "int16", "float16"}
_HOST_NAMES = {"aarch64": "arm64", "amd64": "x86_64"}

Outputs = Sequence[Mapping[str, Array]]


@dataclass(frozen=True)
class Trial:
    """One model, run in the audited library on random inputs."""

    model: Path
    matches: bool | None
    """None if it could not be tried, for the reason in `skipped`."""
    sqnr_db: float | None = None
    max_error: float | None = None
    problem: str | None = None
    skipped: str | None = None


def why_not_loadable(runtime: Runtime, image: Image) -> str | None:
    machine = platform.machine().lower()
    system = "linux" if image.data[:4] == elf.MAGIC else "darwin"
    if runtime.library is None:
        return f"slim has no C API to call for {runtime.name}"
    if image.kind != "library":
        return "it is not a shared library"
    if (system, image.architecture) != (sys.platform, _HOST_NAMES.get(machine, machine)):
        return "it is built for another system"
    entry_point = runtime.library.entry_point
    if not any(symbol.is_exported and symbol.name == entry_point.encode() for symbol in image.symbols):
        return f"it does not export {entry_point}"
    return None


def try_models(
    runtime: Runtime, build: Build, models: Sequence[Model], selection: Selection, image: Image, path: Path
) -> tuple[Trial, ...]:
    assert runtime.library is not None
    if image.member:
        path = scratch_folder() / "library"
        path.write_bytes(image.data)
    trials = []
    for model in models:
        try:
            trials.append(_try(runtime.library, path.resolve(), model, selection, build))
        except (SlimError, OSError) as error:
            trials.append(Trial(model.path, None, skipped=str(error)))
    return tuple(trials)


def _try(library: Library, path: Path, model: Model, selection: Selection, build: Build) -> Trial:
    batches = synthetic_samples(model, SAMPLES, selection).batches()
    feeds = [stored_feeds(model.inputs, batch.feeds) for batch in batches]
    outputs = [port for port in model.outputs if _is_numeric(port.dtype)]
    if not outputs or not all(_is_numeric(port.dtype) for port in model.inputs):
        return Trial(model.path, None, skipped="slim passes only numeric tensors through a C API")
    runner, loadable = model.runner(RunOptions()), library.loadable(model, build)
    loadable = replace(loadable, outputs={port.name: loadable.outputs[port.name] for port in outputs})
    expected = [runner.run(fed) for fed in feeds]
    try:
        found = in_fresh_process(_run, library, path, loadable, feeds)
    except NativeError as error:
        return Trial(model.path, False, problem=f"does not run: {error}")

    def real(runs: Outputs) -> Outputs:
        return [
            {port.name: real_values(run[port.name], port.quantization) for port in outputs} for run in runs
        ]

    return _judge(model, real(expected), real(found))


def _is_numeric(dtype: str) -> bool:
    return dtype in np.sctypeDict and np.dtype(dtype).kind in "biuf"


def _run(library: Library, path: Path, model: Loadable, feeds: Sequence[Feeds]) -> Outputs:
    with native(f"running the model in {path.name}"):
        return library.run(path, model, feeds)


def _judge(model: Model, expected: Outputs, found: Outputs) -> Trial:
    accuracy = compare(expected, found)
    is_reduced = any(tensor.dtype in _REDUCED_TYPES for tensor in model.view().tensors.values())
    problem = None
    if accuracy.problems:
        problem = f"gives wrong answers: {accuracy.problems[0]}"
    elif accuracy.sqnr_db < (MIN_REDUCED_SQNR_DB if is_reduced else MIN_FLOAT_SQNR_DB):
        problem = f"gives wrong answers: an SQNR of {accuracy.sqnr_db:.1f} dB"
    elif _is_constant(found) and _varies_finely(expected):
        problem = "gives wrong answers: the same for every input"
    max_error = max(output.max_error for output in accuracy.outputs)
    return Trial(model.path, problem is None, accuracy.sqnr_db, max_error, problem)


def _is_constant(runs: Outputs) -> bool:
    return all(np.array_equal(run[name], values) for run in runs for name, values in runs[0].items())


def _varies_finely(runs: Outputs) -> bool:
    """No two runs agree, which a flipped rounding step in a saturated output would not bring about."""
    return not any(_is_constant([run, other]) for at, run in enumerate(runs) for other in runs[:at])
