"""What TFLite and TFLite Micro share: the ops of a model, and how their kernels show in a binary."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, cast

from slim.graph import Model
from slim.runtimes.images import Image, Symbol
from slim.runtimes.records import Gap, Holding, Inventory, Use

if TYPE_CHECKING:
    from slim.formats.tflite.model import TfliteModel
    from slim.formats.tflite.program import OpCode

# By source file. Every other op is in a file of its own name.
_SHARED_FILES = {
    "activations": "ELU GELU HARD_SWISH LEAKY_RELU LOGISTIC LOG_SOFTMAX PRELU RELU RELU6 "
    "RELU_0_TO_1 RELU_N1_TO_1 SOFTMAX TANH",
    "arg_min_max": "ARG_MAX ARG_MIN",
    "basic_rnn": "RNN",
    "comparisons": "EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL",
    "complex_support": "COMPLEX_ABS IMAG REAL",
    "conv": "CONV_2D",
    "conv3d": "CONV_3D",
    "conv3d_transpose": "CONV_3D_TRANSPOSE",
    "depthwise_conv": "DEPTHWISE_CONV_2D",
    "elementwise": "ABS COS LOG LOGICAL_NOT RSQRT SIN SQRT SQUARE",
    "l2norm": "L2_NORMALIZATION",
    "local_response_norm": "LOCAL_RESPONSE_NORMALIZATION",
    "logical": "LOGICAL_AND LOGICAL_OR",
    "maximum_minimum": "MAXIMUM MINIMUM",
    "non_max_suppression": "NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5",
    "pad": "PAD PADV2",
    "pooling": "AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D",
    "random_ops": "MULTINOMIAL RANDOM_STANDARD_NORMAL RANDOM_UNIFORM",
    "reduce": "MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM",
    "reverse": "REVERSE_V2",
    "select": "SELECT SELECT_V2",
    "unsorted_segment": "UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD "
    "UNSORTED_SEGMENT_SUM",
}
# A resolver may take an op's kernel for one type, or its reference kernel: Register_CONV_2D_INT8, say.
_REGISTRATION = re.compile(r"Register_(\w+?)(?:_U?INT\d\w*|_REF)?")
FILE_OF_OP = {op: file for file, ops in _SHARED_FILES.items() for op in ops.split()}


def as_tflite(model: Model) -> "TfliteModel":
    return cast("TfliteModel", model)


def use_of(code: "OpCode", model: Model, node: str | None) -> Use:
    return Use(code.name, f"version {code.version}", model.path, node)


def uses_of(models: Sequence[Model]) -> list[Use]:
    return [
        use_of(op.code, model, op.name) for model in models for op in as_tflite(model).program.operators()
    ]


def by_op(codes: Iterable["OpCode"]) -> dict[str, list["OpCode"]]:
    """Each op's codes, from the lowest version to the highest."""
    found = defaultdict(list)
    for code in sorted(set(codes)):
        found[code.name].append(code)
    return dict(sorted(found.items()))


def builtin_ops() -> set[str]:
    from slim.formats.tflite.schema import OP_NAMES

    return set(OP_NAMES.values())


def is_flex(code: "OpCode") -> bool:
    return code.custom.startswith("Flex")


def no_kernel(op: str, runtime: str) -> Gap:
    return Gap(op, "no_kernel", f"{runtime} has no kernel for it; export the model without this op.")


def take_inventory(
    image: Image, needed: Collection[str], *, folder: bytes, scope: bytes, file_of_op: Mapping[str, str]
) -> Inventory | None:
    """`folder` holds the kernels' sources, and the mangled `scope` their code and Register_ functions."""
    builtins = builtin_ops()
    files = {op: file_of_op.get(op, op.lower()) for op in sorted(builtins)}
    named = image.names_in(scope)
    registrations = {match[1]: symbol for name, symbol in named if (match := _REGISTRATION.fullmatch(name))}
    found = {op: symbol for op, symbol in registrations.items() if op in builtins}
    if found:
        missing = [op for op in needed if op in builtins and op not in found]
        return Inventory("symbols", _by_file(found, files, named), missing)
    shown = image.find_strings(folder + rb"/(\w+?)(?:_common)?\.cc\0")
    holdings = [
        Holding(file, tuple(op for op in files if files[op] == file), None, False)
        for file in shown & set(files.values())
    ]
    return Inventory("strings", holdings, (), strays=2) if holdings else None


def _by_file(
    found: Mapping[str, Symbol], files: Mapping[str, str], named: Sequence[tuple[str, Symbol]]
) -> list[Holding]:
    """A file's code is in a namespace like `depthwise_conv`, or in functions like `DepthwiseConvEval`."""
    sizes: dict[str, int] = defaultdict(int)
    for name, symbol in named:
        sizes[re.sub(r"_|(Init|Prepare|Eval).*", "", name).lower()] += symbol.bytes
    holdings = []
    for file in {files[op] for op in found}:
        ops = tuple(sorted(op for op in found if files[op] == file))
        size = sizes.get(file.replace("_", ""))
        holdings.append(Holding(file, ops, size, any(found[op].is_exported for op in ops)))
    return holdings
