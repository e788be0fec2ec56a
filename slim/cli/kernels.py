from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from slim.api.kernels import DEFAULT_FOLDER, kernels
from slim.cli import options
from slim.errors import GuardError
from slim.report.views.kernels import document
from slim.runtimes.catalog import RUNTIMES
from slim.runtimes.records import Platform
from slim.runtimes.summary import Kernels

EXAMPLES = (
    "slim kernels model.onnx --runtime onnxruntime -o kernels",
    "slim kernels a.tflite b.tflite --runtime tflite --source ~/src/LiteRT -o kernels",
    "slim kernels a.tflite b.tflite --runtime tflite --audit new.aar --against old.aar",
)


def command(
    models: Annotated[
        list[Path] | None,
        Argument(metavar="MODEL", help="Every model that the runtime must run. Default: those in slim.toml."),
    ] = None,
    *,
    runtime: Annotated[str, Option(metavar="NAME", help=f"One of {', '.join(RUNTIMES)}.")],
    out: Annotated[
        Path | None,
        Option(
            "--out", "-o", metavar="DIR", help=f"Default: {DEFAULT_FOLDER}, or with --audit, write nothing."
        ),
    ] = None,
    platform: Annotated[Platform, Option(help="What ONNX Runtime optimizes for.")] = "arm",
    source: Annotated[
        Path | None, Option(metavar="DIR", help="The runtime's source, to check ops and versions against.")
    ] = None,
    audit: Annotated[
        Path | None,
        Option(metavar="BINARY", help="A library, executable, .aar or .apk. A library may be run."),
    ] = None,
    against: Annotated[
        Path | None, Option(metavar="OLD_BINARY", help="The build before, to compare.")
    ] = None,
    selection: options.Selection,
    printer: options.Printer,
) -> None:
    """Select the kernels that a runtime needs, or audit a binary."""
    try:
        result = kernels(
            *models or (),
            runtime=runtime,
            out=out,
            platform=platform,
            source=source,
            audit=audit,
            against=against,
            **selection,
        )
    except GuardError as error:
        assert isinstance(error.result, Kernels)
        printer.emit(error.result, document(error.result))
        raise
    printer.emit(result, document(result))
    for failed in (audit for audit in result.audits if audit.failures):
        raise GuardError(f"{failed.name} fails the audit: {failed.failures[0]}")
