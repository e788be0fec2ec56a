"""The part of `slim.check` that loads runtimes: latency, accuracy and kernel selections."""

import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from slim.analyzer.commands import slim_command
from slim.api.verify import open_like
from slim.budget.accuracy import accuracy_verdicts
from slim.budget.config import ConfiguredModel, Limits
from slim.budget.latency import latency_verdict
from slim.budget.records import Verdict
from slim.budget.static import TOTAL, kernel_verdict
from slim.errors import SlimError
from slim.formats.open import open_model
from slim.graph import RunOptions
from slim.samples.load import load_samples
from slim.samples.synthetic import synthetic_samples
from slim.system import isolation
from slim.verifier.outputs import stored_feeds


def model_verdicts(entry: ConfiguredModel) -> list[Verdict]:
    subject, limits = str(entry.path), entry.limits
    verdicts = []
    if limits.kernels is not None:
        verdicts += _guarded(subject, "kernels", lambda: _kernels(entry))
    if limits.needs_outputs:
        verdicts += _guarded(subject, "accuracy", lambda: _accuracy(entry))
    if limits.max_latency is not None:
        verdicts += _guarded(subject, "max_latency", lambda: _latency(subject, [entry], limits))
    return verdicts


def total_latency(entries: Sequence[ConfiguredModel], limits: Limits) -> list[Verdict]:
    """Of running each model once, in turn."""
    return _guarded(TOTAL, "max_latency", lambda: _latency(TOTAL, entries, limits))


def _guarded(subject: str, limit: str, work: Callable[[], Iterable[Verdict]]) -> list[Verdict]:
    """In a process of its own, so that one model's crash or bad data costs no other verdict."""
    try:
        return isolation.isolated(lambda: list(work()))
    except SlimError as error:
        return [Verdict(subject, limit, "error", str(error))]


def _kernels(entry: ConfiguredModel) -> Iterator[Verdict]:
    from slim.runtimes.coverage import missing_kernels

    assert entry.limits.kernels is not None
    missing = missing_kernels(open_model(entry.path, entry.selection), entry.limits.kernels)
    yield kernel_verdict(entry.path, entry.limits.kernels, missing)


def _accuracy(entry: ConfiguredModel) -> Iterator[Verdict]:
    limits, data = entry.limits, entry.eval_data or entry.data
    assert data is not None
    model = open_model(entry.path, entry.selection)
    reference = None if limits.reference is None else open_like(limits.reference, entry.selection)
    samples = load_samples(data, (reference or model).inputs, entry.preprocessing, entry.selection)
    return accuracy_verdicts(model, reference, samples, limits)


def _latency(subject: str, entries: Sequence[ConfiguredModel], limits: Limits) -> Iterator[Verdict]:
    calls, settings = [], []
    for entry in entries:
        model, data = open_model(entry.path, entry.selection), entry.eval_data or entry.data
        if data is None:
            if unbound := model.view().unbound_dims:
                reason = f"the time of {entry.path} depends on its input sizes; give {' '.join(unbound)}"
                yield Verdict(subject, "max_latency", "unknown", f"unknown: {reason}")
                return
            samples = synthetic_samples(model, 1, entry.selection)
        else:
            samples = load_samples(data, model.inputs, entry.preprocessing, entry.selection)
        runner = model.runner(RunOptions(limits.threads, keeps_state=True))
        calls.append(functools.partial(runner.run, stored_feeds(model.inputs, next(samples.batches()).feeds)))
        settings += [runner.runtime, *["synthetic input"] * samples.synthetic]
    setting = ", ".join([*dict.fromkeys(settings), f"{limits.threads} thread(s) of this machine"])
    verdict = latency_verdict(subject, lambda: [call() for call in calls], limits, setting)
    if verdict.status == "fail":
        commands = tuple(slim_command("profile", entry.path, entry.selection) for entry in entries)
        advice = tuple(f"To see which layers take the time, run: {command}" for command in commands)
        verdict = replace(verdict, advice=advice, commands=commands)
    yield verdict
