"""Verdicts on a model's outputs, against labels and against a reference model."""

import itertools
from collections.abc import Iterator

from slim.budget.config import Limits
from slim.budget.records import Verdict
from slim.graph import Model, RunOptions
from slim.samples.records import Samples
from slim.verifier.accuracy import Accuracy, compare
from slim.verifier.comparison import compare_models
from slim.verifier.guard import measured_drop, sqnr_failures
from slim.verifier.outputs import run_samples

_ROUNDING = 1e-9


def accuracy_verdicts(
    model: Model, reference: Model | None, samples: Samples, limits: Limits
) -> Iterator[Verdict]:
    """`samples` fit the reference, or the model if there is none."""
    accuracy = _accuracy(model, reference, samples, limits.threads)
    subject, problems = str(model.path), accuracy.problems

    def judge(key: str, holds: bool, value: float, allowed: float, text: str, *causes: str) -> Verdict:
        message = f"{text}, on {len(samples):,} samples"
        return Verdict(
            subject,
            key,
            "pass" if holds and not problems else "fail",
            message,
            value,
            allowed,
            causes=(*problems, *causes),
        )

    def unknown(key: str, reason: str) -> Verdict:
        return Verdict(subject, key, "unknown", f"unknown: {reason}", causes=problems)

    if (least := limits.min_accuracy) is not None:
        if accuracy.labelled is None:
            yield unknown("min_accuracy", f"{samples.origin} has no labels that fit an output")
        else:
            score = accuracy.labelled.after
            text = f"{score.value:.2f}% ({score.low:.1f} to {score.high:.1f}) against {least:g}%"
            hints = [
                "this is near chance, so the preprocessing is probably wrong"
            ] * accuracy.labelled.near_chance
            yield judge("min_accuracy", score.value >= least - _ROUNDING, score.value, least, text, *hints)
    if (most := limits.max_drop) is not None:
        if drop := measured_drop(accuracy):
            yield judge(
                "max_drop", drop[0] <= most + _ROUNDING, drop[0], most, f"{drop[1]} ({most:g} allowed)"
            )
        else:
            yield unknown(
                "max_drop", "no output is a classifier's or a language model's; limit min_sqnr instead"
            )
    if (floor := limits.min_sqnr) is not None:
        failures = list(sqnr_failures(accuracy.outputs, floor))
        yield judge(
            "min_sqnr",
            not failures,
            accuracy.sqnr_db,
            floor,
            f"{accuracy.sqnr_db:.1f} dB against {floor:g} dB",
            *failures,
        )


def _accuracy(model: Model, reference: Model | None, samples: Samples, threads: int) -> Accuracy:
    if reference is not None:
        return compare_models(reference, model, samples, threads=threads, seconds=0).accuracy
    outputs = run_samples(model, model.runner(RunOptions(threads)), samples)
    first, second = itertools.tee(outputs)
    return compare(first, second, samples.labels)
