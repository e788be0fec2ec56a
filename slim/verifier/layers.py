"""Where two models drift apart, from the inner tensors that both compute."""

import collections
import math
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from slim.graph import Array, Kind, Model, RunOptions, Tensor, View
from slim.graph.names import short_name
from slim.samples.records import Samples
from slim.system import progress
from slim.verifier.accuracy import LIMIT_DB, MASKED, decibels
from slim.verifier.channels import by_channel, channel_products
from slim.verifier.comparison import are_large, side_by_side
from slim.verifier.outputs import Outputs, real_values
from slim.verifier.pairing import StandIn, pair_ports, plain_name, rearranged

MAX_SAMPLES = 16
_FIT_VALUES = 8  # per channel, below which a fitted factor would explain plain noise
_RESCALED_DB = 6.0
_MILDLY_RESCALED_DB = 1.0
_MAGNIFIED_DB = 12.0  # a steeper fall is the node's own doing
# TensorFlow 1 keeps branches and loops in the main graph, and refuses to fetch what lies inside them.
# A branch is Switch to Merge; a loop is Enter, Merge, Switch, Exit.
_NESTING = {"Switch": 1, "RefSwitch": 1, "Merge": -1, "Enter": 2, "RefEnter": 2, "Exit": -2}


@dataclass(frozen=True, slots=True)
class Divergence:
    tensor: str
    node: str
    op: str
    sqnr_db: float
    input_sqnr_db: float
    """The worst of the nearest compared tensors before it."""
    added_noise: float
    """The rise of noise energy, as a share of signal energy, from there to this tensor, or to where
    nodes without weights have magnified it most. 0 for such a node."""
    rescaled: bool
    """The second model holds it with other channel scales and undoes them later, so they are left out."""


def rank_layers(
    before: Model, after: Model, samples: Samples, output_sqnr_db: float
) -> tuple[Divergence, ...]:
    """The tensors that both models have, those that add the most noise first."""
    samples = samples.take(range(0, len(samples), math.ceil(len(samples) / MAX_SAMPLES)))
    sides = (StandIn(before, before), StandIn(before, after))
    feeds = next(samples.batches()).feeds
    first, second = (
        model.view({name: values.shape for name, values in side.calls(feeds)[0].items()})
        for model, side in zip((before, after), sides, strict=True)
    )
    twins = _twins(first, second)

    def tapped(model: Model, side: StandIn, tensors: dict[str, Tensor]) -> Iterator[Outputs]:
        runner = model.runner(RunOptions(taps=tuple(dict.fromkeys(t.name for t in tensors.values()))))
        for batch in samples.batches():
            results = runner.run(side.calls(batch.feeds)[0])
            yield {name: real_values(results[t.name], t.quantization) for name, t in tensors.items()}

    main = _activations(first)
    own = {name: main[_as_read(name, first, main)] for name in twins}
    pairs = side_by_side(map(tapped, (before, after), sides, (own, twins)), are_large(before, after))
    sums = {name: _Sums() for name in twins}
    for reference, candidate in progress.track(pairs, "Comparing layers", len(samples)):
        for name, values in reference.items():
            sums[name].add(values, rearranged(candidate[name], values.shape))
    unpacked = {name for node in second.nodes if node.kind is Kind.DEQUANTIZE for name in node.outputs}
    rounded = {name for name, twin in twins.items() if twin.quantization or twin.name in unpacked}
    return _ranked(first, sums, rounded, output_sqnr_db)


def _twins(first: View, second: View) -> dict[str, Tensor]:
    """By tensor of the first model, the second's that means the same."""
    ours, theirs = _activations(first), _activations(second)
    by_name = {plain_name(name): name for name in reversed(theirs)} | {name: name for name in theirs}
    named = {
        name: by_name.get(name) or by_name.get(short_name(name)) or by_name.get(plain_name(name))
        for name in ours
    }
    twins = {name: other for name, other in named.items() if other}
    # A layer's input is the same tensor however a converter has renamed and fused what leads up to it.
    their_layers = _layer_inputs(second)
    for key, name in _layer_inputs(first).items():
        if name not in twins and key in their_layers:
            twins[name] = their_layers[key]
    ports = pair_ports(first.outputs, second.outputs)
    twins |= {port.tensor: ports[port.name].tensor for port in first.outputs if port.name in ports}
    shared = {name: other for name, other in twins.items() if name in ours and other in theirs}
    return {name: second.tensors[_as_read(other, second, theirs)] for name, other in shared.items()}


def _as_read(tensor: str, view: View, main: Container[str]) -> str:
    """What later layers see of a tensor: a quantizing node after it may also stand for its ReLU."""
    readers = view.readers(tensor)
    if len(readers) == 1 and readers[0].kind is Kind.QUANTIZE:
        for node in view.readers(readers[0].outputs[0]):
            if node.kind is Kind.DEQUANTIZE and node.outputs[0] in main:
                return node.outputs[0]
    return tensor


def _activations(view: View) -> dict[str, Tensor]:
    """The real-valued tensors of the main graph that depend on the inputs' values and always exist."""
    varying = set(view.graph.inputs)
    found: dict[str, Tensor] = {}
    depths: dict[str, int] = {}
    for node in view.graph.nodes:
        depth = max((depths.get(name, 0) for name in node.reads), default=0) + _NESTING.get(node.op, 0)
        depths |= dict.fromkeys(node.outputs, depth)
        if node.kind is not Kind.SHAPE and varying.intersection(node.reads):
            varying.update(node.outputs)
            kept = () if depth else node.outputs[: None if node.kind is Kind.SLICE else 1]
            tensors = (view.tensors[name] for name in kept if name)
            found |= {t.name: t for t in tensors if t.is_float or t.quantization is not None}
    return found


def _layer_inputs(view: View) -> dict[tuple[int | None, int | None, int], str]:
    """By (weight size, input size, how many such layers came before)."""
    seen: collections.Counter[tuple[int | None, int | None]] = collections.Counter()
    inputs = {}
    for layer in (node.layer for node in view.graph.nodes if node.layer):
        sizes = (view.tensors[layer.weight].size, view.tensors[layer.input].size)
        if None not in sizes:
            inputs[(*sizes, seen[sizes])] = layer.input
            seen[sizes] += 1
    return inputs


class _Sums:
    """Signal, noise and their product per channel, along axis 1 and along the last axis."""

    def __init__(self) -> None:
        self._signal = self._noise = 0.0
        self._by_channel: dict[tuple[int, int], Array] = {}
        self.count = 0

    def add(self, reference: Array, candidate: Array) -> None:
        if reference.shape != candidate.shape or not reference.size:
            return
        reference, candidate = (
            np.atleast_2d(x.astype(np.float32, copy=False)) for x in (reference, candidate)
        )
        if not (compared := np.abs(reference) < MASKED).all():
            reference, candidate = np.where(compared, reference, 0), np.where(compared, candidate, 0)
        with np.errstate(invalid="ignore", over="ignore"):
            error = candidate - reference
        for axis in {1, reference.ndim - 1}:
            r, e = by_channel(reference, axis), by_channel(error, axis)
            sums = np.array([channel_products(*pair) for pair in ((r, r), (e, e), (r, e))])
            key = (axis, reference.shape[axis])
            self._by_channel[key] = self._by_channel.get(key, 0) + sums
        self._signal += sums[0].sum()
        self._noise += sums[1].sum()
        self.count += reference.size

    def sqnr_db(self) -> float:
        return decibels(self._signal, self._noise)

    def fitted_sqnr_db(self) -> float:
        """With each channel of the candidate multiplied by the factor that suits it best."""
        best = self.sqnr_db()
        for (_, channels), (signal, noise, product) in self._by_channel.items():
            if self.count >= _FIT_VALUES * channels and np.isfinite(noise).all():
                energy = signal + 2 * product + noise
                left = np.divide(signal * noise - product**2, energy, out=signal.copy(), where=energy > 0)
                best = max(best, decibels(signal.sum(), np.maximum(left, 0).sum()))
        return best


class _Inherited(NamedTuple):
    """What a tensor has from the nearest compared tensor before it."""

    sqnr_db: float = LIMIT_DB
    cause: str | None = None
    has_passed_layer: bool = False


def _ranked(
    view: View, sums: dict[str, _Sums], rounded: Container[str], output_sqnr_db: float
) -> tuple[Divergence, ...]:
    """A ReLU or a softmax can magnify noise several times over, which is held against where it arose."""
    levels = {name: (each.sqnr_db(), each.fitted_sqnr_db()) for name, each in sums.items() if each.count}
    # A scale that is really wrong shows in the outputs too. Once one is clearly undone, milder ones count.
    gains = {name: min(fitted, output_sqnr_db) - plain for name, (plain, fitted) in levels.items()}
    least_gain = _MILDLY_RESCALED_DB if max(gains.values(), default=0) > _RESCALED_DB else _RESCALED_DB
    reached: dict[str, _Inherited] = {}
    found: dict[str, Divergence] = {}
    for node in view.graph.nodes:
        read = [reached[name] for name in node.reads if name in reached and node.kind is not Kind.SHAPE]
        incoming, cause, _ = min(read, key=lambda source: source.sqnr_db, default=_Inherited())
        has_layer = node.layer is not None or any(source.has_passed_layer for source in read)
        for name in node.outputs:
            reached[name] = _Inherited(incoming, cause, has_layer)
            if name not in levels:
                continue
            rescaled = gains[name] > least_gain
            plain, fitted = levels[name]
            sqnr = fitted if rescaled else plain
            found[name] = Divergence(name, node.name, node.op, sqnr, incoming, 0.0, rescaled)
            is_rounded = name in rounded and node.kind is not Kind.SOFTMAX
            is_cause = has_layer or is_rounded or incoming - sqnr > _MAGNIFIED_DB
            blamed = found[name if is_cause or cause is None else cause]
            added = 10 ** (-sqnr / 10) - 10 ** (-blamed.input_sqnr_db / 10)
            found[blamed.tensor] = replace(blamed, added_noise=max(blamed.added_noise, added))
            reached[name] = _Inherited(sqnr, blamed.tensor)
    return tuple(sorted(found.values(), key=lambda divergence: -divergence.added_noise))
