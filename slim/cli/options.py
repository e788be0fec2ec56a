"""Options that several commands share, as annotations for their parameters."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, TypeAlias, TypeVar

from typer import BadParameter, Context, Option

from slim.api.arguments import SelectionArguments
from slim.cli import printing
from slim.cli.groups import Group
from slim.errors import InputError
from slim.report.render import SUFFIXES
from slim.samples import preprocessing
from slim.samples.user_code import file_of

Value = TypeVar("Value")


def parser(parse: Callable[[str], Value]) -> Callable[[str], Value]:
    """For `Option(parser=...)`: makes a parsing function's complaint name the option."""

    def parsed(text: str) -> Value:
        try:
            return parse(text)
        except (InputError, ValueError) as error:
            raise BadParameter(str(error)) from error

    return parsed


def _named_sizes(option: str, text: str, example: str) -> tuple[str, tuple[int, ...]]:
    name, _, sizes = text.rpartition("=")
    parts = re.sub(r"[,xX\N{MULTIPLICATION SIGN}\[\]()]", " ", sizes).split()
    if not name or not all(part.isdecimal() for part in parts) or (option == "--dim" and len(parts) != 1):
        raise InputError(f"cannot read {option} {text!r}; write it like {option} {example}")
    return name.strip(), tuple(map(int, parts))


def _numbers(option: str, text: str | None) -> tuple[float, ...]:
    try:
        return tuple(float(part) for part in re.sub(r"[,\[\]()]", " ", text or "").split())
    except ValueError:
        raise InputError(f"cannot read {option} {text!r}; write it like {option} 0.5,0.5,0.5") from None


def _option(flag: str, metavar: str | None, help: str) -> Any:
    return Option(flag, metavar=metavar, help=help, show_default=False)


_Texts: TypeAlias = list[str] | None


def _selection(
    shapes: Annotated[
        _Texts, _option("--shape", "NAME=SIZES", "An input's sizes: input=1,3,224,224.")
    ] = None,
    dims: Annotated[_Texts, _option("--dim", "NAME=N", "A free dimension's size: seq=128.")] = None,
    inputs: Annotated[_Texts, _option("--input", "NAME", "Start the model at this tensor.")] = None,
    outputs: Annotated[_Texts, _option("--output", "NAME", "End the model at this tensor.")] = None,
    signature: Annotated[
        str | None, _option("--signature", "NAME", "The entry point, if there are several.")
    ] = None,
) -> dict[str, object]:
    sizes = dict(_named_sizes("--dim", text, "seq=128") for text in dims or ())
    given = {
        "shapes": dict(_named_sizes("--shape", text, "input=1,3,224,224") for text in shapes or ()),
        "dims": {name: size for name, (size,) in sizes.items()},
        "inputs": inputs,
        "outputs": outputs,
        "signature": signature,
    }
    return {name: value for name, value in given.items() if value}


def _preprocessing(
    preset: Annotated[
        str | None, _option("--preset", "NAME", f"How pixels are scaled: {', '.join(preprocessing.PRESETS)}.")
    ] = None,
    mean: Annotated[
        str | None, _option("--mean", "R,G,B", "Subtracted from pixels: 0.485,0.456,0.406 or 127.5.")
    ] = None,
    std: Annotated[str | None, _option("--std", "R,G,B", "Divides pixels, in the units of --mean.")] = None,
    bgr: Annotated[bool, _option("--bgr", None, "The model takes blue first.")] = False,
    crop: Annotated[
        float | None, _option("--crop", "PART", "Keep this part of an image's centre: 0.875.")
    ] = None,
    tokenizer: Annotated[
        Path | None, _option("--tokenizer", "PATH", "A tokenizer.json, or its folder.")
    ] = None,
    columns: Annotated[_Texts, _option("--column", "NAME", "A table's column to feed. Default: all.")] = None,
    label_column: Annotated[
        str | None, _option("--label-column", "NAME", "A table's column of labels.")
    ] = None,
    label_offset: Annotated[int, _option("--label-offset", "N", "Added to every label.")] = 0,
) -> preprocessing.Preprocessing | None:
    given = preprocessing.Preprocessing(
        preset=preset,
        mean=_numbers("--mean", mean),
        std=_numbers("--std", std),
        bgr=bgr,
        crop=crop,
        tokenizer=tokenizer,
        columns=tuple(columns or ()),
        label_column=label_column,
        label_offset=label_offset,
    )
    return None if given == preprocessing.Preprocessing() else given


def _printer(
    context: Context,
    json: Annotated[bool, _option("--json", None, "Print one JSON document and nothing else.")] = False,
    reports: Annotated[
        list[Path] | None,
        _option("--report", "FILE", f"Also write FILE, by its suffix: {', '.join(SUFFIXES)}."),
    ] = None,
) -> printing.Printer:
    """Whatever else on the command line names a file, a report must not replace."""
    others = [value for name, value in context.params.items() if not name.endswith("_reports")]
    items = [item for value in others for item in (value if isinstance(value, list | tuple) else [value])]
    printer = printing.Printer(json, tuple(reports or ()))
    printer.protect(file_of(item) for item in items if isinstance(item, str | Path))
    for name, value in context.params.items():
        if value and name in ("data", "eval_data"):
            printer.protect_tables(Path(value))
    return printer


Data: TypeAlias = Annotated[
    str | None,
    _option(
        "--data",
        "DATA",
        "Samples: .npz, .npy, .csv, .tsv, .txt, .wav, a folder of these or of images, or file.py:function.",
    ),
]
Selection: TypeAlias = Annotated[SelectionArguments, Group(_selection)]
"""Holds only what the user gave."""
Preprocessing: TypeAlias = Annotated[preprocessing.Preprocessing | None, Group(_preprocessing)]
Printer: TypeAlias = Annotated[printing.Printer, Group(_printer)]
