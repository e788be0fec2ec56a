from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from slim.api.prune import prune
from slim.cli import options
from slim.errors import GuardError
from slim.report.views.prune import document
from slim.transformer.prune.records import Pruned

EXAMPLES = (
    "slim prune model.onnx",
    "slim prune frozen.pb --output logits -o small.pb",
    "slim prune model.tflite --data samples.npz",
)


def command(
    model: Annotated[Path | None, Argument(metavar="[MODEL]")] = None,
    *,
    out: Annotated[
        Path | None, Option("-o", "--out", metavar="FILE", help="Default: NAME.pruned.EXT beside the model.")
    ] = None,
    data: options.Data = None,
    force: Annotated[bool, Option("--force", help="Write the result even if it fails verification.")] = False,
    preprocessing: options.Preprocessing,
    selection: options.Selection,
    printer: options.Printer,
) -> None:
    """Remove what inference does not need, and verify that the outputs are unchanged.

    Without --data, the check runs on synthetic input. With no MODEL, those in slim.toml are pruned.
    """
    if model is None:
        printer.protect_configured()
    try:
        result = prune(model, out, data=data, preprocessing=preprocessing, force=force, **selection)
    except GuardError as error:
        assert isinstance(error.result, Pruned)
        printer.emit(error.result, document(error.result))
        raise
    printer.emit(result, document(result))
