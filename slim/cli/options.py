"""Options that several commands share. Each group reaches a command as one parameter."""

import functools
import re
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeAlias

import click

from slim.api.arguments import SelectionArguments
from slim.cli.printing import Printer
from slim.errors import InputError
from slim.report.render import SUFFIXES
from slim.samples.preprocessing import PRESETS, Preprocessing
from slim.samples.user_code import file_of

Decorator: TypeAlias = Callable[[Callable[..., Any]], Callable[..., Any]]

PATH = click.Path(path_type=Path, readable=False)
"""Not checked here: the verbs' own messages say more."""


class Parsed(click.ParamType):
    """An option's value as read by a function that raises ValueError or InputError."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except (ValueError, InputError) as error:
            self.fail(str(error), param, ctx)


def examples(*commands: str) -> str:
    """A command's epilog."""
    return "\b\nExamples:\n" + "\n".join(f"  {command}" for command in commands)


def _group(parameter: str, build: Callable[..., object], **options: Callable[[str], Decorator]) -> Decorator:
    """Adds the options to a command, which gets `build(**their values)` as `parameter`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def grouped(**values: Any) -> Any:
            members = {name: values.pop(f"{parameter}_{name}") for name in options}
            return command(**values, **{parameter: build(**members)})

        for name, option in reversed(options.items()):
            option(f"{parameter}_{name}")(grouped)
        return grouped

    return decorate


def _option(flag: str, help: str, **settings: Any) -> Callable[[str], Decorator]:
    return functools.partial(click.option, flag, help=help, **settings)


def _shape(text: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = re.sub(r"[,xX×\[\]()]", " ", sizes).split()  # noqa: RUF001
    if not name or not all(part.isdecimal() for part in parts):
        raise ValueError(f"{text!r} is not an input's name and its sizes, such as input=1,3,224,224")
    return name.strip(), tuple(map(int, parts))


def _dim(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.strip().isdecimal():
        raise ValueError(f"{text!r} is not a dimension's name and its size, such as seq=128")
    return name.strip(), int(size)


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(float(part) for part in re.sub(r"[,\[\]()]", " ", text).split())


def _selection(shapes: Any, dims: Any, **ends: Any) -> SelectionArguments:
    given = {"shapes": dict(shapes), "dims": dict(dims), **ends}
    return {name: value for name, value in given.items() if value}  # type: ignore[return-value]


def _preprocessing(**values: Any) -> Preprocessing | None:
    given = {field.name: values[field.name] for field in fields(Preprocessing)}
    given = {name: value for name, value in given.items() if value not in (None, (), False)}
    return Preprocessing(**given) if given else None


def _printer(json: bool, reports: tuple[Path, ...]) -> Printer:
    """Every other path on the command line is something that a report must not replace."""
    values = click.get_current_context().params
    given = [
        item
        for name, value in values.items()
        if name != "printer_reports"
        for item in (value if isinstance(value, tuple) else (value,))
    ]
    printer = Printer(json, reports)
    printer.protect(file_of(item) for item in given if isinstance(item, str | Path))
    return printer


selection = _group(
    "selection",
    _selection,
    shapes=_option(
        "--shape", "An input's sizes: input=1,3,224,224.", type=Parsed("NAME=SIZES", _shape), multiple=True
    ),
    dims=_option("--dim", "A free dimension's size: seq=128.", type=Parsed("NAME=N", _dim), multiple=True),
    inputs=_option("--input", "Start the model at this tensor.", metavar="NAME", multiple=True),
    outputs=_option("--output", "End the model at this tensor.", metavar="NAME", multiple=True),
    signature=_option("--signature", "The entry point of a model that has several.", metavar="NAME"),
)
"""Passes `selection: SelectionArguments`, holding only what the user gave."""

data = click.option(
    "--data",
    metavar="DATA",
    help="Samples: .npz, .npy, .csv, .tsv, .txt, .wav, a folder of these or of images, or file.py:function.",
)

preprocessing = _group(
    "preprocessing",
    _preprocessing,
    preset=_option("--preset", "How pixels become the model's input.", type=click.Choice(list(PRESETS))),
    mean=_option(
        "--mean", "Subtracted from pixels: 0.485,0.456,0.406 or 127.5.", type=Parsed("R,G,B", _numbers)
    ),
    std=_option("--std", "Divides pixels, in the units of --mean.", type=Parsed("R,G,B", _numbers)),
    bgr=_option("--bgr", "The model takes blue first.", is_flag=True),
    crop=_option("--crop", "Keep this part of an image's centre, such as 0.875.", type=float, metavar="PART"),
    tokenizer=_option("--tokenizer", "A tokenizer.json, or its folder, for text.", type=PATH),
    columns=_option("--column", "A table's column to feed (default: all).", metavar="NAME", multiple=True),
    label_column=_option("--label-column", "A table's column of labels (default: label).", metavar="NAME"),
    label_offset=_option("--label-offset", "Added to every label.", type=int, metavar="N"),
)
"""Passes `preprocessing: Preprocessing | None`."""

printer = _group(
    "printer",
    _printer,
    json=_option("--json", "Print one JSON document and nothing else.", is_flag=True),
    reports=_option(
        "--report",
        f"Also write FILE, by suffix: {', '.join(SUFFIXES)}.",
        type=PATH,
        metavar="FILE",
        multiple=True,
    ),
)
"""Passes `printer: Printer`."""
