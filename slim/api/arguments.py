"""The keyword arguments that all verbs share."""

import os
from collections.abc import Mapping, Sequence
from typing import TypeAlias, TypedDict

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
    return Selection(
        inputs=tuple(arguments.get("inputs", ())),
        outputs=tuple(arguments.get("outputs", ())),
        signature=arguments.get("signature"),
        shapes={name: tuple(shape) for name, shape in arguments.get("shapes", {}).items()},
        dims=dict(arguments.get("dims", {})),
    )
