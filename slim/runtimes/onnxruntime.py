"""ONNX Runtime: the operator and type config for a minimal build, and the .ort files that it was taken from.

The ONNX file's own ops would not do: the runtime's optimizer turns Conv and Relu into FusedConv, for one.
"""

import json
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from slim.errors import InputError, NativeError
from slim.graph import Model, RunOptions
from slim.runtimes import onnxruntime_library
from slim.runtimes.images import Image, total_bytes
from slim.runtimes.records import (
    Build,
    Coverage,
    Gap,
    Holding,
    Inventory,
    Library,
    Loadable,
    Options,
    Platform,
    Runtime,
    Use,
)
from slim.runtimes.sources import read_source
from slim.system.isolation import scratch_folder

if TYPE_CHECKING:
    from slim.formats.onnx.model import OnnxModel

_CONFIG = "required_operators_and_types.config"
_STANDARD, _ML = "ai.onnx", "ai.onnx.ml"
_DOMAINS = {
    "kOnnxDomain": _STANDARD,
    "kMLDomain": _ML,
    "kMSDomain": "com.microsoft",
    "kMSNchwcDomain": "com.microsoft.nchwc",
    "kMSInternalNHWCDomain": "com.ms.internal.nhwc",
}
_NAMESPACES = {_STANDARD: b"", _ML: b"2ml", "com.microsoft": b"7contrib"}
_ONLY_IN_FULL_BUILDS = {"Acosh", "MaxRoiPool", "TfIdfVectorizer"}
"""No set of models is likely to need all three."""
_REGISTRIES = (
    "onnxruntime/core/providers/cpu/cpu_execution_provider.cc",
    "onnxruntime/contrib_ops/cpu/cpu_contrib_kernels.cc",
)
_REGISTRATION = re.compile(r"KERNEL_CLASS_NAME\(\s*\w+,\s*(k\w+),\s*(\d+),\s*(?:(\d+),)?[^)]*?(\w+)\s*\)")
_CONFIG_LINE = re.compile(r"^\s*([\w.]+)\s*;([\d, ]+);(.*)", re.MULTILINE)
_CONFIG_ENTRY = re.compile(r"(\w+)\s*(\{(?:[^{}]|\{[^{}]*\})*\})?")
_PLATFORM_NOTES = {
    "arm": "Optimized for Arm. The files also run on x86-64, without its blocked layout and integer fusions.",
    "amd64": "Optimized for this machine's x86-64 vector width. For any other CPU, use --platform arm.",
}


def select(models: Sequence[Model], options: Options) -> Build:
    from slim.formats.onnx.run import OnnxRunner

    converted, gaps = {}, []
    for model in models:
        try:
            converted[model.path] = _convert(model, options.platform)
        except NativeError as error:
            gaps += list(_lacking(model, error))
    uses, required, entry = _required_ops(converted)
    if options.source:
        gaps += _beyond_source(required, options.source)
    lines = [f"# Written by slim kernels with {OnnxRunner.runtime}", f"# platform: {options.platform}"]
    for domain, by_opset in sorted(required.items()):
        for opset, ops in sorted(by_opset.items()):
            lines.append(
                f"{domain};{opset};" + ",".join(op + (entry(domain, op) or "") for op in sorted(ops))
            )
    config = shlex.quote(str((options.folder / _CONFIG).absolute()))
    return Build(
        uses=uses,
        gaps=gaps,
        selection="\n".join(lines) + "\n",
        side_files=dict(zip(_file_names(list(converted)), converted.values(), strict=True)),
        converted=converted,
        flags=(
            "./build.sh --config MinSizeRel --build_shared_lib --parallel --skip_tests --minimal_build "
            f"--include_ops_by_config {config} --enable_reduced_operator_type_support"
            + ("" if _ML in required else " --disable_ml_ops"),
        ),
        notes=(
            "Ship the .ort files: a minimal build loads no .onnx file.",
            _PLATFORM_NOTES[options.platform],
        ),
    )


def _convert(model: Model, platform: Platform) -> Path:
    """What ONNX Runtime's converter does in its Fixed style."""
    from slim.formats.onnx.run import OnnxRunner

    path = scratch_folder() / "model.ort"

    def configure(settings: Any) -> None:
        settings.optimized_model_filepath = str(path)
        settings.add_session_config_entry("session.save_model_format", "ORT")
        settings.add_session_config_entry("session.qdqisint8allowed", "1" if platform == "arm" else "0")
        if platform == "arm":
            settings.add_session_config_entry("optimization.disable_specified_optimizers", "NchwcTransformer")

    OnnxRunner(cast("OnnxModel", model), RunOptions(), configure)
    return path


def _lacking(model: Model, error: NativeError) -> Iterator[Gap]:
    """The runtime names only the first op that it cannot load. Raises the error if it is about no op."""
    from onnxruntime.capi.onnxruntime_pybind11_state import get_all_operator_schema

    from slim.formats.onnx.proto import domain_of, walk

    known = {(schema.domain, schema.name) for schema in get_all_operator_schema()}
    graphs = walk(cast("OnnxModel", model).proto.graph)
    used = {(domain_of(node), node.op_type) for graph in graphs for node in graph.node}
    unknown = {_qualified(*op) for op in used - known}
    ops = unknown or re.findall(r"find an implementation for (\w+)", str(error))
    if not ops:
        raise error
    for op in sorted(ops):
        remedy = "export the model without it" if unknown else "export it with a newer opset or other types"
        yield Gap(
            op, "no_kernel", f"ONNX Runtime has no CPU kernel for it as {model.path.name} uses it; {remedy}."
        )


def _qualified(domain: str, op: str) -> str:
    return op if domain in ("", _STANDARD) else f"{domain}.{op}"


def _required_ops(converted: Mapping[Path, Path]) -> tuple[list[Use], dict[str, dict[int, set[str]]], Any]:
    """The nodes, the ops by domain and opset, and the function that gives an op's types as JSON."""
    from onnxruntime.tools.ort_format_model import OperatorTypeUsageManager, OrtFormatModelProcessor

    uses: list[Use] = []
    required: dict[str, dict[int, set[str]]] = {}

    class Recorder(OperatorTypeUsageManager):
        def process_node(self, node: Any, types: Any) -> None:
            super().process_node(node, types)
            op = _qualified(node.Domain().decode(), node.OpType().decode())
            name = node.Name() or node.Outputs(0)
            uses.append(Use(op, f"opset {node.SinceVersion()}", self.model, name.decode(errors="replace")))

    recorder = Recorder()
    for recorder.model, file in converted.items():
        OrtFormatModelProcessor(str(file), required, recorder).process()
    return uses, required, recorder.get_config_entry


def _beyond_source(required: Mapping[str, Mapping[int, set[str]]], source: Path) -> Iterator[Gap]:
    """The build passes over a config's unknown ops in silence."""
    opsets: dict[tuple[str | None, str], set[int]] = defaultdict(set)
    for registry in _REGISTRIES:
        for domain, first, last, op in _REGISTRATION.findall(read_source(source, registry)):
            opsets[_DOMAINS.get(domain), op].update(range(int(first), int(last or first) + 1))
    for domain, by_opset in required.items():
        for opset, ops in by_opset.items():
            for op in sorted(op for op in ops if opset not in opsets[domain, op]):
                yield Gap(
                    _qualified(domain, op),
                    "version" if opsets[domain, op] else "no_kernel",
                    f"Your runtime's source has no kernel for its form of opset {opset}; build a newer "
                    "runtime, or export the model with an older opset.",
                )


def _file_names(models: Sequence[Path]) -> list[str]:
    """Models of one name are told apart by their position on the command line."""
    stems = Counter(path.stem.casefold() for path in models)
    is_clear = len(stems) == len(models)
    return [f"{path.stem}.ort" if is_clear else f"{at}-{path.stem}.ort" for at, path in enumerate(models, 1)]


def read(text: str) -> Coverage:
    if re.search(r"^\s*!globally_allowed_types", text, re.MULTILINE):
        raise InputError(
            "a config with !globally_allowed_types does not say which types each op has; "
            "write one that does with `slim kernels`"
        )
    coverage: Coverage = {}
    for domain, opsets, entries in _CONFIG_LINE.findall(text):
        for op, types in _CONFIG_ENTRY.findall(entries):
            usage = json.loads(types or "{}")
            variants = {f"for {', '.join(triple)}" for triple in usage.pop("custom", ())} | {
                f"with {name} as {side.removesuffix('s')} {position}"
                for side, by_position in usage.items()
                for position, names in by_position.items()
                for name in names
            }
            for opset in opsets.replace(",", " ").split():
                coverage.setdefault(f"{_qualified(domain, op)} opset {opset}", set()).update(variants)
    return coverage


def inspect(image: Image, build: Build) -> Inventory | None:
    if not image.has_string("CPUExecutionProvider"):
        return None
    notes: tuple[str, ...] = ()
    if image.find_strings(rb"optimizer/constant_folding\.cc"):
        notes = (
            "It is not a minimal build: the optimizer and ONNX's schemas are there. Add --minimal_build.",
        )
    pattern = rb"_ZN11onnxruntime\w*21BuildKernelCreateInfoI\w*?kCpuExecutionProvider_(\w+?)_(k\w+Domain)_ver"
    exported: dict[str, bool] = {}
    for found, symbol in image.find_symbols(pattern):
        op = _qualified(_DOMAINS.get(found[2].decode(), found[2].decode()), found[1].decode())
        exported[op] = exported.get(op, False) or symbol.is_exported
    if exported:
        sizes = total_bytes(
            (_qualified(domain, name), symbol)
            for domain, scope in _NAMESPACES.items()
            for name, symbol in image.names_in(b"11onnxruntime" + scope)
        )
        holdings = [Holding(op, (op,), sizes.get(op), is_exported) for op, is_exported in exported.items()]
        selected = None if exported.keys() >= _ONLY_IN_FULL_BUILDS else frozenset(exported)
        return Inventory("symbols", holdings, sorted(build.ops - set(exported)), selected, notes=notes)
    files = image.find_strings(rb"(?:providers|contrib_ops)/cpu/(?:\w+/)*(\w+)\.cc\0")
    holdings = [
        Holding(file, tuple(op for op in sorted(build.ops) if _may_serve(file, op)), None, False)
        for file in files
        if not file.startswith("cpu_")
    ]
    missing = [op for op in build.ops if not image.has_string(_bare(op))]
    # Many ops are in files that are not named after them, and each may bring in another.
    return Inventory("strings", holdings, missing, strays=10 + len(build.ops), notes=notes)


def _bare(op: str) -> str:
    return op.rpartition(".")[2]


def _may_serve(file: str, op: str) -> bool:
    return file.removesuffix("_op").replace("_", "") in _bare(op).lower()


def _loadable(model: Model, build: Build) -> Loadable:
    inputs, outputs = (
        {port.name: port.name.encode() for port in ports} for ports in (model.inputs, model.outputs)
    )
    return Loadable(build.converted[model.path], inputs, outputs)


RUNTIME = Runtime(
    name="onnxruntime",
    family="onnx",
    selection_file=_CONFIG,
    select=select,
    read=read,
    inspect=inspect,
    how_to_select=f"Build with --include_ops_by_config {_CONFIG}, in an empty build folder.",
    library=Library("OrtGetApiBase", _loadable, onnxruntime_library.run),
)
