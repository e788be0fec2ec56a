"""TensorFlow: the ops_to_register.h of its selective registration."""

import re
import shlex
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, cast

from slim.errors import InputError
from slim.graph import Model
from slim.runtimes.images import Image, total_bytes
from slim.runtimes.records import Build, Coverage, Gap, Holding, Inventory, Options, Runtime, Use
from slim.system.isolation import native

if TYPE_CHECKING:
    from slim.formats.tensorflow.model import TensorFlowModel

_HEADER = "ops_to_register.h"
# A session adds these nodes to a graph.
_ALWAYS = {("NoOp", "NoOp"), ("_Recv", "RecvOp"), ("_Send", "SendOp")}
_LONGEST_INLINED = 16
"""A compiler may turn a string this short into instructions, so its absence proves nothing."""
_KERAS = (
    "TensorFlow's C++ runtime loads no Keras file: this is for the frozen graph that `slim prune` writes."
)


def select(models: Sequence[Model], options: Options) -> Build:
    if options.source:
        raise InputError("TensorFlow's kernels are looked up in the installed version; leave out --source")
    with native("importing TensorFlow"):
        from tensorflow import __version__
        from tensorflow.python.tools import selective_registration_header_lib as generator

    uses, selected, lacking = [], set(_ALWAYS), set()
    for model in models:
        for node in _nodes(model):
            node.device = "/cpu:0"
            if (found := generator.get_ops_from_nodedef(node)) is None:
                lacking.add(node.op)
            else:
                selected.add(found)
                uses.append(Use(node.op, found[1] or "", model.path, node.name))
    # Its first line names the running program.
    _, header = generator.get_header_from_ops_and_kernels(selected, False).split("\n", 1)
    remedy = (
        f"TensorFlow {__version__} has no CPU kernel for it here. If it must run, add yours to the header."
    )
    return Build(
        uses=uses,
        gaps=[Gap(op, "custom", remedy) for op in sorted(lacking)],
        selection=f"// Written by slim kernels with TensorFlow {__version__}\n{header}\n",
        flags=(
            "Compile TensorFlow with (in Bazel each as --copt=FLAG, and the folder inside the workspace):",
            "  -DSELECTIVE_REGISTRATION -DSUPPORT_SELECTIVE_REGISTRATION -ffunction-sections -fdata-sections "
            + shlex.quote(f"-I{options.folder}"),
            "Link with: -Wl,--gc-sections -s, and export only the API",
        ),
        notes=(
            f"Kernels are matched by the names of their classes, so build TensorFlow {__version__}.",
            *(_KERAS for model in models if model.format == "keras"),
        ),
    )


def _nodes(model: Model) -> Iterator[Any]:
    """All nodes that need a kernel, which a call of one of the graph's functions does not."""
    for graph in _graphs(model):
        functions = {function.signature.name: function.node_def for function in graph.library.function}
        for nodes in (graph.node, *functions.values()):
            yield from (node for node in nodes if node.op not in functions)


def _graphs(model: Model) -> list[Any]:
    """As the runtime loads them: whole, and with a SavedModel's variables and the ops that restore them."""
    from slim.formats.tensorflow.graphdef import parse, write

    if model.format == "keras":
        return [write(cast("TensorFlowModel", model).program)]
    if model.format == "graphdef":
        return [parse(model.path, "GraphDef")]
    file = next(file for file in model.files if file.stem == "saved_model" or file == model.path)
    return [meta_graph.graph_def for meta_graph in parse(file, "SavedModel").meta_graphs]


def read(text: str) -> Coverage:
    classes = re.search(r"kNecessaryOpKernelClasses\[\] = \{(.*?)\};", text, re.DOTALL)
    names = re.findall(r'isequal\(op, "([^"]+)"\)', text)
    # The header compares class names without their spaces.
    names += [
        f"kernel {name.replace(' ', '')}" for name in re.findall(r'"([^"]+)"', classes[1] if classes else "")
    ]
    return {name: set() for name in names}


def inspect(image: Image, build: Build) -> Inventory | None:
    """A registered kernel keeps its class's name as a string, also in a stripped binary."""
    if not image.find_strings(rb"core/kernels/(\w+)_ops?\.cc"):
        return None
    needed = {(use.op, use.variant) for use in build.uses if use.variant}
    absent = {name for name in {name for _, name in needed} if not image.has_string(name)}
    templates = {_template(name) for _, name in needed if name not in absent}
    missing = [f"{op} ({name})" for op, name in needed if name in absent and len(name) > _LONGEST_INLINED]
    for found in re.finditer(rb"<CPUDevice\b", image.strings):
        start = image.strings.rfind(0, 0, found.start()) + 1
        templates.add(_template(image.strings[start : found.start()].decode(errors="replace")))
    named = image.names_in(b"10tensorflow(?:12_GLOBAL__N_1)?")
    sizes, exported = total_bytes(named), {name for name, symbol in named if symbol.is_exported}
    holdings = [
        Holding(
            template,
            tuple(sorted({op for op, name in needed if _template(name) == template})),
            sizes.get(template),
            template in exported,
        )
        for template in templates
        if template.isidentifier()
    ]
    return Inventory("strings", holdings, missing)


def _template(kernel_class: str) -> str:
    return kernel_class.partition("<")[0].rpartition("::")[2].strip()


RUNTIME = Runtime(
    name="tensorflow",
    family="tensorflow",
    selection_file=_HEADER,
    select=select,
    read=read,
    inspect=inspect,
    how_to_select=f"Compile every kernel with -DSELECTIVE_REGISTRATION: without it, {_HEADER} is never read.",
)
