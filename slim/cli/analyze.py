from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from slim.api.analyze import analyze
from slim.cli import options
from slim.report.views.analyze import document
from slim.system.units import parse_bytes

EXAMPLES = (
    "slim analyze model.pb",
    "slim analyze bert.onnx --dim seq=128 --layers",
    "slim analyze wake.tflite keyword.tflite --target mcu --memory 512KiB",
    "slim analyze model.onnx --report model.html",
)


def command(
    models: Annotated[list[Path] | None, Argument(metavar="MODEL")] = None,
    *,
    layers: Annotated[bool, Option("--layers", help="List every node.")] = False,
    memory: Annotated[
        int | None,
        Option(parser=options.parser(parse_bytes), metavar="SIZE", help="Say what fits into this much RAM."),
    ] = None,
    target: Annotated[
        str | None, Option(metavar="NAME", help="Where it will run. With mcu, weights stay in flash.")
    ] = None,
    exact: Annotated[
        bool, Option("--exact", help="Read every weight of a large model instead of a sample.")
    ] = False,
    selection: options.Selection,
    printer: options.Printer,
) -> None:
    """Count a model's ops, parameters, MACs and activation memory, without running it.

    Several models are shown side by side.
    """
    needs_layers = layers or any(report.suffix.lower() in (".html", ".csv") for report in printer.reports)
    result = analyze(
        *models or (), target=target, memory=memory, layers=needs_layers, exact=exact, **selection
    )
    printer.emit(result, document(result, shows_layers=layers))
