from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from slim.api.check import check
from slim.cli import options
from slim.errors import GuardError, InputError
from slim.report.views.check import document

EXAMPLES = (
    "slim check model.tflite --max-size 5MB --max-memory 256KiB",
    "slim check --init",
    "slim check --report budget.md --report budget.xml",
    "slim check --update-baseline",
)


def command(
    models: Annotated[
        list[Path] | None, Argument(metavar="MODEL...", help="Default: those in slim.toml.")
    ] = None,
    max_size: Annotated[
        str | None, Option(metavar="SIZE", help="Of the file with its side files: 5MB.")
    ] = None,
    max_memory: Annotated[
        str | None, Option(metavar="SIZE", help="Of the activation arena and state: 256KiB.")
    ] = None,
    config: Annotated[
        Path | None, Option(metavar="FILE", help="Use this instead of the nearest slim.toml.")
    ] = None,
    init: Annotated[
        bool, Option("--init", help="Write a slim.toml and a baseline for the models here.")
    ] = False,
    update_baseline: Annotated[
        bool, Option("--update-baseline", help="Measure growth from today's figures.")
    ] = False,
    *,
    selection: options.Selection,
    printer: options.Printer,
) -> None:
    """Fail when a model exceeds its limits: the release gate."""
    result = check(
        *models or (),
        max_size=max_size,
        max_memory=max_memory,
        config=config,
        init=init,
        update_baseline=update_baseline,
        **selection,
    )
    printer.protect(result.inputs)
    printer.emit(result, document(result))
    failures = [verdict for verdict in result.verdicts if verdict.status != "pass"]
    for verdict in failures:
        if verdict.status == "error":
            raise InputError(verdict.message)
    if failures:
        first, others = failures[0], f" (and {len(failures) - 1} more)" * (len(failures) > 1)
        raise GuardError(f"{first.subject} fails {first.limit}: {first.message}{others}")
