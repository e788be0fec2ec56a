"""From declared input dimensions and the user's --shape and --dim to sizes, for every format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from slim.errors import InputError
from slim.graph.model import Selection
from slim.graph.tensor import Port, Shape


@dataclass(frozen=True)
class Binding:
    shapes: dict[str, Shape | None]
    """By port name."""
    notes: tuple[str, ...]
    unbound_dims: tuple[str, ...]


def bind(
    ports: Sequence[Port], selection: Selection, shapes: Mapping[str, Sequence[int]] | None = None
) -> Binding:
    """Sizes for every input. A free first axis is taken as 1; other free axes stay unknown."""
    given = {name: tuple(shape) for name, shape in {**selection.shapes, **(shapes or {})}.items()}
    _refuse_unknown("--shape", "input", given, [port.name for port in ports])
    names = [dim for port in ports for dim in port.dims or () if isinstance(dim, str)]
    _refuse_unknown("--dim", "free dimension", selection.dims, names)

    named = dict(selection.dims)
    for port in ports:
        if port.name in given and port.dims is not None:
            named |= _match(port, port.dims, given[port.name])
    batches = [port.dims[0] for port in ports if port.dims and port.name not in given]
    assumed = [dim for dim in batches if not isinstance(dim, int) and dim not in named]
    named |= {dim: 1 for dim in assumed if dim is not None}

    bound: dict[str, Shape | None] = {}
    unbound = []
    for port in ports:
        if port.name in given:
            bound[port.name] = given[port.name]
        elif port.dims is None:
            bound[port.name] = None if port.default is None else port.default.shape
            unbound += [f"--shape {port.name}=..."] * (port.default is None)
        else:
            dims = [1 if axis == 0 and dim is None else dim for axis, dim in enumerate(port.dims)]
            bound[port.name] = tuple(named.get(dim) if isinstance(dim, str) else dim for dim in dims)
            unbound += [f"--dim {dim}=N" for dim in dims if isinstance(dim, str) and dim not in named]
            if None in dims:
                sizes = ",".join(str(dim) if isinstance(dim, int) else "N" for dim in dims)
                unbound.append(f"--shape {port.name}={sizes}")
    notes = ("The free batch size is taken as 1.",) if assumed else ()
    return Binding(bound, notes, tuple(dict.fromkeys(unbound)))


def _match(port: Port, dims: tuple[int | str | None, ...], shape: tuple[int, ...]) -> dict[str, int]:
    """The sizes that a shape gives to the port's named dimensions."""
    pairs = list(zip(dims, shape, strict=False))
    if len(dims) != len(shape) or any(isinstance(dim, int) and dim != size for dim, size in pairs):
        declared = ",".join("?" if dim is None else str(dim) for dim in dims)
        raise InputError(
            f"input {port.name!r} is declared as [{declared}], which {list(shape)} does not fit; "
            "change only its free dimensions"
        )
    return {dim: size for dim, size in pairs if isinstance(dim, str)}


def _refuse_unknown(option: str, what: str, given: Mapping[str, object], known: list[str]) -> None:
    for name in given:
        if name not in known:
            choices = ", ".join(dict.fromkeys(known)) or "none"
            raise InputError(f"{option}: the model has no {what} {name!r}; it has: {choices}")
