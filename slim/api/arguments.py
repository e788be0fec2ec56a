"""The keyword arguments that all verbs share."""

import operator
import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypedDict

from slim.errors import InputError
from slim.graph import Selection

PathLike: TypeAlias = str | os.PathLike[str]


class SelectionArguments(TypedDict, total=False):
    inputs: Sequence[str]
    outputs: Sequence[str]
    signature: str | None
    shapes: Mapping[str, Sequence[int]]
    dims: Mapping[str, int]


def selection_from(arguments: SelectionArguments) -> Selection:
    unknown = sorted(set(arguments) - set(SelectionArguments.__annotations__))
    if unknown:
        raise TypeError(f"unexpected keyword argument {unknown[0]!r}")
    dims = arguments.get("dims") or {}
    return Selection(
        inputs=_names(arguments.get("inputs")),
        outputs=_names(arguments.get("outputs")),
        signature=arguments.get("signature"),
        shapes={name: _sizes(name, shape) for name, shape in (arguments.get("shapes") or {}).items()},
        dims={name: _sizes(name, [size])[0] for name, size in dims.items()},
    )


def _names(names: Sequence[str] | None) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names or ())


def _sizes(name: str, sizes: Sequence[int]) -> tuple[int, ...]:
    try:
        return tuple(map(operator.index, sizes))
    except TypeError:
        raise InputError(f"cannot size {name!r} by {sizes!r}; give whole numbers") from None
