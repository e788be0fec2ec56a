"""Lets several options reach a command as one parameter."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Group:
    """Marks `Annotated[Value, Group(build)]`: the options are `build`'s parameters, the value its result."""

    build: Callable[..., object]


def ungrouped(command: Callable[..., None]) -> Callable[..., None]:
    """The command with each group replaced by its options, which is the form that typer reads."""
    own, builders = [], {}
    for parameter in inspect.signature(command).parameters.values():
        marks = [
            mark for mark in getattr(parameter.annotation, "__metadata__", ()) if isinstance(mark, Group)
        ]
        if marks:
            builders[parameter.name] = marks[0].build
        else:
            own.append(parameter)
    members = {name: inspect.signature(build).parameters for name, build in builders.items()}

    @functools.wraps(command)
    def call(**values: Any) -> None:
        groups = {
            name: build(**{member: values.pop(f"{name}_{member}") for member in members[name]})
            for name, build in builders.items()
        }
        command(**values, **groups)

    flat = own + [
        member.replace(name=f"{name}_{member.name}") for name in members for member in members[name].values()
    ]
    call.__signature__ = inspect.Signature([p.replace(kind=p.KEYWORD_ONLY) for p in flat])  # type: ignore[attr-defined]
    call.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return call
