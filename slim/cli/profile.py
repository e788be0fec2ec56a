from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from slim.api.profile import profile
from slim.cli import options
from slim.errors import InputError
from slim.report.views.profile import document

EXAMPLES = (
    "slim profile model.onnx --threads 1,2,4",
    "slim profile model.onnx --provider webgpu",
    "slim profile wake.tflite keyword.tflite --concurrency 2",
    "slim profile model.pb --report layers.csv --trace trace.json",
)


def command(
    models: Annotated[list[Path] | None, Argument(metavar="[MODEL]...")] = None,
    *,
    data: options.Data = None,
    threads: Annotated[str, Option(metavar="N,...", help="Thread counts to compare.")] = "1",
    provider: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help="ONNX Runtime providers to compare with the CPU: webgpu, cuda."),
    ] = None,
    concurrency: Annotated[
        int | None, Option(metavar="N", help="Also run this many instances of every model at once.")
    ] = None,
    seconds: Annotated[float, Option(metavar="S", help="How long to time each setting.")] = 1.0,
    layers: Annotated[bool, Option("--layers", help="List every layer, in the order of execution.")] = False,
    trace: Annotated[Path | None, Option(metavar="FILE", help="Write a trace that Perfetto opens.")] = None,
    preprocessing: options.Preprocessing,
    selection: options.Selection,
    printer: options.Printer,
) -> None:
    """Show where time and memory go while a model runs: by layer, thread count and provider."""
    if not all(count.isdecimal() for count in _items(threads)):
        raise InputError(f"--threads: cannot read {threads!r}; give whole numbers, such as 1,2,4")
    if not models:
        printer.protect_configured()
    result = profile(
        *(models or ()),
        data=data,
        preprocessing=preprocessing,
        threads=[int(count) for count in _items(threads)],
        providers=_items(",".join(provider or ())),
        concurrency=concurrency,
        seconds=seconds,
        trace=trace,
        **selection,
    )
    printer.emit(result, document(result, shows_layers=layers))


def _items(text: str) -> list[str]:
    return text.replace(",", " ").split()
