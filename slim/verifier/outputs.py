"""Running samples through a model in real values, whatever types its ports store."""

from collections.abc import Iterator, Sequence

import numpy as np

from slim.graph import Array, Feeds, Model, Port, Quantization, Runner
from slim.samples.records import Batch, Samples

Outputs = dict[str, Array]


def run_samples(model: Model, runner: Runner, samples: Samples) -> Iterator[Outputs]:
    """Real-valued outputs by port name, batch by batch."""
    for batch in samples.batches():
        results = runner.run(stored_feeds(model.inputs, batch.feeds))
        yield without_padding(real_outputs(model, results), batch)


def real_outputs(model: Model, results: Feeds) -> Outputs:
    return {port.name: real_values(results[port.name], port.quantization) for port in model.outputs}


def without_padding(outputs: Outputs, batch: Batch) -> Outputs:
    rows = (batch.count + batch.padding,)
    return {name: x[: batch.count] if x.shape[:1] == rows else x for name, x in outputs.items()}


def stored_feeds(ports: Sequence[Port], feeds: Feeds) -> Outputs:
    """Feeds in the ports' own types. Those that have it already are taken as stored values."""
    return {port.name: _stored(feeds[port.name], port) for port in ports if port.name in feeds}


def real_values(stored: Array, quantization: Quantization | None) -> Array:
    stored = np.asarray(stored)
    if quantization is None or stored.dtype.kind not in "iu":
        return stored
    scales, zero_points = _grid(quantization, stored.ndim)
    return np.asarray((stored.astype(np.float32) - zero_points) * scales)


def _stored(values: Array, port: Port) -> Array:
    if values.dtype.name == port.dtype or port.dtype not in np.sctypeDict or values.dtype.kind in "OSU":
        return values
    if port.quantization is not None and np.dtype(port.dtype).kind in "iu":
        scales, zero_points = _grid(port.quantization, values.ndim)
        limits = np.iinfo(port.dtype)
        values = np.clip(np.rint(values / scales) + zero_points, limits.min, limits.max)
    return np.asarray(values, port.dtype)


def _grid(quantization: Quantization, rank: int) -> tuple[Array, Array]:
    shape = [1] * rank
    if quantization.axis is not None and len(quantization.scales) > 1:
        shape[quantization.axis] = -1
    scales, zero_points = quantization.scales, quantization.zero_points
    return np.array(scales, np.float32).reshape(shape), np.array(zero_points, np.float32).reshape(shape)
