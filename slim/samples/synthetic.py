"""Seeded random samples that are valid for a model, for checks that have no data to go on."""

import io
import re
import wave
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from slim.errors import InputError
from slim.graph import Array, Kind, Model, Node, Port, Selection, View
from slim.graph.tensor import BITS
from slim.samples.ports import (
    SAMPLE_RATE_NAME,
    batch_axis,
    describe,
    implied_value,
    is_required,
    numpy_type,
    sized,
)
from slim.samples.records import Samples

Draw: TypeAlias = Callable[[np.random.Generator, tuple[int, ...]], Array]
Readers: TypeAlias = list[tuple[Node, str]]

IMAGE_SIDE = 224
SEQUENCE_LENGTH = 32
SAMPLE_RATE = 16_000
AUDIO_FRAME = 512
_AUDIO_NAME = re.compile(r"audio|wav|speech|pcm|input_values", re.IGNORECASE)
# Inputs that steer a model, which random values would derail.
_VALUES_BY_NAME = {
    r"mask|keep_prob": 1,
    r"train|dropout|segment|token_type": 0,
    SAMPLE_RATE_NAME.pattern: SAMPLE_RATE,
    r"(^|_)(len|length|size)s?$": SEQUENCE_LENGTH,
}
_KEEPS_AXES = {
    *(Kind.ADD, Kind.SUB, Kind.MUL, Kind.DIV, Kind.BATCH_NORM, Kind.CLAMP, Kind.ELEMENTWISE),
    *(Kind.IDENTITY, Kind.CAST, Kind.QUANTIZE, Kind.DEQUANTIZE, Kind.PAD, Kind.SHAPE),
}
_NEEDS_POSITIVE = {"log", "sqrt", "rsqrt", "pow"}


def synthetic_samples(model: Model, count: int, selection: Selection = Selection()) -> Samples:  # noqa: B008
    """Each sample is a whole feed, so a fixed batch holds different values in every row."""
    view, ports = model.view(), sized(model.inputs, selection)
    required = [port for port in ports if is_required(port)] or [p for p in ports if p.default is None]
    recipes = {}
    for port in required:
        if port.dtype != "string" and port.dtype not in BITS:
            raise InputError(
                f"{model.path}: cannot make values for {describe(port)}; pick another end with --input"
            )
        readers = _first_readers(view, port.tensor)
        recipes[port] = (_shape(port, readers, view), _draw(port, readers, view))

    def read(index: int) -> dict[str, Array]:
        rng = np.random.default_rng(index)
        feeds = {port.name: draw(rng, shape) for port, (shape, draw) in recipes.items()}
        left_out = [port for port in ports if port.name not in feeds and port.default is None]
        return feeds | {port.name: implied_value(port, feeds) for port in left_out}

    return Samples("synthetic samples", read, range(count), synthetic=True)


def _first_readers(view: View, tensor: str) -> Readers:
    """The nodes that see the input's values up to the first layers, each with the tensor it reads."""
    found, pending, seen = [], [tensor], {tensor}
    for name in pending:
        for node in view.readers(name):
            found.append((node, name))
            if not (node.layer or node.kind is Kind.SHAPE or _is_lookup(node, name)):
                pending += [output for output in node.outputs if output not in seen]
                seen.update(node.outputs)
    return found


def _is_lookup(node: Node, tensor: str) -> bool:
    return node.kind is Kind.GATHER and node.inputs[0] != tensor


def _shape(port: Port, readers: Readers, view: View) -> tuple[int, ...]:
    dims = _with_channels(port, readers, view)
    is_image = len(dims) == 4 or (len(dims) == 3 and dims[-1] == 3)
    free, batch = SEQUENCE_LENGTH, batch_axis(port)
    if is_image:
        free = IMAGE_SIDE
        batch = -1 if len(dims) == 3 and dims[0] == dims[1] else batch
    elif len(dims) == 3 and isinstance(dims[0], int) and dims[0] > 1:
        batch = 1  # a recurrent state: [layers, batch, width]
    elif any(SAMPLE_RATE_NAME.search(other.name) for other in view.inputs):
        free = AUDIO_FRAME
    elif _AUDIO_NAME.search(port.name) and len(dims) < 3:
        free, batch = SAMPLE_RATE, len(dims) - 2
    return tuple(dim if isinstance(dim, int) else 1 if at == batch else free for at, dim in enumerate(dims))


def _with_channels(port: Port, readers: Readers, view: View) -> list[int | str | None]:
    """The declared sizes, with the rank and the channels that the first layer's weight implies."""
    dims = list(port.dims or ())
    node = next((node for node, _ in readers if node.kind not in _KEEPS_AXES), None)
    if port.dims is None and (port.dtype == "string" or _named_value(port) is not None):
        return dims
    if node and (layer := node.layer) and (weight := view.tensors[layer.weight].shape):
        dims = dims or [None] * (len(layer.kernel(weight)) + 2)
        channels = dict(zip(layer.layout, weight, strict=False)).get("I", 1)
        if channels and len(dims) > 1 and not isinstance(dims[layer.channel_axis], int):
            dims[layer.channel_axis] = channels * layer.groups
    elif port.dims is None and any(node.layer for node, _ in readers):
        raise InputError(f"the input {port.name!r} has no declared shape; give --shape {port.name}=1,...")
    return dims


def _named_value(port: Port) -> int | None:
    return next((value for name, value in _VALUES_BY_NAME.items() if re.search(name, port.name, re.I)), None)


def _draw(port: Port, readers: Readers, view: View) -> Draw:
    dtype, ops = numpy_type(port), {node.op.lower() for node, _ in readers}
    if port.dtype == "string":
        text = _wav if "decodewav" in ops else _words
        return lambda rng, shape: np.full(shape, np.array(text(rng), object))
    is_setting = dtype.kind in "biu" or len(port.dims or ()) < 2 or "mask" in port.name.lower()
    if is_setting and (value := _named_value(port)) is not None:
        return lambda _, shape: np.full(shape, value).astype(dtype)
    if port.quantization is not None:
        scale, zero = port.quantization.scales[0], port.quantization.zero_points[0]
        low, high = (scale * (bound - zero) for bound in (np.iinfo(dtype).min, np.iinfo(dtype).max))
        return lambda rng, shape: np.asarray(rng.uniform(low, high, shape), np.float32)
    tables = [_table_rows(node, view) for node, name in readers if _is_lookup(node, name)]
    rows = min((size for size in tables if size), default=None)
    if dtype.kind in "biu":
        is_signal = dtype.kind != "b" and dtype.itemsize <= 2 and rows is None
        first, last = (np.iinfo(dtype).min, np.iinfo(dtype).max) if is_signal else (0, (rows or 2) - 1)
        return lambda rng, shape: np.asarray(rng.integers(first, last, shape, endpoint=True)).astype(dtype)
    if ops & _NEEDS_POSITIVE or port.dims == () or rows:
        return lambda rng, shape: np.asarray(rng.uniform(0.1, 0.9, shape)).astype(dtype)
    return lambda rng, shape: np.asarray(rng.standard_normal(shape, np.float32)).astype(dtype, copy=False)


def _table_rows(node: Node, view: View) -> int | None:
    shape = view.tensors[node.inputs[0]].shape
    axis = node.axes[0] if node.axes else 0
    return shape[axis] if shape and axis < len(shape) else None


def _wav(rng: np.random.Generator) -> bytes:
    content = io.BytesIO()
    with wave.open(content, "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
        file.writeframes(rng.normal(0, 2000, SAMPLE_RATE).astype(np.int16).tobytes())
    return content.getvalue()


def _words(rng: np.random.Generator) -> str:
    return " ".join(rng.choice(["the", "a", "good", "bad", "film", "was", "not", "very"], 8))
