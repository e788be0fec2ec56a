"""Lets one model stand in for another whose ports differ in name, order, layout, type or batch size."""

import math
import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from slim.errors import InputError
from slim.graph import Array, Feeds, Model, Port, Runner
from slim.samples.ports import describe
from slim.verifier.outputs import Outputs, real_outputs, real_values, stored_feeds

Dims = Sequence[int | str | None]
_MUCH_CLIPPING = 0.05


def plain_name(name: str) -> str:
    """A name without what converters add to it."""
    return re.sub(r"^serving_default_|:0$", "", name)


def pair_ports(first: Sequence[Port], second: Sequence[Port]) -> dict[str, Port]:
    """By name of a port in `first`, its counterpart. Surer signs come first; ties go by order."""

    def same_name(a: Port, b: Port) -> bool:
        return plain_name(a.name) == plain_name(b.name)

    def same_form(a: Port, b: Port) -> bool:
        return _is_real(a) == _is_real(b) and _may_fit(a.dims, b.dims)

    signs: tuple[Callable[[Port, Port], bool], ...] = (
        lambda a, b: a.name == b.name and same_form(a, b),
        lambda a, b: same_name(a, b) and same_form(a, b),
        lambda a, b: same_form(a, b) and a.dims is not None and a.dims[1:] == (b.dims or ())[1:],
        same_form,
        same_name,
        lambda a, b: len(first) == len(second),
    )
    pairs: dict[str, Port] = {}
    free = {port.name: port for port in second}
    for sign in signs:
        for port in first:
            if port.name not in pairs and (other := next((b for b in free.values() if sign(port, b)), None)):
                pairs[port.name] = free.pop(other.name)
    return pairs


def rearranged(values: Array, dims: Dims | None) -> Array:
    """`values` with channels moved or unit axes changed to fit `dims`; as they are if nothing fits."""
    if dims is None or _fits(values.shape, dims):
        return values
    if values.ndim > 2:
        for moved in (np.moveaxis(values, 1, -1), np.moveaxis(values, -1, 1)):
            if _fits(moved.shape, dims):
                return np.ascontiguousarray(moved)
    shape = [dim if isinstance(dim, int) else 1 for dim in dims]
    is_same = [size for size in shape if size != 1] == [size for size in values.shape if size != 1]
    return values.reshape(shape) if is_same else values


def _fits(shape: Dims, dims: Dims) -> bool:
    sizes = zip(shape, dims, strict=False)
    return len(shape) == len(dims) and all(a == b or not (type(a) is type(b) is int) for a, b in sizes)


def _may_fit(first: Dims | None, second: Dims | None) -> bool:
    if first is None or second is None or _fits(first[1:], second[1:]):
        return True
    sizes = [sorted(dim for dim in dims[1:] if isinstance(dim, int) and dim != 1) for dims in (first, second)]
    return sizes[0] == sizes[1]


def _is_real(port: Port) -> bool:
    return "float" in port.dtype or port.quantization is not None


class StandIn:
    """`model`, taking the feeds of `original` and giving real-valued outputs under the original's names."""

    def __init__(self, original: Model, model: Model) -> None:
        self._model, self._sources = model, {port.name: port for port in original.inputs}
        self._inputs = pair_ports(*([p for p in m.inputs if p.default is None] for m in (original, model)))
        self._inputs |= {p.name: p for p in model.inputs if p.default is not None and p.name in self._sources}
        self.outputs = pair_ports(original.outputs, model.outputs)
        fed = {port.name for port in self._inputs.values()}
        for port in model.inputs:
            if port.name not in fed and port.default is None:
                raise InputError(
                    f"{model.path} needs the input {describe(port)}, which {original.path} lacks; "
                    "compare models with the same inputs"
                )
        if not self.outputs:
            raise InputError(
                f"{original.path} and {model.path} have no output in common; pick the same one with --output"
            )
        pairs = [*self._inputs.items(), *self.outputs.items()]
        renamed = [f"{name!r} with {p.name!r}" for name, p in pairs if plain_name(name) != plain_name(p.name)]
        alone = [port.name for port in original.outputs if port.name not in self.outputs]
        self.notes = [f"Paired by shape and order: {', '.join(renamed)}."] if renamed else []
        self.notes += [
            f"{model.path.name} has no output like {name!r}, so it is not compared." for name in alone
        ]

    def calls(self, feeds: Feeds) -> list[Outputs]:
        """The stored feeds of the runs that cover `feeds`: several if the model's fixed batch is smaller."""
        ports, fitted = {name: port for name, port in self._inputs.items() if name in feeds}, {}
        for name, port in ports.items():
            source, values = self._sources[name], feeds[name]
            if source.quantization != port.quantization and _is_real(port):
                values = real_values(values, source.quantization)
            is_batched = port.dims and values.ndim == len(port.dims)
            dims = (None, *port.dims[1:]) if is_batched and port.dims else port.dims
            fitted[port.name] = rearranged(values, dims)
            if dims is not None and not _fits(fitted[port.name].shape, dims):
                raise InputError(
                    f"{self._model.path} takes {describe(port)}, which samples of shape {list(values.shape)} "
                    "do not fit; compare models with the same inputs, or set free sizes with --shape"
                )
        rows, size = self._batches(feeds)
        if rows == size:
            return [stored_feeds(self._model.inputs, fitted)]
        picks = np.minimum(np.arange(math.ceil(rows / size) * size), rows - 1).reshape(-1, size)
        parts = (
            {name: x[pick] if x.shape[:1] == (rows,) else x for name, x in fitted.items()} for pick in picks
        )
        return [stored_feeds(self._model.inputs, part) for part in parts]

    def clipping_notes(self, feeds: Feeds) -> Iterator[str]:
        """Real values beyond an integer input's range, such as unscaled pixels, are lost without a sign."""
        for name, port in self._inputs.items():
            is_real = name in feeds and feeds[name].dtype.kind == "f"
            if is_real and "int" in port.dtype and port.quantization and len(port.quantization.scales) == 1:
                limits = np.iinfo(port.dtype)
                low, high = real_values(np.array([limits.min, limits.max]), port.quantization)
                step = port.quantization.scales[0]
                share = np.mean((feeds[name] < low - step) | (feeds[name] > high + step))
                if share > _MUCH_CLIPPING:
                    yield (
                        f"{share:.0%} of the first sample lies outside {low:.3g} to {high:.3g}, the range of "
                        f"{port.name!r} in {self._model.path.name}; check the data's scale."
                    )

    def run(self, runner: Runner, feeds: Feeds) -> Outputs:
        rows, size = self._batches(feeds)
        parts = [real_outputs(self._model, runner.run(call)) for call in self.calls(feeds)]
        outputs = {name: parts[0][port.name] for name, port in self.outputs.items()}
        for name, port in self.outputs.items():
            if rows != size and outputs[name].shape[:1] == (size,):
                outputs[name] = np.concatenate([part[port.name] for part in parts])[:rows]
        return outputs

    def _batches(self, feeds: Feeds) -> tuple[int, int]:
        """The rows in `feeds`, and how many the model takes at once."""
        for name, port in self._inputs.items():
            if name in feeds and port.dims and feeds[name].ndim == len(port.dims) > 1:
                rows = len(feeds[name])
                return rows, port.dims[0] if isinstance(port.dims[0], int) else rows
        return 1, 1
