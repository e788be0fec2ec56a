"""Runs a model and its pruned form side by side, to see that the outputs are unchanged."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from slim.errors import InputError, SlimError
from slim.graph import Feeds, Kind, Model, Port, Runner, RunOptions, Selection
from slim.samples.records import Samples
from slim.samples.synthetic import synthetic_samples
from slim.verifier.accuracy import Accuracy, compare
from slim.verifier.outputs import Outputs, real_outputs, stored_feeds

# Folding changes the order of float32 roundings, which leaves 100 dB or more.
_MIN_SQNR_DB = 80.0
_MIN_HALF_SQNR_DB = 50.0
_CHANNEL_ALLOWANCE_DB = 30.0
_SYNTHETIC_SAMPLES = 2
_MAX_GUESSED_SIZE = 16
_MIXED_GUESSES = 32
_COMMON_SHAPES = ((), (1, 32), (1, 64, 64, 3), (1, 64, 64, 1), (1, 3, 64, 64))


@dataclass(frozen=True)
class Confirmation:
    signature: str | None
    runtime: str
    samples: int
    synthetic: bool
    second_shapes: dict[str, tuple[int, ...]] | None
    """The input shapes of one more run; None if no size is free, or the original takes no other."""
    empty_outputs: tuple[str, ...]
    """Outputs that held no values on any sample, as a detector's do on noise."""
    accuracy: Accuracy
    failure: str | None


class UnverifiableError(SlimError):
    """The original model gives nothing to compare with."""

    def __init__(self, cause: object, may_need_data: bool) -> None:
        super().__init__(str(cause))
        self.may_need_data = may_need_data


def confirm(original: Model, pruned: Model, data: Samples | None, selection: Selection) -> Confirmation:
    """Without `data`, on synthetic samples. Only one model is loaded at a time."""
    options, runner = _load(original)
    samples, feeds, expected = (
        _record(original, runner, data) if data else _record_synthetic(original, runner, selection)
    )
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

    def compared(model: Model) -> Accuracy:
        loaded = model.runner(options)
        return compare(expected, (_run(model, loaded, fed) for fed in feeds))

    floor = _floor_db(original)
    try:
        accuracy = compared(pruned)
        failure = next(_failures(accuracy, floor), None)
    except SlimError as error:
        accuracy, failure = Accuracy(()), f"the pruned model does not run ({error})"
    if failure and (own := next(_failures(compared(original), floor), None)):
        raise UnverifiableError(f"the original does not match a second run of itself: {own}", data is None)
    # Some runtimes seed a random op by its place in the graph, so that only the original repeats itself.
    stateful = next((node for node in original.symbolic_view().nodes if node.kind is Kind.STATEFUL), None)
    if failure and stateful:
        failure += f", perhaps because {stateful.op} {stateful.name!r} is random"
    return Confirmation(
        signature=original.signatures[0] if original.signatures else None,
        runtime=runtime,
        samples=len(samples),
        synthetic=samples.synthetic,
        second_shapes=second_shapes,
        empty_outputs=tuple(name for name in expected[0] if not any(run[name].size for run in expected)),
        accuracy=accuracy,
        failure=failure,
    )


@contextlib.contextmanager
def blaming_damage(model: Model, selection: Selection) -> Iterator[None]:
    """Goes around code that takes the graph to be valid. If that fails, the runtime says whether it is."""
    try:
        yield
    except (SlimError, OSError, MemoryError, ImportError):
        raise
    except Exception as error:
        try:
            _record_synthetic(model, _load(model)[1], selection)
        except UnverifiableError as cause:
            raise InputError(f"{model.path} seems to be damaged: {cause}") from error
        raise


def _load(model: Model) -> tuple[RunOptions, Runner]:
    try:
        return RunOptions(), model.runner(RunOptions())
    except SlimError as error:
        # TFLite Micro has ops and accepts files that LiteRT does not.
        with contextlib.suppress(SlimError):
            if model.format == "tflite":
                return RunOptions(provider="micro"), model.runner(RunOptions(provider="micro"))
        raise UnverifiableError(error, may_need_data=False) from error


def _sizes_to_try(model: Model, selection: Selection) -> Iterator[Selection]:
    """The usual sizes, and then guesses, because a model's ops may fix a size that it declares free."""
    yield selection
    ports = [port for port in model.inputs if port.default is None]
    free = [port for port in ports if port.dims and not all(isinstance(n, int) for n in port.dims)]
    rankless = [port.name for port in ports if port.dims is None]
    if selection.shapes or selection.dims:
        return
    for shape in _COMMON_SHAPES if rankless else ():
        yield replace(selection, shapes=dict.fromkeys(rankless, shape))
    # First one size for all inputs, and then one for each.
    guesses = [[size] * len(free) for size in range(2, _MAX_GUESSED_SIZE + 1)] if free else []
    if len(free) > 1:
        guesses += np.random.default_rng(0).integers(1, 7, (_MIXED_GUESSES, len(free))).tolist()
    for sizes in dict.fromkeys(map(tuple, guesses)):
        shapes = {
            port.name: tuple(n if isinstance(n, int) else size for n in port.dims or ())
            for port, size in zip(free, sizes, strict=True)
        }
        yield replace(selection, shapes=shapes)


def _record(model: Model, runner: Runner, samples: Samples) -> tuple[Samples, list[Feeds], list[Outputs]]:
    feeds: list[Feeds] = [batch.feeds for batch in samples.batches()]
    return samples, feeds, [_run(model, runner, fed) for fed in feeds]


def _record_synthetic(
    model: Model, runner: Runner, selection: Selection
) -> tuple[Samples, list[Feeds], list[Outputs]]:
    refusals = []
    for sizes in _sizes_to_try(model, selection):
        try:
            return _record(model, runner, synthetic_samples(model, _SYNTHETIC_SAMPLES, sizes))
        except SlimError as error:
            refusals.append(error)
    raise UnverifiableError(refusals[0], may_need_data=True)


def _run(model: Model, runner: Runner, feeds: Feeds) -> Outputs:
    return real_outputs(model, runner.run(stored_feeds(model.inputs, feeds)))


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
    return _MIN_HALF_SQNR_DB if any(name in view.producers for name in halves) else _MIN_SQNR_DB


def _failures(accuracy: Accuracy, floor: float) -> Iterator[str]:
    yield from accuracy.problems
    for output in accuracy.outputs:
        is_close = output.sqnr_db >= floor and output.worst_channel_sqnr_db >= floor - _CHANNEL_ALLOWANCE_DB
        if output.max_error and (output.is_discrete or not is_close):
            yield f"output {output.name!r} changes by up to {output.max_error:.3g}"
