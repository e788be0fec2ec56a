from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from slim.api.quantize import quantize
from slim.cli import options
from slim.errors import GuardError, InputError
from slim.report.views.quantize import document
from slim.transformer.quantize.records import Quantized

EXAMPLES = (
    "slim quantize model.onnx --int8 --data calib.npz",
    "slim quantize model.keras --int8 --data photos/ --preset imagenet -o model.tflite",
    "slim quantize model.tflite --int8 --data calib.npz --target mcu --io int8 --emit c-array",
    "slim quantize decoder.onnx --max-size 100MB --data text.txt --tokenizer tokenizer.json",
)


def command(
    model: Annotated[Path | None, Argument(metavar="[MODEL]")] = None,
    *,
    int8: Annotated[bool, Option("--int8", help="8-bit integers. The default.")] = False,
    int4: Annotated[
        bool, Option("--int4", help="4-bit weights in blocks, for ONNX matrices and tables.")
    ] = False,
    float16: Annotated[bool, Option("--float16", help="Half-precision weights.")] = False,
    max_size: Annotated[
        str | None, Option(metavar="SIZE", help="The most accurate mix of widths that fits: 20MB.")
    ] = None,
    out: Annotated[
        Path | None,
        Option("-o", "--out", metavar="FILE", help="Default: NAME.int8.EXT. A .tflite converts TensorFlow."),
    ] = None,
    data: options.Data = None,
    eval_data: Annotated[
        str | None,
        Option("--eval", metavar="DATA", help="Samples to verify on. Default: a quarter of --data."),
    ] = None,
    target: Annotated[
        str | None, Option(metavar="NAME", help="Where it will run: cpu, mobile, mcu or gpu.")
    ] = None,
    io: Annotated[
        Literal["float", "int8"], Option(case_sensitive=False, help="The type of a TFLite model's ports.")
    ] = "float",
    emit: Annotated[
        Literal["c-array"] | None, Option(help="Also write the TFLite model as NAME.cc, for firmware.")
    ] = None,
    keep_float: Annotated[
        list[str] | None, Option(metavar="PATTERN", help="Leave matching nodes, ops or weights as they are.")
    ] = None,
    max_drop: Annotated[
        float | None, Option(metavar="POINTS", help="The accuracy that may be lost. Default: 1.")
    ] = None,
    min_sqnr: Annotated[float | None, Option(metavar="DB", help="The least SQNR of each output.")] = None,
    metric: Annotated[
        str | None,
        Option(metavar="FILE.py:FUNCTION", help="Guard your own score: function(outputs, labels)."),
    ] = None,
    force: Annotated[
        bool, Option("--force", help="Write the best result even if it fails the guard.")
    ] = False,
    layers: Annotated[bool, Option("--layers", help="List the decision for every layer.")] = False,
    preprocessing: options.Preprocessing,
    selection: options.Selection,
    printer: options.Printer,
) -> None:
    """Make a smaller model, and write it only if it passes the accuracy guard on held-out samples.

    Without --data, no activation is calibrated and the check runs on synthetic input. With no MODEL, those
    in slim.toml are quantized.
    """
    if int8 + int4 + float16 > 1:
        raise InputError("give one of --int8, --int4 and --float16; --max-size mixes them")
    if model is None:
        printer.protect_configured()
    try:
        result = quantize(
            model,
            out,
            precision="int8" if int8 else "int4" if int4 else "float16" if float16 else None,
            data=data,
            eval_data=eval_data,
            preprocessing=preprocessing,
            target=target,
            io=io,
            keep_float=keep_float or (),
            max_size=max_size,
            max_drop=max_drop,
            min_sqnr=min_sqnr,
            metric=metric,
            c_array=emit is not None,
            force=force,
            **selection,
        )
    except GuardError as error:
        assert isinstance(error.result, Quantized)
        printer.emit(error.result, document(error.result, layers))
        raise
    printer.emit(result, document(result, layers))
