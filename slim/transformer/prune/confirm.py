"""Runs a model and its pruned form side by side, to see that the outputs are unchanged."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from slim.errors import SlimError
from slim.graph import Feeds, Model, Port, Runner, RunOptions
from slim.samples.records import Samples
from slim.verifier.accuracy import Accuracy, compare
from slim.verifier.outputs import Outputs, real_outputs, stored_feeds

# Folding changes the order of float32 roundings, which leaves 100 dB or more.
MIN_SQNR_DB = 80.0
_MIN_HALF_SQNR_DB = 50.0
_CHANNEL_ALLOWANCE_DB = 30.0


@dataclass(frozen=True)
class Confirmation:
    signature: str | None
    runtime: str
    samples: int
    synthetic: bool
    second_shapes: dict[str, tuple[int, ...]] | None
    """The input shapes of one more run; None if no size is free, or the original takes no other."""
    accuracy: Accuracy
    failure: str | None


class UnverifiableError(SlimError):
    """The original model gives nothing to compare with."""


def confirm(original: Model, pruned: Model, samples: Samples) -> Confirmation:
    """Only one model is loaded at a time."""
    feeds = [batch.feeds for batch in samples.batches()]
    try:
        runner = original.runner(RunOptions())
        expected = [_run(original, runner, fed) for fed in feeds]
    except SlimError as error:
        raise UnverifiableError(str(error)) from error
    second_shapes = None
    for fed in _enlarged(original.inputs, feeds[0]):
        try:
            expected.append(_run(original, runner, fed))
        except SlimError:
            continue  # A model may declare a size free that its own ops fix.
        feeds.append(fed)
        second_shapes = {name: values.shape for name, values in fed.items()}
        break
    runtime = runner.runtime
    del runner

    floor = _floor_db(original)
    try:
        accuracy = _compare_with(expected, pruned, feeds)
        failure = next(_failures(accuracy, floor), None)
    except SlimError as error:
        accuracy, failure = Accuracy(()), f"the pruned model does not run ({error})"
    if failure and (own := next(_failures(_compare_with(expected, original, feeds), floor), None)):
        raise UnverifiableError(f"the original does not repeat its own results: {own}")
    signature = original.signatures[0] if original.signatures else None
    return Confirmation(signature, runtime, len(samples), samples.synthetic, second_shapes, accuracy, failure)


def _run(model: Model, runner: Runner, feeds: Feeds) -> Outputs:
    return real_outputs(model, runner.run(stored_feeds(model.inputs, feeds)))


def _compare_with(expected: list[Outputs], model: Model, feeds: list[Feeds]) -> Accuracy:
    runner = model.runner(RunOptions())
    return compare(expected, (_run(model, runner, fed) for fed in feeds))


def _enlarged(ports: Sequence[Port], feeds: Feeds) -> Iterator[Feeds]:
    """The feeds with every free size doubled; failing that, only the lengths, or only the batch of 1.

    Doubling keeps valid values valid, and keeps sizes equal to, or multiples or sums of, each other.
    """
    free = [
        (port.name, axis)
        for port in ports
        if port.name in feeds and len(port.dims or ()) == feeds[port.name].ndim
        for axis, dim in enumerate(port.dims or ())
        if not isinstance(dim, int)
    ]
    batches = tuple((name, axis) for name, axis in free if feeds[name].shape[axis] == 1)
    lengths = tuple(place for place in free if place not in batches)
    for places in filter(None, dict.fromkeys([tuple(free), lengths, batches])):
        larger = dict(feeds)
        for name, axis in places:
            larger[name] = np.concatenate([larger[name], np.flip(larger[name])], axis)
        yield larger


def _floor_db(model: Model) -> float:
    """Runtimes compute runs of 16-bit nodes in float32, so removing one moves where they round."""
    view = model.symbolic_view()
    halves = [tensor.name for tensor in view.tensors.values() if tensor.dtype in ("float16", "bfloat16")]
    return _MIN_HALF_SQNR_DB if any(name in view.producers for name in halves) else MIN_SQNR_DB


def _failures(accuracy: Accuracy, floor: float) -> Iterator[str]:
    yield from accuracy.problems
    for output in accuracy.outputs:
        is_close = output.sqnr_db >= floor and output.worst_channel_sqnr_db >= floor - _CHANNEL_ALLOWANCE_DB
        if output.max_error and (output.is_discrete or not is_close):
            yield f"output {output.name!r} changes by up to {output.max_error:.3g}"
