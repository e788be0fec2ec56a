"""Checks on the saved file, which the trials only knew in memory."""

import itertools
from collections.abc import Iterator

from slim.graph import Model, RunOptions
from slim.samples.records import Samples
from slim.samples.synthetic import synthetic_samples
from slim.transformer.quantize.guard import Guard, judge
from slim.transformer.quantize.trials import Bench, Trial
from slim.verifier.accuracy import compare, compare_pairs
from slim.verifier.outputs import Outputs, run_samples

_SAME_DB = 60.0
_SYNTHETIC_SAMPLES = 4
_MICRO_BATCHES = 4
_ROUNDING_DB = 3.0


def file_failures(written: Model, trial: Trial, samples: Samples) -> Iterator[str]:
    first = samples.take(range(min(samples.batch_size, len(samples))))
    accuracy = compare([next(iter(trial.outputs))], _outputs(written, first))
    if accuracy.problems or accuracy.sqnr_db < _SAME_DB:
        yield "the saved file gives other outputs than the model that was verified"


def signature_failures(original: Model, written: Model) -> Iterator[str]:
    """The user's data belong to the selected signature, so the others run on synthetic samples."""
    for name in written.signatures[1:]:
        before, after = original.with_signature(name), written.with_signature(name)
        samples = synthetic_samples(before, _SYNTHETIC_SAMPLES)
        verdict = judge(Guard(), _outputs(before, samples), _outputs(after, samples), samples)
        yield from (f"in signature {name!r}, {failure}" for failure in verdict.failures)


def micro_failures(written: Model, trial: Trial, bench: Bench) -> Iterator[str]:
    """Micro is slow on a host, so all samples run only if the first few are worse there than in LiteRT."""
    few = bench.samples.take(range(min(_MICRO_BATCHES * bench.samples.batch_size, len(bench.samples))))
    found = _outputs(written, few, "micro")
    in_litert, in_micro = (
        compare_pairs(zip(bench.reference, each, strict=False))
        for each in (itertools.islice(trial.outputs, len(found)), found)
    )
    if (
        not in_micro.problems
        and in_micro.worst_channel_sqnr_db > in_litert.worst_channel_sqnr_db - _ROUNDING_DB
    ):
        return
    outputs = _outputs(written, bench.samples, "micro")
    verdict = judge(bench.guard, bench.reference, outputs, bench.samples)
    yield from (f"in TFLite Micro, {failure}" for failure in verdict.failures)


def _outputs(model: Model, samples: Samples, provider: str | None = None) -> list[Outputs]:
    return list(run_samples(model, model.runner(RunOptions(provider=provider)), samples))
