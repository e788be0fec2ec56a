"""TFLite and LiteRT: a resolver of the selected ops, and the link that makes the saving real."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from slim.graph import Model
from slim.runtimes import lite_kernels, tflite_library
from slim.runtimes.images import Image
from slim.runtimes.records import Build, Coverage, Gap, Inventory, Library, Loadable, Options, Runtime
from slim.runtimes.sources import (
    TEMPLATES,
    filled,
    read_source,
    registration_function,
    string_literal,
    without_comments,
)

if TYPE_CHECKING:
    from slim.formats.tflite.program import OpCode

_RESOLVER, _CMAKE = "selected_ops.cc", "slim_kernels.cmake"
_MARK, _UNUSED = "slim-selection:", "slim-unused-code"
_POOLED_FILE_NAMES = 40
"""A third of all. Where files are compiled as one, the names of dropped ones stay among the strings."""
# What LiteRT's own resolver has, for when the user's source is not at hand.
_STOCK_CUSTOM_OPS = {
    "AudioSpectrogram": "Register_AUDIO_SPECTROGRAM",
    "Mfcc": "Register_MFCC",
    "NumericVerify": "Register_NUMERIC_VERIFY",
    "TFLite_Detection_PostProcess": "Register_DETECTION_POSTPROCESS",
    "aeq.hadamard_rotation": "Register_HADAMARD_ROTATION",
}
_WITHOUT_KERNEL = re.compile(
    r"BUILTIN_.*|CALL|CONCAT_EMBEDDINGS|CUSTOM|DELEGATE|PLACEHOLDER_.*|STABLEHLO_(?!(ADD|AND|CASE|COMPOSITE"
    r"|GATHER|MAXIMUM|MINIMUM|MULTIPLY|PAD|REDUCE_WINDOW|RNG_BIT_GENERATOR|SCATTER|SHIFT_LEFT)$).*"
)
_VERSIONS = r"\s*\(\s*\)\s*(?:,\s*(\d{1,3})\s*)?(?:,\s*(\d{1,3})\s*)?\)"
_ADD_BUILTIN = re.compile(r"AddBuiltin\s*\(\s*[\w:]*BuiltinOperator_(\w+)\s*,[\s\w:]*" + _VERSIONS)
_ADD_CUSTOM = re.compile(r'AddCustom\s*\(\s*("[^"]*")\s*,\s*(?:\w*::)*(\w+)' + _VERSIONS)
_FLEX_COMMENT = "// Left to the Flex delegate: "
_IDLE = "{} lists {} but never runs it, yet does not load without. `slim prune` drops it from the list."
_UNCHECKED = (
    "Op versions were not checked against your runtime. A selected resolver accepts a version that its "
    "kernel predates, and the answers are then wrong: pass --source with the tree that you build."
)
_NO_XNNPACK = (
    "A selected resolver applies no XNNPACK delegate, as the stock one does. Measure the speed again."
)


def select(models: Sequence[Model], options: Options) -> Build:
    natives = list(map(lite_kernels.as_tflite, models))
    # The interpreter looks up every builtin that a file lists, whether or not a node uses it.
    idle = [
        (model, code)
        for model in natives
        for code in sorted(set(model.listed_op_codes) - set(model.op_codes))
        if not code.custom
    ]
    used = [code for model in natives for code in model.op_codes]
    codes = lite_kernels.by_op(used + [code for _, code in idle])
    supported, stock_customs = None, _STOCK_CUSTOM_OPS
    if options.source:
        places = ("tensorflow/lite/core/kernels/register.cc", "tflite/core/kernels/register.cc")
        stock = read_source(options.source, *places, "tensorflow/lite/kernels/register.cc")
        supported = {op: _versions(*ends) for op, *ends in _ADD_BUILTIN.findall(stock)}
        stock_customs = {literal[1:-1]: function for literal, function, *_ in _ADD_CUSTOM.findall(stock)}
    resolver, cmake = (shlex.quote(str(options.folder / name)) for name in (_RESOLVER, _CMAKE))
    return Build(
        uses=lite_kernels.uses_of(models) + [lite_kernels.use_of(code, model, None) for model, code in idle],
        gaps=[gap for same in codes.values() for gap in _gaps(same, supported, stock_customs)],
        selection=_resolver(codes, stock_customs),
        side_files={_CMAKE: TEMPLATES / _CMAKE},
        flags=(
            f"With CMake: include {cmake}, and call slim_select_kernels(TARGET LITE_FOLDER)",
            f"Otherwise add: {resolver} LITE_FOLDER/create_op_resolver_with_selected_ops.cc",
            "  leave out: LITE_FOLDER/core/create_op_resolver_with_builtin_ops.cc",
            "  compile everything with: -ffunction-sections -fdata-sections",
            "  link with: -Wl,--gc-sections -s (for Apple: -Wl,-dead_strip -Wl,-x -Wl,-S), and no -rdynamic",
            "  link a library with: -Wl,--version-script=FILE, which holds { global: TfLite*; local: *; };",
        ),
        notes=(
            *(_IDLE.format(model.path.name, code.name) for model, code in idle),
            *[_UNCHECKED] * (options.source is None),
            _NO_XNNPACK,
        ),
    )


def _versions(lowest: str, highest: str) -> range:
    """From the last two arguments of AddBuiltin, either of which may be left out."""
    return range(int(lowest or 1), int(highest or lowest or 1) + 1)


def _gaps(
    used: Sequence["OpCode"], supported: Mapping[str, range] | None, stock_customs: Mapping[str, str]
) -> Iterator[Gap]:
    op = used[0].name
    if lite_kernels.is_flex(used[0]):
        yield Gap(
            op,
            "flex",
            "A TensorFlow op, which needs the far larger Flex delegate. Convert the model without "
            "SELECT_TF_OPS, or trim that delegate with TensorFlow's build_aar.sh --input_models.",
        )
    elif used[0].custom:
        if op not in stock_customs:
            yield Gap(
                op, "custom", f"Link your own kernel, as tflite::ops::custom::{registration_function(op)}()."
            )
    elif supported is None:
        if _WITHOUT_KERNEL.fullmatch(op):
            yield lite_kernels.no_kernel(op, "LiteRT")
    elif op not in supported:
        yield lite_kernels.no_kernel(op, "Your runtime's source")
    elif beyond := [code.version for code in used if code.version not in supported[op]]:
        yield Gap(
            op,
            "version",
            f"Version {beyond[-1]} is needed, but your runtime's source has {supported[op][0]} to "
            f"{supported[op][-1]}, and would give wrong answers; build a runtime as new as the converter.",
        )


def _resolver(codes: Mapping[str, Sequence["OpCode"]], stock_customs: Mapping[str, str]) -> str:
    declarations, lines, marks = [], [], []
    for op, used in codes.items():
        versions = f"{used[0].version}, {used[-1].version}"
        if lite_kernels.is_flex(used[0]):
            lines.append(_FLEX_COMMENT + string_literal(op))
        elif used[0].custom:
            function = stock_customs.get(op) or registration_function(op)
            declarations.append(f"namespace tflite::ops::custom {{ TfLiteRegistration* {function}(); }}")
            lines.append(
                f"resolver->AddCustom({string_literal(op)}, ::tflite::ops::custom::{function}(), {versions});"
            )
        else:
            lines.append(
                f"resolver->AddBuiltin(::tflite::BuiltinOperator_{op}, "
                f"::tflite::ops::builtin::Register_{op}(), {versions});"
            )
            marks.append(f" {op}={used[0].version}-{used[-1].version}")
    return filled(
        _RESOLVER,
        declarations="".join(f"{line}\n" for line in declarations),
        registrations="\n  ".join(lines),
        mark=_MARK + "".join(marks),
        unused=_UNUSED,
    )


def read(text: str) -> Coverage:
    if "RegisterSelectedOps" not in text or "MicroMutableOpResolver" in text:
        return {}
    code = without_comments(text)
    found = _ADD_BUILTIN.findall(code) + [(op, *ends) for op, _, *ends in _ADD_CUSTOM.findall(code)]
    coverage: Coverage = {op: set() for op in re.findall(_FLEX_COMMENT + r'(".*")', text)}
    for op, *ends in found:
        coverage.setdefault(op, set()).update(f"version {version}" for version in _versions(*ends))
    return coverage


def inspect(image: Image, build: Build) -> Inventory | None:
    inventory = lite_kernels.take_inventory(
        image,
        build.ops,
        folder=b"lite/kernels",
        scope=b"6tflite3ops7builtin",
        file_of_op=lite_kernels.FILE_OF_OP,
    )
    marks = image.find_strings(_MARK.encode() + rb"([^\0]*)")
    if inventory is None and not marks:
        return None
    inventory = inventory or Inventory("strings", (), ())
    # Only the stock resolver names both of these.
    is_stock = image.has_string("AudioSpectrogram") and image.has_string("NumericVerify")
    is_selected = bool(marks) and not is_stock
    # Link-time optimization can inline a kernel's Register_ function, so the mark is better evidence.
    missing = set(() if is_selected else inventory.missing)
    missing |= {gap.op for gap in build.gaps if gap.kind == "custom" and not image.has_string(gap.op)}
    registered = {
        op: _versions(*ends) for op, *ends in re.findall(r"(\w+)=(\d{1,3})-(\d{1,3})", " ".join(marks))
    }
    if is_selected:
        builtins = lite_kernels.builtin_ops()
        for op, variant in {(use.op, use.variant) for use in build.uses if use.op in builtins}:
            if op not in registered:
                missing.add(op)
            elif variant not in (f"version {version}" for version in registered[op]):
                missing.add(f"{op} {variant}")
    notes = []
    if marks and is_stock:
        notes.append(
            "slim's resolver is linked, but so is the stock one: something uses it, or nothing is dropped."
        )
    if image.has_string("TfLiteXNNPackDelegate"):
        notes.append(
            "XNNPACK is linked, and no selection trims it. -DTFLITE_ENABLE_XNNPACK=OFF leaves it out."
        )
    if is_selected and inventory.evidence == "strings" and not image.has_string(_UNUSED):
        inventory = replace(inventory, strays=_POOLED_FILE_NAMES)
    return replace(
        inventory,
        missing=sorted(missing),
        registered=frozenset(registered) if marks else None,
        registers_all=is_stock,
        notes=tuple(notes),
    )


def _loadable(model: Model, build: Build) -> Loadable:
    """The C API runs the first subgraph, and knows its ends by position."""
    from slim.formats.tflite.run import rooted, to_file

    native = lite_kernels.as_tflite(model)
    index = native.entry.index
    graph = native.program.subgraphs[index]
    return Loadable(
        to_file(rooted(native.program, index)) if index else model.path,
        inputs={port.name: graph.inputs.index(port.tensor) for port in model.inputs},
        outputs={port.name: graph.outputs.index(port.tensor) for port in model.outputs},
    )


RUNTIME = Runtime(
    name="tflite",
    family="tflite",
    selection_file=_RESOLVER,
    select=select,
    read=read,
    inspect=inspect,
    how_to_select=(
        f"Link {_RESOLVER} and create_op_resolver_with_selected_ops.cc with -Wl,--gc-sections, "
        "and construct no BuiltinOpResolver: call RegisterSelectedOps on a MutableOpResolver."
    ),
    library=Library("TfLiteInterpreterCreate", _loadable, tflite_library.run),
)
