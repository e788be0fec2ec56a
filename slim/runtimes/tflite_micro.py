"""TFLite Micro: a MicroMutableOpResolver of the models' ops, and the size of their arena."""

import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from slim.analyzer.fit import footprint
from slim.analyzer.memory import activation_memory
from slim.errors import SlimError
from slim.graph import Model
from slim.runtimes import lite_kernels
from slim.runtimes.images import Image
from slim.runtimes.records import Build, Coverage, Gap, Inventory, Options, Runtime
from slim.runtimes.sources import filled, read_source, registration_function, string_literal, without_comments

_HEADER = "selected_ops.h"
_BUILTINS = """
    ABS ADD ADD_N ARG_MAX ARG_MIN ASSIGN_VARIABLE AVERAGE_POOL_2D BATCH_MATMUL BATCH_TO_SPACE_ND
    BROADCAST_ARGS BROADCAST_TO CALL_ONCE CAST CEIL CONCATENATION CONV_2D COS CUMSUM DEPTHWISE_CONV_2D
    DEPTH_TO_SPACE DEQUANTIZE DIV DYNAMIC_UPDATE_SLICE ELU EMBEDDING_LOOKUP EQUAL EXP EXPAND_DIMS FILL
    FLOOR FLOOR_DIV FLOOR_MOD FULLY_CONNECTED GATHER GATHER_ND GREATER GREATER_EQUAL HARD_SWISH IF
    L2_NORMALIZATION L2_POOL_2D LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC
    LOG_SOFTMAX MAXIMUM MAX_POOL_2D MEAN MINIMUM MIRROR_PAD MUL NEG NOT_EQUAL PACK PAD PADV2 PRELU QUANTIZE
    READ_VARIABLE REDUCE_ALL REDUCE_MAX REDUCE_MIN RELU RELU6 RESHAPE RESIZE_BILINEAR
    RESIZE_NEAREST_NEIGHBOR REVERSE_V2 ROUND RSQRT SELECT_V2 SHAPE SIN SLICE SOFTMAX SPACE_TO_BATCH_ND
    SPACE_TO_DEPTH SPLIT SPLIT_V SQRT SQUARE SQUARED_DIFFERENCE SQUEEZE STRIDED_SLICE SUB SUM SVDF TANH
    TRANSPOSE TRANSPOSE_CONV UNIDIRECTIONAL_SEQUENCE_LSTM UNPACK VAR_HANDLE WHILE ZEROS_LIKE"""
_SIGNAL_OPS = """
    Delay Energy FftAutoScale FilterBank FilterBankLog FilterBankSpectralSubtraction FilterBankSquareRoot
    Framer Irfft OverlapAdd PCAN Rfft Stacker Window"""
_METHODS = {
    **{op: "Add" + op.title().replace("_", "") for op in _BUILTINS.split()},
    **{f"Signal{name}": f"Add{name}" for name in _SIGNAL_OPS.split()},
    "BATCH_MATMUL": "AddBatchMatMul",
    "CUMSUM": "AddCumSum",
    "PADV2": "AddPadV2",
    "UNIDIRECTIONAL_SEQUENCE_LSTM": "AddUnidirectionalSequenceLSTM",
    "CIRCULAR_BUFFER": "AddCircularBuffer",
    "TFLM_DECODE": "AddDecode",
    "TFLite_Detection_PostProcess": "AddDetectionPostprocess",
    "ethos-u": "AddEthosU",
}
_WEIGHTED_OPS = ("CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED")
_REFUSED_NODE = re.compile(r"Node (\w+) \(number \w+\) failed to prepare")
_MEASURED = (
    "The arena was measured with Micro's reference kernels on this host. Optimized ones may need more."
)
_SCOPE = b"6tflite(?:3ops)?(?:5micro)?(?:12_GLOBAL__N_1)?"
# Micro gives these activations a file each.
_FILE_OF_OP = {
    op: file
    for op, file in lite_kernels.FILE_OF_OP.items()
    if file != "activations" or op in ("RELU", "RELU6")
} | {"L2_POOL_2D": "l2_pool_2d"}


def select(models: Sequence[Model], options: Options) -> Build:
    methods = _methods_in(options.source) if options.source else _METHODS
    declarations, calls, gaps = [], [], []
    codes = (code for model in models for code in lite_kernels.as_tflite(model).op_codes)
    for op, (code, *_) in lite_kernels.by_op(codes).items():
        if op in methods:
            calls.append(f"{methods[op]}()")
        elif code.custom and not lite_kernels.is_flex(code):
            function = registration_function(op)
            declarations.append(f"namespace tflite {{ TFLMRegistration* {function}(); }}\n")
            calls.append(f"AddCustom({string_literal(op)}, tflite::{function}())")
            gaps.append(Gap(op, "custom", f"Link your own kernel, as tflite::{function}()."))
        else:
            gaps.append(
                lite_kernels.no_kernel(op, "Your runtime's source" if options.source else "TFLite Micro")
            )
    gaps += dict.fromkeys(gap for model in models for gap in _unsupported_weights(model))
    arena_bytes, notes = None, ()
    if not any(gap.is_error for gap in gaps):
        sizes, notes, refusals = zip(*map(_arena, models), strict=True)
        arena_bytes = None if None in sizes else max(sizes)
        gaps += filter(None, refusals)
    header = filled(
        _HEADER,
        declarations="".join(declarations),
        count=max(len(calls), 1),
        arena="" if arena_bytes is None else f"constexpr size_t kTensorArenaSize = {arena_bytes} + 16;\n",
        registrations="\n  ".join(f"TF_LITE_ENSURE_STATUS(resolver.{call});" for call in calls),
    )
    return Build(
        uses=lite_kernels.uses_of(models),
        gaps=gaps,
        selection=header,
        flags=(
            f"Compile with: {shlex.quote(f'-I{options.folder}')} -ffunction-sections -fdata-sections",
            "Link with: -Wl,--gc-sections",
            f'Use: #include "{_HEADER}", then SelectedOpResolver resolver; RegisterSelectedOps(resolver);',
        ),
        arena_bytes=arena_bytes,
        arena_notes=notes,
    )


def _methods_in(source: Path) -> dict[str, str]:
    header = read_source(source, "tensorflow/lite/micro/micro_mutable_op_resolver.h")
    pattern = r'TfLiteStatus\s+(Add\w+)\([^{;]*\{\s*return\s+Add\w+\(\s*(?:BuiltinOperator_|")(\w+)'
    found = {op: method for method, op in re.findall(pattern, header)}
    # This one has its op's name in another file.
    return found | ({"ethos-u": "AddEthosU"} if "AddEthosU" in header else {})


def _unsupported_weights(model: Model) -> Iterator[Gap]:
    """What dynamic-range and float16 conversion leave. Micro registers these ops, but not for these types."""
    program = lite_kernels.as_tflite(model).program
    for op in program.operators():
        types = [program.tensors[name].dtype for name in op.inputs[:2] if name]
        if op.type in _WEIGHTED_OPS and types[:1] == ["float32"] and set(types) != {"float32"}:
            weights = "integer weights with float inputs"
        elif op.type == "DEQUANTIZE" and types == ["float16"]:
            weights = "float16 weights"
        else:
            continue
        yield Gap(
            op.type,
            "operands",
            f"TFLite Micro cannot run the {weights} of {model.path.name}; ship the float32 model, "
            "or quantize that with `slim quantize --int8 --target mcu`.",
        )


def _arena(model: Model) -> tuple[int | None, str, Gap | None]:
    """Its size, how that is known, and the op that Micro refused if it did."""
    native = lite_kernels.as_tflite(model)
    try:
        return native.micro_arena().total, _MEASURED, None
    except SlimError as error:
        reason = f"{str(error).rstrip('.')}."
    unknown = f"The arena of {model.path.name} is unknown: {reason}"
    if refused := _REFUSED_NODE.search(reason):
        return None, unknown, Gap(refused[1], "operands", f"{reason} Export it with types that Micro has.")
    view = model.view()
    estimate = footprint(view, activation_memory(view), "mcu").micro
    # Nothing says how much memory a custom kernel asks for.
    if estimate is None or any(code.custom for code in native.op_codes):
        return None, unknown, None
    return estimate.total_bytes, f"The arena of {model.path.name} is only an estimate: {reason}", None


def read(text: str) -> Coverage:
    if "MicroMutableOpResolver" not in text:
        return {}
    code, ops = without_comments(text), {method: op for op, method in _METHODS.items()}
    calls = re.findall(r'(?:\.|->)\s*(Add\w+)\s*\(\s*("[^"]*")?', code)
    return {custom or ops.get(method, method): set() for method, custom in calls}


def inspect(image: Image, build: Build) -> Inventory | None:
    if not image.find_strings(rb"lite/micro/") and not image.find_symbols(
        rb"_ZNK?6tflite(?:5micro)?\d+Micro"
    ):
        return None
    return lite_kernels.take_inventory(
        image, build.ops, folder=b"micro/kernels", scope=_SCOPE, file_of_op=_FILE_OF_OP
    )


RUNTIME = Runtime(
    name="tflite-micro",
    family="tflite",
    selection_file=_HEADER,
    select=select,
    read=read,
    inspect=inspect,
    how_to_select=(
        f"Give the interpreter the resolver of {_HEADER} and construct no other. "
        "Compile with -ffunction-sections -fdata-sections, and link with -Wl,--gc-sections."
    ),
)
