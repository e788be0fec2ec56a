from pathlib import Path

import click

from slim.api.analyze import analyze
from slim.api.arguments import SelectionArguments
from slim.cli import options
from slim.cli.printing import Printer
from slim.report.views.analyze import document
from slim.system.units import parse_bytes


@click.command(
    epilog=options.examples(
        "slim analyze model.pb",
        "slim analyze bert.onnx --dim seq=128 --layers",
        "slim analyze wake.tflite keyword.tflite --target mcu --memory 512KiB",
        "slim analyze model.onnx --report model.html",
    )
)
@click.argument("models", nargs=-1, type=options.PATH)
@click.option("--layers", is_flag=True, help="List every node.")
@click.option("--memory", type=options.Parsed("SIZE", parse_bytes), help="Say what fits into this much RAM.")
@click.option("--target", metavar="TARGET", help="Where it will run. With mcu, weights stay in flash.")
@click.option("--exact", is_flag=True, help="Read every weight of a large model instead of a sample.")
@options.selection
@options.printer
def command(
    models: tuple[Path, ...],
    layers: bool,
    memory: int | None,
    target: str | None,
    exact: bool,
    selection: SelectionArguments,
    printer: Printer,
) -> None:
    """Count a model's ops, parameters, MACs and activation memory, without running it.

    Several MODELS are shown side by side. With none, those in slim.toml are used.
    """
    needs_layers = layers or any(report.suffix.lower() in (".html", ".csv") for report in printer.reports)
    result = analyze(*models, target=target, memory=memory, layers=needs_layers, exact=exact, **selection)
    printer.emit(result, document(result, shows_layers=layers))
