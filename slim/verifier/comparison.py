"""Two models side by side: size, memory, latency and accuracy."""

import functools
import pickle
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from slim.analyzer.memory import activation_memory
from slim.graph import Feeds, Kind, Model, Runner, RunOptions
from slim.samples.records import Samples
from slim.system import isolation, progress
from slim.verifier import host, latency
from slim.verifier.accuracy import Accuracy, compare_pairs
from slim.verifier.intervals import Estimate
from slim.verifier.latency import Latency
from slim.verifier.metric import Metric, MetricScore, metric_score
from slim.verifier.outputs import Outputs, without_padding
from slim.verifier.pairing import StandIn, rearranged

LARGE_BYTES = 1 << 30
"""Two models that store more than this together are never loaded at the same time."""


@dataclass(frozen=True)
class ModelFigures:
    path: Path
    format: str
    runtime: str
    file_bytes: int
    activation_peak_bytes: int | None
    arena_bytes: int | None
    memory_unknown_reason: str | None
    process_peak_bytes: int | None
    """Resident memory of a fresh process that loads and runs it, Python and the runtime included."""
    latency: Latency


@dataclass(frozen=True)
class Comparison:
    before: ModelFigures
    after: ModelFigures
    size_ratio: float
    speedup: Estimate
    cpu: str
    threads: int
    samples: int
    synthetic: bool
    accuracy: Accuracy
    metric: MetricScore | None
    notes: tuple[str, ...]


def compare_models(
    before: Model,
    after: Model,
    samples: Samples,
    *,
    threads: int = 1,
    seconds: float = 1.0,
    metric: Metric | None = None,
    accuracy: Accuracy | None = None,
    reopen: Sequence[Callable[[], Model]] = (),
    after_bytes: int | None = None,
) -> Comparison:
    """`samples` fit `before`. A known `accuracy` saves running them again.

    `reopen` holds a picklable function per model that opens it in a fresh process, to measure its memory.
    `before` counts as large as its files, and `after` as `after_bytes` or else as it would be saved.
    """
    sides = (StandIn(before, before), StandIn(before, after))
    feeds = next(samples.batches()).feeds
    calls = [side.calls(feeds) for side in sides]
    peaks: list[int | None] = [
        isolation.in_fresh_process(_peak_memory, opener, call[0], threads)
        for opener, call in zip(reopen, calls, strict=False)
    ] or [None, None]
    notes = [
        *samples.notes,
        *sides[1].notes,
        *(note for side in sides for note in side.clipping_notes(feeds)),
    ]
    runtimes: list[str] = []
    latencies: list[Latency] = []
    timed: list[Callable[[], object]] = []
    in_turn = are_large(before, after)

    def outputs(model: Model, side: StandIn, stored: list[Outputs]) -> Iterator[Outputs]:
        runner = model.runner(RunOptions(threads, keeps_state=True))
        runtimes.append(runner.runtime)
        run_once = functools.partial(_run_all, runner, stored)
        if in_turn:
            latencies.extend(latency.measure([run_once], seconds / 2, min_rounds=5))
        else:
            timed.append(run_once)
        if _has_state(model):
            del runner, run_once  # two copies of a large model may not fit
            runner = model.runner(RunOptions(threads))
        for batch in samples.batches() if accuracy is None or metric else ():
            yield without_padding(side.run(runner, batch.feeds), batch)

    streams = map(outputs, (before, after), sides, calls)
    total = -(-len(samples) // samples.batch_size)
    pairs: Iterable[tuple[Outputs, Outputs]] = (
        _aligned(*pair) for pair in progress.track(side_by_side(streams, in_turn), "Comparing", total)
    )
    score = None
    if metric or accuracy:
        pairs = list(pairs)
    if metric:
        score = metric_score(*(metric(side, samples.raw_labels) for side in zip(*pairs, strict=True)))
    accuracy = accuracy or compare_pairs(pairs, samples.labels, (batch.feeds for batch in samples.batches()))
    if in_turn:
        notes.append("The models are large, so they were loaded and timed one after the other.")
    else:
        latencies = latency.measure(timed, seconds)
    if [x.shape[:1] for x in calls[0][0].values()] != [x.shape[:1] for x in calls[1][0].values()]:
        notes.append(
            f"The batch sizes differ; the second model is timed over {len(calls[1])} run(s) of its own."
        )

    sizes = (bytes_on_disk(before), after_bytes or after.stored_bytes())
    first, second = map(model_figures, (before, after), sizes, calls, runtimes, peaks, latencies)
    return Comparison(
        before=first,
        after=second,
        size_ratio=second.file_bytes / first.file_bytes,
        speedup=latency.speedup(*latencies),
        cpu=host.cpu_name(),
        threads=threads,
        samples=len(samples),
        synthetic=samples.synthetic,
        accuracy=accuracy,
        metric=score,
        notes=tuple(notes),
    )


def bytes_on_disk(model: Model) -> int:
    return sum(file.stat().st_size for file in model.files)


def are_large(before: Model, after: Model) -> bool:
    return bytes_on_disk(before) + bytes_on_disk(after) > LARGE_BYTES


def side_by_side(streams: Iterable[Iterator[Outputs]], in_turn: bool) -> Iterator[tuple[Outputs, Outputs]]:
    """Pairs of batches. `in_turn`, the first stream goes to disk and frees its runner for the second."""
    first, second = streams
    if not in_turn:
        yield from zip(first, second, strict=True)
        return
    with tempfile.TemporaryFile() as spool:
        for outputs in first:
            pickle.dump(outputs, spool, pickle.HIGHEST_PROTOCOL)
        spool.seek(0)
        for outputs in second:
            yield pickle.load(spool), outputs


def _has_state(model: Model) -> bool:
    view = model.view()
    return any(t.is_state for t in view.tensors.values()) or any(n.kind is Kind.STATEFUL for n in view.nodes)


def _aligned(reference: Outputs, candidate: Outputs) -> tuple[Outputs, Outputs]:
    shared = {name: values for name, values in reference.items() if name in candidate}
    return shared, {name: rearranged(candidate[name], values.shape) for name, values in shared.items()}


def _run_all(runner: Runner, calls: list[Outputs]) -> None:
    for feeds in calls:
        runner.run(feeds)


def _peak_memory(reopen: Callable[[], Model], feeds: Feeds, threads: int) -> int:
    # Runtimes settle on their buffers in the second run.
    _run_all(reopen().runner(RunOptions(threads, keeps_state=True)), [dict(feeds)] * 2)
    return host.peak_resident_bytes()


def model_figures(
    model: Model,
    file_bytes: int,
    calls: list[Outputs],
    runtime: str,
    process_peak: int | None,
    timing: Latency,
) -> ModelFigures:
    memory = activation_memory(model.view({name: values.shape for name, values in calls[0].items()}))
    return ModelFigures(
        path=model.path,
        format=model.format,
        runtime=runtime,
        file_bytes=file_bytes,
        activation_peak_bytes=memory.peak_bytes,
        arena_bytes=memory.arena_bytes,
        memory_unknown_reason=memory.unknown_reason if memory.peak_bytes is None else None,
        process_peak_bytes=process_peak,
        latency=timing,
    )
