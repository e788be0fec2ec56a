"""Per-kernel times in LiteRT, traced back to the model's own nodes."""

import dataclasses
import re
import time
from collections.abc import Iterator, Sequence

from ai_edge_litert.interpreter import Interpreter

from slim.errors import NativeError
from slim.formats.tflite.litert_profiler import Event, ProfiledModel
from slim.formats.tflite.model import TfliteModel
from slim.formats.tflite.ports import cut
from slim.formats.tflite.program import Program
from slim.formats.tflite.run import rooted, runtime_call, to_file
from slim.graph import Array, Feeds, Kind, Node, RunOptions, View
from slim.graph.trace import Kernel, Trace, Tracer

_PRODUCT = "product"
_PRODUCT_KINDS = (Kind.CONV, Kind.TRANSPOSED_CONV, Kind.MATMUL)
# XNNPACK's names for operators, and the ops that they serve if those do not begin with the same word.
_SERVES = {
    "convolution|fullyconnected|batchmatrixmultiply": _PRODUCT,
    "averagepooling": "averagepool|mean",
    "maxpooling": "maxpool",
    "clamp": "relu|maximum|minimum",
    "multiply": "mul",
    "subtract": "sub",
    "divide": "div",
    "sigmoid": "logistic",
    "gelu": "gelu",
    "negate": "neg",
    "squareroot": "r?sqrt",
    "constantpad": "pad",
    "convert": "(de)?quantize|cast",
    "slice": "(strided)?slice",
    "copy|reshape|dims": "reshape|squeeze|expanddims|concatenation|split",
}


def tracer(model: TfliteModel, view: View, options: RunOptions, feeds: Feeds) -> Tracer:
    if options.provider == "micro":
        raise NativeError("TFLite Micro's Python package has no profiler")
    program, fed = rooted(model.program, model.entry.index), {p.tensor: feeds[p.name] for p in model.inputs}
    # Stored sizes become those of the data, so that the runtime plans for them as it loads.
    main = program.subgraphs[0]
    sized = (
        dataclasses.replace(tensor, shape=view.tensors[name].shape, signature=())  # type: ignore[arg-type]
        for name, tensor in main.tensors.items()
        if tensor.signature and view.tensors[name].size is not None
    )
    program = program.with_subgraph(0, main.with_tensors(sized))
    try:
        return _WholeTracer(program, view, options.threads, fed)
    except NativeError:
        # A handle to a variable or a table cannot be passed from one model to the next.
        handles = {name for name, tensor in main.tensors.items() if tensor.dtype == "resource"}
        varying = _varying(view)
        nodes = [node for node in varying if handles.isdisjoint(node.inputs + node.outputs)]
        produced = {name for node in varying for name in node.outputs if name}
        taps = tuple(dict.fromkeys(name for node in nodes for name in node.inputs if name in produced))
        values = model.runner(RunOptions(taps=taps)).run(feeds)
        return _PiecewiseTracer(program, nodes, options.threads, fed | {name: values[name] for name in taps})


def _varying(view: View) -> list[Node]:
    """The nodes that do more than unpack weights, which XNNPACK does once while it loads."""
    fixed = {name for name, tensor in view.tensors.items() if tensor.constant and not tensor.is_state}
    nodes = []
    for node in view.graph.nodes:
        if node.op in ("DEQUANTIZE", "DENSIFY") and fixed.issuperset(node.reads):
            fixed.update(node.outputs)
        else:
            nodes.append(node)
    return nodes


class _WholeTracer:
    def __init__(self, program: Program, view: View, threads: int, fed: dict[str, Array]) -> None:
        main = program.subgraphs[0]
        self._model = ProfiledModel(
            to_file(program), threads, [fed[x] for x in main.inputs], len(main.outputs)
        )
        if any(node.subgraphs and node.op != "CALL_ONCE" for node in view.graph.nodes):
            raise NativeError("XNNPACK does not say in which subgraph an operator ran")
        self._model.run()  # only the first run initializes variables
        self._runs = [self._model.run()]
        self._kernels = list(_kernels(self._runs[0], view))

    def run(self) -> None:
        self._runs.append(self._model.run())

    def finish(self) -> Trace:
        times = ([_microseconds(e) for e in run] for run in self._runs)
        runs = [dict(zip(self._kernels, run, strict=True)) for run in times]
        return Trace(runs, ("XNNPACK's operators are matched to the model's nodes by type and order.",))


def _microseconds(event: Event) -> float:
    """XNNPACK rounds down to whole microseconds, but a reshape in place really takes none."""
    return event.microseconds + (0.5 if event.is_delegated and "Reshape" not in event.tag else 0)


def _kernels(events: list[Event], view: View) -> Iterator[Kernel]:
    nodes = view.graph.nodes
    waiting = _in_delegated_order(
        view, [nodes[e.node] for e in events if not e.is_delegated and e.node < len(nodes)]
    )
    families = [_family(event.tag) if event.is_delegated else "" for event in events]
    if families.count(_PRODUCT) != sum(map(_is_product, waiting)):
        raise NativeError("XNNPACK has merged or split layers")
    at = 0
    last: tuple[str, ...] = ()
    for index, (event, family) in enumerate(zip(events, families, strict=True)):
        if not event.is_delegated:
            yield Kernel(
                str(index), event.tag, tuple(node.name for node in nodes[event.node : event.node + 1])
            )
            continue
        product = next((step for step in range(at, len(waiting)) if _is_product(waiting[step])), len(waiting))
        alike = (step for step in range(at, product) if re.match(family, _letters(waiting[step].op)))
        found = product if family == _PRODUCT else next(alike, None)
        if found is not None:
            at, last = found + 1, (waiting[found].name,)
        # One without a node of its own prepares the next product's input, or ends the node before it.
        prepares = found is None and (event.tag.startswith("Convert") or not last) and product < len(waiting)
        yield Kernel(str(index), event.tag, (waiting[product].name,) if prepares else last)


def _in_delegated_order(view: View, builtin: Sequence[Node]) -> list[Node]:
    """XNNPACK keeps the file's order, but runs a node once the built-in kernels before it have run."""
    positions = {node.name: position for position, node in enumerate(builtin, 1)}
    ready: dict[str, int] = {}
    stages = {}
    for node in view.graph.nodes:
        stages[node.name] = positions.get(node.name) or max((ready.get(x, 0) for x in node.reads), default=0)
        ready |= dict.fromkeys(node.outputs, stages[node.name])
    return sorted(
        (node for node in _varying(view) if node.name not in positions), key=lambda n: stages[n.name]
    )


def _letters(text: str) -> str:
    return re.sub("[^a-z]", "", text.lower())


def _family(tag: str) -> str:
    """A pattern for the ops that an operator such as "Max Pooling (NHWC, F32)" may stand for."""
    name = _letters(tag.partition("(")[0])
    return next((ops for pattern, ops in _SERVES.items() if re.search(pattern, name)), name)


def _is_product(node: Node) -> bool:
    return node.kind in _PRODUCT_KINDS or "convolution" in node.op.lower()


class _PiecewiseTracer:
    """Runs each node as a model of its own, for models that LiteRT's profiler cannot take or explain."""

    def __init__(self, program: Program, nodes: list[Node], threads: int, values: dict[str, Array]) -> None:
        main = program.subgraphs[0]
        self._pieces: dict[Kernel, tuple[Interpreter, list[tuple[int, Array]]]] = {}
        self._runs: list[dict[Kernel, float]] = []
        for node in (node for node in nodes if node.outputs):
            inputs = [name for name in dict.fromkeys(node.inputs) if name in values]
            piece = cut(main, inputs, node.outputs, keep_effects=False)
            path = to_file(rooted(program.with_subgraph(0, piece), 0))
            with runtime_call(f"loading node {node.name!r} in LiteRT"):
                interpreter = Interpreter(model_path=path, num_threads=threads)
                fed = [(list(piece.tensors).index(name), values[name]) for name in piece.inputs]
                for index, value in fed:
                    interpreter.resize_tensor_input(index, value.shape)
                interpreter.allocate_tensors()
            self._pieces[Kernel(node.name, node.op, (node.name,))] = (interpreter, fed)

    def run(self) -> None:
        times = {}
        with runtime_call("timing nodes in LiteRT"):
            for kernel, (interpreter, fed) in self._pieces.items():
                for index, value in fed:
                    interpreter.set_tensor(index, value)
                start = time.perf_counter()
                interpreter.invoke()
                times[kernel] = (time.perf_counter() - start) * 1e6
        self._runs.append(times)

    def finish(self) -> Trace:
        return Trace(
            self._runs, ("LiteRT's profiler cannot follow this model, so each node was timed alone.",)
        )
