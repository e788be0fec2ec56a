from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from slim.api.verify import Verification, verify
from slim.cli import options
from slim.errors import GuardError
from slim.report.views.verify import document

EXAMPLES = (
    "slim verify model.onnx model.int8.onnx --data test.npz --max-drop 0.5",
    "slim verify model.pb model.tflite --layers",
    "slim verify float.onnx int8.onnx --data test.npz --metric score.py:mean_ap",
)


def command(
    before: Annotated[Path, Argument(metavar="BEFORE")],
    after: Annotated[Path, Argument(metavar="AFTER")],
    *,
    data: options.Data = None,
    max_drop: Annotated[
        float | None, Option(metavar="POINTS", help="Fail if accuracy or the metric drops by more.")
    ] = None,
    min_sqnr: Annotated[
        float | None, Option(metavar="DB", help="Fail if an output is below this, or has a ruined channel.")
    ] = None,
    metric: Annotated[
        str | None,
        Option(
            metavar="FILE.py:FUNCTION", help="Your own score: function(outputs, labels), higher is better."
        ),
    ] = None,
    layers: Annotated[bool, Option("--layers", help="Rank the layers at which the models diverge.")] = False,
    threads: Annotated[int, Option(metavar="N", help="Threads for each model.")] = 1,
    seconds: Annotated[float, Option(metavar="S", help="How long to time them.")] = 1.0,
    preprocessing: options.Preprocessing,
    selection: options.Selection,
    printer: options.Printer,
) -> None:
    """Compare two models' size, memory, latency and accuracy. Their formats may differ.

    The data must fit BEFORE. Without --data, both run on synthetic samples.
    """
    try:
        result = verify(
            before,
            after,
            data=data,
            preprocessing=preprocessing,
            metric=metric,
            max_drop=max_drop,
            min_sqnr=min_sqnr,
            layers=layers,
            threads=threads,
            seconds=seconds,
            **selection,
        )
    except GuardError as error:
        if isinstance(error.result, Verification):
            printer.emit(error.result, document(error.result))
        raise
    printer.emit(result, document(result))
