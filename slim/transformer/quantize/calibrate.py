"""One pass over the calibration samples, keeping only statistics of a fixed size."""

import math
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import threadpoolctl

from slim.analyzer.cost import node_macs
from slim.graph import Array, Kind, Model, RunOptions, View
from slim.numerics.channels import ChannelRecorder, Channels
from slim.numerics.moments import MomentRecorder, Moments
from slim.samples.records import Batch, Samples
from slim.system import progress
from slim.system.threads import one_ahead
from slim.transformer.quantize.weights import Weight
from slim.verifier import host
from slim.verifier.outputs import stored_feeds

_BLOCK_SIZES = (768, 512, 256, 128, 64, 32)
_LEAST_MOMENT_BYTES = 128 << 20
_ROWS_PER_INPUT = 6
_ROWS = (1024, 6144)
_DEPTHWISE_ROWS = 384
_MACS_PER_THREAD = 400_000_000
_MOST_THREADS = 8
_ROUGH_STRIDE = 16
_ROUGH_START = 32
_SMALL = 4096


@dataclass(frozen=True)
class Calibration:
    channels: Mapping[str, Channels]
    """By tensor."""
    moments: Mapping[str, Moments]
    """By weight: of the rows that it multiplies."""


NOT_CALIBRATED = Calibration({}, {})


@dataclass(frozen=True)
class _RowSampler:
    weight: Weight
    recorder: MomentRecorder
    rows: int
    stride: int
    """Take this many rows from every so-manieth batch."""


def calibrate(
    model: Model,
    view: View,
    weights: Collection[Weight],
    axes: Mapping[str, int | None],
    samples: Samples,
    roughly: Collection[str] = (),
) -> Calibration:
    """Statistics of the tensors in `axes` (name to channel axis), and of the weights' inputs.

    The extremes of those in `roughly` are of no interest, so a share of the samples will do.
    """
    softmax_inputs = {node.inputs[0] for node in view.graph.nodes if node.kind is Kind.SOFTMAX}
    recorders = {
        name: ChannelRecorder(axis, name in softmax_inputs, name in view.graph.inputs)
        for name, axis in axes.items()
    }
    samplers, sampler_of = _row_samplers(view, weights, len(samples))
    ports = {port.tensor: port.name for port in (*view.inputs, *view.outputs)}
    wanted = [*recorders, *(sampler.weight.layer.input for sampler in samplers if sampler.weight.layer)]
    taps = tuple(name for name in dict.fromkeys(wanted) if name not in ports)
    rng = np.random.default_rng(0)
    batches = _tapped(model, view, taps, samples)
    for index, (count, values) in enumerate(progress.track(batches, "Calibrating", len(samples))):
        for name, recorder in recorders.items():
            x = values[ports.get(name, name)]
            if (
                name not in roughly
                or index % _ROUGH_STRIDE == 0
                or (index < _ROUGH_START and x.size < _SMALL)
            ):
                recorder.add(x)
        for sampler in samplers:
            layer = sampler.weight.layer
            if layer is not None and index % sampler.stride == 0:
                x = values[ports.get(layer.input, layer.input)]
                sampler.recorder.add(layer.unfold(x, sampler.weight.shape, sampler.rows * count, rng))
        values.clear()
    channels = {name: found for name, recorder in recorders.items() if (found := recorder.finish())}
    finished = [sampler.recorder.finish() for sampler in samplers]
    moments = {name: moment for name, at in sampler_of.items() if (moment := finished[at])}
    return Calibration(channels, moments)


def _tapped(
    model: Model, view: View, taps: tuple[str, ...], samples: Samples
) -> Iterator[tuple[int, dict[str, Array]]]:
    """Each batch's number of samples, and its tensors."""
    macs = sum(node_macs(node, view) or 0 for node in view.graph.nodes)
    # One core is left for the statistics.
    threads = max(min(macs // _MACS_PER_THREAD, host.cpu_count() - 1, _MOST_THREADS), 1)
    # A streaming model's variables have to fill up for its tensors to show their ranges.
    streams = any(tensor.dtype == "resource" for tensor in view.tensors.values())
    runner = model.runner(RunOptions(threads=threads, taps=taps, keeps_state=streams))

    def run(batch: Batch) -> tuple[int, dict[str, Array]]:
        results = runner.run(stored_feeds(model.inputs, batch.feeds))
        return batch.count, batch.feeds | results

    # The statistics use the cores that the runtime leaves, so more threads would only wait for each other.
    with threadpoolctl.threadpool_limits(max(host.cpu_count() // 2, 1), "blas"):
        yield from one_ahead(run, samples.batches())


def _row_samplers(
    view: View, weights: Collection[Weight], sample_count: int
) -> tuple[list[_RowSampler], dict[str, int]]:
    """The samplers, and each weight's index among them. Layers that unfold one input alike share one."""
    distinct: dict[object, list[Weight]] = {}
    for weight in weights:
        layer = weight.layer
        if layer is not None and weight.node is not None and not view.is_constant(layer.input):
            geometry = (layer.kernel(weight.shape), layer.strides, layer.dilations, layer.pads, layer.groups)
            distinct.setdefault((layer.input, layer.channel_axis, geometry), []).append(weight)
    block_size = _block_size([users[0] for users in distinct.values()], sum(w.bytes for w in weights))
    samplers = [_row_sampler(users[0], view, block_size, sample_count) for users in distinct.values()]
    return samplers, {weight.name: at for at, users in enumerate(distinct.values()) for weight in users}


def _block_size(weights: list[Weight], model_bytes: int) -> int:
    """The largest block of the covariance for which all layers' moments fit in a fraction of the model."""
    widths = [(w.layer.groups, w.layer.fan_in(w.shape)) for w in weights if w.layer]
    budget = max(_LEAST_MOMENT_BYTES, model_bytes // 16)
    for size in _BLOCK_SIZES:
        if sum(4 * groups * width * min(width, size) for groups, width in widths) <= budget:
            break
    return size


def _row_sampler(weight: Weight, view: View, block_size: int, sample_count: int) -> _RowSampler:
    assert weight.layer is not None and weight.node is not None
    layer = weight.layer
    fan_in = layer.fan_in(weight.shape)
    is_depthwise = layer.groups > 1 and fan_in == weight.taps
    rows = (
        _DEPTHWISE_ROWS if is_depthwise else int(np.clip(_ROWS_PER_INPUT * min(fan_in, block_size), *_ROWS))
    )
    positions = (view.tensors[weight.node.outputs[0]].size or 1) * fan_in / weight.size
    # Unfolding has a fixed cost, so where each sample offers plenty of rows, fewer samples are visited.
    stride = int(np.clip(positions * sample_count / rows / 4, 1, max(sample_count // 24, 1)))
    # Few rows cannot tell how distant inputs vary together, so a large block would only take memory.
    block_size = int(np.clip(2 * positions * sample_count, min(block_size, 128), block_size))
    return _RowSampler(
        weight, MomentRecorder(fan_in, block_size), math.ceil(rows * stride / sample_count), stride
    )
