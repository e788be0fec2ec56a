"""Measures one model in one setting, and several models running at once."""

import functools
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from slim.errors import NativeError, SlimError
from slim.graph import Edits, Feeds, Model, RunOptions, View
from slim.graph.trace import Trace, Tracer
from slim.verifier import host, latency
from slim.verifier.attribution import LayerTime, OpTime, layer_times, op_times
from slim.verifier.latency import Latency
from slim.verifier.outputs import Outputs, real_outputs

StartTracer: TypeAlias = Callable[[Model, View, RunOptions, Feeds], Tracer]

_BLOCKS = 4
_TRACED_RUNS = 12  # per block at most
_TRACED_NODES = 10_000  # per block at most, since a profiler's records are slow to read
_CALL_SECONDS = 0.02
_GOOD_ENOUGH = 1.1


@dataclass(frozen=True)
class Breakdown:
    layers: tuple[LayerTime, ...]
    ops: tuple[OpTime, ...]
    total_ms: float
    call_ms: float | None
    """What a run costs besides its layers, timed on the same model without any. None if that cannot run."""
    coverage: float
    """Layers and call over the median of runs without a profiler. Nothing is scaled to bring it to 1."""
    cpu_fallbacks: tuple[str, ...]
    """Layers that a provider other than the CPU's left to the CPU."""
    copy_ms: float | None
    """Between host and device: inputs, outputs, and around the fallbacks. None on the CPU."""
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Measurement:
    provider: str
    threads: int
    runtime: str
    load_ms: float
    first_run_ms: float
    latency: Latency
    process_peak_bytes: int
    """Resident memory of a fresh process, Python and the runtime included."""
    model_peak_bytes: int
    """The part of it that came with loading and running the model."""
    cpu_share: float
    """Processor time over wall time while it was timed. Under 1 on the CPU, other programs got in its way."""
    breakdown: Breakdown | None
    no_breakdown_reason: str | None
    sqnr_db: float | None = None
    """Of its outputs against those of the CPU, for another provider."""


@dataclass(frozen=True)
class Crowded:
    path: Path
    provider: str
    instances: int
    latency: Latency
    runs_per_second: float
    """Of all its instances together."""
    slowdown: float
    """Its median over that of one instance that has the machine to itself."""


def measure_setting(
    reopen: Callable[[], Model], feeds: Feeds, options: RunOptions, seconds: float, start: StartTracer | None
) -> tuple[Measurement, Outputs]:
    """For a fresh process, in which the runtime is imported but has not loaded a model."""
    idle_bytes, began = host.peak_resident_bytes(), time.perf_counter()
    model = reopen()
    runner = model.runner(options)
    loaded = time.perf_counter()
    results = runner.run(feeds)
    first_run = time.perf_counter() - loaded

    clocks = np.zeros(2)

    def timed() -> Latency:
        started = (time.process_time(), time.perf_counter())
        block = latency.measure([lambda: runner.run(feeds)], seconds / _BLOCKS, min_rounds=2)[0]
        clocks[:] += np.subtract((time.process_time(), time.perf_counter()), started)
        return block

    blocks = [timed()]
    peak_bytes = host.peak_resident_bytes()
    view = model.view({name: values.shape for name, values in feeds.items()})
    breakdown = reason = None
    try:
        tracer = start(model, view, options, feeds) if start else None
    except NativeError as error:
        tracer, reason = None, str(error)
    traced_runs = max(2, min(_TRACED_RUNS, blocks[0].runs, _TRACED_NODES // max(len(view.nodes), 1)))
    # Plain and profiled runs take turns, so that a change in the machine's speed reaches both.
    for _ in range(_BLOCKS - 1):
        if tracer:
            for _ in range(traced_runs):
                tracer.run()
        blocks.append(timed())
    timing = latency.summarize([run for block in blocks for run in block.runs_ms])
    if tracer:
        trace = tracer.finish()
        call_ms = trace.port_copy_ms or _call_ms(model, view, options, feeds, results)
        breakdown = _breakdown(trace, view, call_ms, timing)
    measurement = Measurement(
        provider=options.provider or "cpu",
        threads=options.threads,
        runtime=runner.runtime,
        load_ms=(loaded - began) * 1000,
        first_run_ms=first_run * 1000,
        latency=timing,
        process_peak_bytes=peak_bytes,
        model_peak_bytes=peak_bytes - idle_bytes,
        cpu_share=float(clocks[0] / clocks[1]),
        breakdown=breakdown,
        no_breakdown_reason=reason,
    )
    return measurement, real_outputs(model, results)


def _call_ms(model: Model, view: View, options: RunOptions, feeds: Feeds, results: Feeds) -> float | None:
    """Times the model with its nodes removed: it takes the same inputs and hands back stored outputs."""
    stored = {port.tensor: results[port.name] for port in model.outputs if port.tensor in view.producers}
    try:
        runner = model.edited(Edits(frozenset(n.name for n in view.graph.nodes), constants=stored)).runner(
            options
        )
        return latency.measure([lambda: runner.run(feeds)], _CALL_SECONDS)[0].median_ms
    except SlimError:
        return None


def _breakdown(trace: Trace, view: View, call_ms: float | None, timing: Latency) -> Breakdown:
    layers = layer_times(trace, view)
    total_ms = sum(layer.ms for layer in layers)
    fallbacks, copy_ms = [], None
    if trace.port_copy_ms is not None:
        fallbacks = [layer.name for layer in layers if layer.provider == "cpu" and not layer.is_copy]
        copy_ms = trace.port_copy_ms + sum(layer.ms for layer in layers if layer.is_copy)
    coverage = (total_ms + (call_ms or 0)) / timing.median_ms
    return Breakdown(
        layers, op_times(layers), total_ms, call_ms, coverage, tuple(fallbacks), copy_ms, trace.notes
    )


def recommend(measurements: Sequence[Measurement]) -> Measurement:
    """The fewest threads, and the CPU before a device, that come within 10% of the best median."""
    best = min(measurement.latency.median_ms for measurement in measurements)
    good = [m for m in measurements if m.latency.median_ms <= best * _GOOD_ENOUGH]
    return min(good, key=lambda m: (m.threads, m.provider != "cpu", m.latency.median_ms))


def measure_together(
    jobs: Sequence[tuple[Model, Feeds]], options: RunOptions, instances: int, seconds: float
) -> list[Crowded]:
    """Each instance is a session of its own on a thread of its own; runtimes release the GIL as they run."""
    workers = [(model.runner(options), feeds) for model, feeds in jobs for _ in range(instances)]
    alone = [
        latency.measure([functools.partial(runner.run, feeds)], seconds / 2)[0]
        for runner, feeds in workers[::instances]
    ]
    counts, failed = [0] * len(workers), threading.Event()
    ready = threading.Barrier(len(workers))

    def work(at: int) -> list[float]:
        runner, feeds = workers[at]
        ready.wait()
        times, deadline = [], time.perf_counter() + seconds
        try:
            # The quick ones keep the slow ones company until each has run a few times.
            while not failed.is_set() and (min(counts) < 3 or time.perf_counter() < deadline):
                start = time.perf_counter()
                runner.run(feeds)
                times.append((time.perf_counter() - start) * 1000)
                counts[at] += 1
        except BaseException:
            failed.set()
            raise
        return times

    for runner, feeds in workers:
        runner.run(feeds)
    began = time.perf_counter()
    with ThreadPoolExecutor(len(workers)) as pool:
        times = list(pool.map(work, range(len(workers))))
    elapsed = time.perf_counter() - began
    crowded = []
    for at, (model, _) in enumerate(jobs):
        timing = latency.summarize(
            [run for runs in times[at * instances : (at + 1) * instances] for run in runs]
        )
        slowdown = timing.median_ms / alone[at].median_ms
        crowded.append(
            Crowded(model.path, options.provider or "cpu", instances, timing, timing.runs / elapsed, slowdown)
        )
    return crowded
