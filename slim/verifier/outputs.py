"""Running samples through a model in real values, whatever types its ports store."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from slim.graph import Array, Feeds, Model, Port, Quantization, Runner

if TYPE_CHECKING:
    from slim.samples.records import Samples

Outputs = dict[str, Array]


def run_samples(model: Model, runner: Runner, samples: "Samples") -> Iterator[Outputs]:
    """Real-valued outputs by port name, batch by batch."""
    for batch in samples.batches():
        yield run_batch(model, runner, batch.feeds, batch.count)


def run_batch(model: Model, runner: Runner, feeds: Feeds, count: int) -> Outputs:
    """The real-valued outputs of the first `count` rows; the others only fill a fixed batch."""
    results = runner.run(stored_feeds(model.inputs, feeds))
    rows = next((len(values) for values in feeds.values() if values.ndim), count)
    outputs = {port.name: real_values(results[port.name], port.quantization) for port in model.outputs}
    return {
        name: values[:count] if values.shape[:1] == (rows,) else values for name, values in outputs.items()
    }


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
