"""Data that Python code hands over: arrays, dicts of them, or iterables of either."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from slim.errors import InputError, first_line
from slim.graph import Array, Port
from slim.graph.limits import MAX_YIELDED_ITEMS
from slim.samples.names import required_ports
from slim.samples.records import Part
from slim.samples.stored import set_aside
from slim.system.isolation import scratch_folder


def parts_in_memory(origin: str, source: Any, ports: Sequence[Port]) -> list[Part]:
    if isinstance(source, Mapping) or hasattr(source, "__array__"):
        return [_part(origin, source, ports)]
    if not isinstance(source, Iterable):
        raise InputError(
            f"{origin} gave a {type(source).__name__}; give arrays, a dict of them, or yield samples"
        )
    if isinstance(source, tuple) and len(source) - len(required_ports(ports)) in (0, 1):
        return [_part(origin, source, ports)]
    parts = (_part(f"{origin}, item {at}", item, ports) for at, item in enumerate(capped(origin, source)))
    if isinstance(source, Sequence):
        return list(parts)
    # What a generator yields may be too much to keep, or one buffer that it fills again and again.
    spool = scratch_folder() / "samples"
    return [Part(p.origin, {name: set_aside(a[...], spool) for name, a in p.arrays.items()}) for p in parts]


def capped(origin: str, items: Iterable[Any]) -> Iterator[Any]:
    for count, item in enumerate(items):
        if count == MAX_YIELDED_ITEMS:
            raise InputError(
                f"{origin} yields more than {count:,} items; make it stop, after a few hundred say"
            )
        yield item


def _part(origin: str, item: Any, ports: Sequence[Port]) -> Part:
    """A list or tuple of arrays is the inputs in the model's order, and then perhaps the labels."""
    if isinstance(item, list | tuple) and item and not np.isscalar(item[0]) and not isinstance(item[0], list):
        inputs = ports if len(item) >= len(ports) else required_ports(ports)
        if isinstance(item[0], Mapping):
            item = {**item[0], **dict(zip(["labels"], item[1:], strict=False))}
        else:
            item = dict(zip([*(port.name for port in inputs), "labels"], item, strict=False))
    named = item if isinstance(item, Mapping) else {"data": item}
    return Part(origin, {str(name): _array(origin, value) for name, value in named.items()})


def _array(origin: str, value: Any) -> Array:
    if isinstance(value, bytes):
        return np.array(value, object)  # numpy's own byte strings lose zeros at the end
    try:
        return np.asarray(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(
            f"{origin} is not an array ({first_line(error)}); give samples that differ in shape one by one"
        ) from error
