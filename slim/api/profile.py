"""The verb profile: where time and memory go while a model runs."""

import functools
import importlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from slim.api.arguments import PathLike, SelectionArguments, selection_from
from slim.errors import InputError
from slim.formats.onnx.providers import short_name
from slim.formats.open import family, open_model
from slim.graph import Feeds, Model, RunOptions, Selection
from slim.samples.load import load_samples, portable
from slim.samples.records import DataSource, Preprocessing
from slim.samples.synthetic import synthetic_samples
from slim.system import isolation, output, progress
from slim.verifier import host
from slim.verifier.accuracy import compare
from slim.verifier.outputs import Outputs, stored_feeds
from slim.verifier.profiling import Crowded, Measurement, measure_setting, measure_together, recommend
from slim.verifier.timeline import trace_json

MAX_THREADS = 256


@dataclass(frozen=True)
class ModelProfile:
    path: Path
    format: str
    input_shapes: dict[str, tuple[int, ...]]
    synthetic: bool
    measurements: tuple[Measurement, ...]
    """One per provider and thread count. The first of each provider has a breakdown by layer."""
    recommended_provider: str
    recommended_threads: int


@dataclass(frozen=True)
class Profile:
    cpu: str
    cpu_count: int
    models: tuple[ModelProfile, ...]
    concurrency: tuple[Crowded, ...]


@dataclass(frozen=True)
class _Entry:
    path: Path
    selection: Selection
    data: DataSource | None
    preprocessing: Preprocessing | None


def profile(
    *models: PathLike,
    data: DataSource | None = None,
    preprocessing: Preprocessing | None = None,
    threads: int | Sequence[int] = 1,
    providers: str | Sequence[str] = (),
    concurrency: int | None = None,
    seconds: float = 1.0,
    trace: PathLike | None = None,
    **selection: Unpack[SelectionArguments],
) -> Profile:
    """Time each model on the first sample of `data`, or on a synthetic one; with none, the configured models.

    Each provider, the CPU included, is measured with each number of `threads` for `seconds`.
    `concurrency` also runs that many instances of every model at once. `trace` is a file for Perfetto.
    """
    chosen, data = selection_from(selection), portable(data)
    counts = list(dict.fromkeys([threads] if isinstance(threads, int) else threads))
    names = [providers] if isinstance(providers, str) else providers
    others = [name for name in dict.fromkeys(map(short_name, names)) if name != "cpu"]
    entries = [_Entry(Path(model), chosen, data, preprocessing) for model in models]
    if not entries:
        from slim.budget.config import configured_models

        entries = [
            _Entry(
                item.path,
                chosen if selection else item.selection,
                (item.eval_data or item.data) if data is None else data,
                preprocessing or item.preprocessing,
            )
            for item in configured_models()
        ]
    if not counts or not all(
        1 <= count <= MAX_THREADS for count in (*counts, 1 if concurrency is None else concurrency)
    ):
        raise InputError(f"--threads and --concurrency take numbers from 1 to {MAX_THREADS}")
    if not 0 <= seconds < float("inf"):
        raise InputError("--seconds must be 0 or more")

    def work() -> Profile:
        opened = [open_model(entry.path, entry.selection) for entry in entries]
        inputs = [file for model in opened for file in model.files]
        inputs += [Path(entry.data) for entry in entries if isinstance(entry.data, str | Path)]
        if trace is not None:
            output.check_writable(Path(trace), inputs)
        feeds = list(map(_feeds, opened, entries))
        # Other providers go first, so that a missing one is reported at once.
        settings = [
            RunOptions(count, provider=name, keeps_state=True) for name in (*others, None) for count in counts
        ]
        found = [
            _sweep(model, fed, entry.selection, settings, seconds, entry.data is None)
            for model, fed, entry in zip(opened, feeds, entries, strict=True)
        ]
        crowded = []
        for options in reversed(settings[:: len(counts)]) if concurrency else ():
            crowded += measure_together(
                list(zip(opened, feeds, strict=True)), options, concurrency or 1, seconds
            )
        if trace is not None:
            titled = [(f"{p.path} on {m.provider}", m) for p in found for m in p.measurements if m.breakdown]
            output.write_bytes(Path(trace), trace_json(titled), inputs)
        return Profile(host.cpu_name(), host.cpu_count(), tuple(found), tuple(crowded))

    return isolation.isolated(work)


def _feeds(model: Model, entry: _Entry) -> Feeds:
    if entry.data is None:
        samples = synthetic_samples(model, 1, entry.selection)
    else:
        samples = load_samples(entry.data, model.inputs, entry.preprocessing, entry.selection)
    return stored_feeds(model.inputs, next(samples.batches()).feeds)


def _sweep(
    model: Model,
    feeds: Feeds,
    selection: Selection,
    settings: list[RunOptions],
    seconds: float,
    synthetic: bool,
) -> ModelProfile:
    results = [
        isolation.in_fresh_process(
            _measure, model.path, selection, feeds, options, seconds, options.threads == settings[0].threads
        )
        for options in progress.track(settings, f"Profiling {model.path.name}")
    ]
    on_cpu = results[-1][1]
    measurements = [
        found if found.provider == "cpu" else replace(found, sqnr_db=compare([on_cpu], [outputs]).sqnr_db)
        for found, outputs in sorted(results, key=lambda result: result[0].provider != "cpu")
    ]
    best = recommend(measurements)
    shapes = {name: values.shape for name, values in feeds.items()}
    return ModelProfile(
        model.path, model.format, shapes, synthetic, tuple(measurements), best.provider, best.threads
    )


def _measure(
    path: Path, selection: Selection, feeds: Feeds, options: RunOptions, seconds: float, by_layer: bool
) -> tuple[Measurement, Outputs]:
    # This imports the runtime too, which thus stays out of the load time.
    start = importlib.import_module(f"slim.formats.{family(path)}.profile").tracer
    reopen = functools.partial(open_model, path, selection)
    return measure_setting(reopen, feeds, options, seconds, start if by_layer else None)
