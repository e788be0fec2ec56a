"""Per-kernel times from ONNX Runtime's profiler, traced back to the model's own nodes."""

import functools
import json
import re
import statistics
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from slim.errors import NativeError
from slim.formats.onnx.model import OnnxModel
from slim.formats.onnx.proto import pb, walk
from slim.formats.onnx.providers import open_session, short_name
from slim.formats.onnx.run import OnnxRunner, ort
from slim.graph import Feeds, RunOptions, View
from slim.graph.trace import Kernel, Trace, own_times
from slim.system.isolation import native, scratch_folder

Event = dict[str, Any]

# The runtime adds these to change layout or device; their outputs may carry a user's tensor name.
_MOVES = ("ReorderInput", "ReorderOutput", "Transpose", "MemcpyFromHost", "MemcpyToHost")
_WIDENED = "InsertedPrecisionFreeCast_"  # before the names of float16 tensors that it keeps in float32
_PROBE_NODES = 200
_PROBE_RUNS = 15


class OnnxTracer:
    def __init__(self, model: OnnxModel, view: View, options: RunOptions, feeds: Feeds) -> None:
        self._view, self._options, self._feeds = view, options, feeds
        self._optimized = scratch_folder() / "optimized.onnx"
        try:
            self._runner = OnnxRunner(model, options, self._profile_and_save)
        except NativeError:
            # A provider that compiles parts of the graph cannot save it, so only kernel names are left.
            self._optimized.unlink(missing_ok=True)
            self._runner = OnnxRunner(model, options, _profile)
        self._outputs: Feeds = {}

    def _profile_and_save(self, settings: Any) -> None:
        _profile(settings)
        settings.optimized_model_filepath = str(self._optimized)
        key = "session.optimized_model_external_initializers"
        settings.add_session_config_entry(f"{key}_file_name", "weights")

    def run(self) -> None:
        self._outputs = self._runner.run(self._feeds)

    def finish(self) -> Trace:
        events = _events(self._runner.session)
        sources = _sources(self._optimized, self._view)
        inside, between = _profiler_overhead()

        def kernel(event: Event) -> Kernel:
            name, op = event["name"].removesuffix("_kernel_time"), event["args"]["op_name"]
            provider = short_name(event["args"]["provider"])
            return Kernel(name, op, sources(name, op), provider, op.startswith("Memcpy"))

        runs = [
            own_times([(kernel(e), e["ts"], e["dur"]) for e in run], inside, between) for run in _runs(events)
        ]
        notes = ["The profiler's own cost, measured on empty kernels, is taken off each kernel."]
        if short_name(self._options.provider or "cpu") == "cpu":
            return Trace(runs, tuple(notes))
        notes.append("A device works in the background, so its layers show the time to queue them.")
        return Trace(runs, tuple(notes), _port_copy_ms(self._feeds, self._outputs, self._options.provider))


tracer = OnnxTracer


def _profile(settings: Any) -> None:
    settings.enable_profiling = True
    settings.profile_file_prefix = str(scratch_folder() / "profile")


def _events(session: Any) -> list[Event]:
    # Node names go into the file as they are, control characters included.
    return json.loads(Path(session.end_profiling()).read_text("utf-8", errors="replace"), strict=False)


def _runs(events: list[Event]) -> Iterator[list[Event]]:
    kernels = []
    for event in events:
        if event["cat"] == "Node" and event["name"].endswith("_kernel_time"):
            kernels.append(event)
        elif event["name"] == "model_run":
            yield kernels
            kernels = []


def _sources(optimized: Path, view: View) -> Callable[[str, str], tuple[str, ...]]:
    """From a kernel's name and op to the nodes that it is named after or whose outputs it writes."""
    graph = pb.ModelProto.FromString(optimized.read_bytes() if optimized.exists() else b"").graph
    kernels = {node.name: node for inner in walk(graph) for node in inner.node}
    readers = {name: node for node in kernels.values() for name in node.input if name}
    nodes = {node.name for node in view.nodes}

    def named_after(name: str) -> list[str]:
        """Fusions append to a node's name, and the blocked layout to that of its output."""
        tensor = name.partition("_nchwc")[0].removeprefix(_WIDENED)
        if "_nchwc" in name and tensor in view.producers:
            return [view.producers[tensor].name]
        stems = (name[: cut.start()] for cut in reversed(list(re.finditer("[_/]|$", name))))
        return [stem for stem in stems if stem in nodes][:1]

    @functools.cache
    def sources(name: str, op: str) -> tuple[str, ...]:
        if op in _MOVES:
            return (name,) if name in nodes else ()
        outputs = kernels[name].output if name in kernels else ()
        written = (output.removeprefix(_WIDENED) for output in outputs)
        found = named_after(name) + [view.producers[x].name for x in written if x in view.producers]
        if not found and outputs and outputs[0] in readers:
            # One node has become several kernels, of which only the last writes its output.
            return sources(readers[outputs[0]].name, readers[outputs[0]].op_type)
        return tuple(dict.fromkeys(found))

    return sources


def _probe(graph: pb.GraphProto, provider: str | None, profiled: bool = False) -> Any:
    model = pb.ModelProto(ir_version=8, graph=graph, opset_import=[pb.OperatorSetIdProto(version=17)])
    settings = ort.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    if profiled:
        _profile(settings)
    return open_session(ort, model.SerializeToString(), settings, provider)


def _add_port(ports: Any, name: str) -> None:
    ports.add(name=name).type.tensor_type.elem_type = pb.TensorProto.FLOAT


def _median_seconds(session: Any, feeds: Feeds) -> float:
    times = []
    for _ in range(_PROBE_RUNS):
        start = time.perf_counter()
        with native("measuring ONNX Runtime's own costs"):
            session.run(None, feeds)
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _profiler_overhead() -> tuple[float, float]:
    """The microseconds that profiling adds inside a kernel that does next to nothing, and after it."""
    graph = pb.GraphProto(name="probe")
    for at in range(_PROBE_NODES):
        graph.node.add(op_type="Add", input=[f"x{at}", "x0"], output=[f"x{at + 1}"])
    _add_port(graph.input, "x0")
    _add_port(graph.output, f"x{_PROBE_NODES}")
    feeds, profiled = {"x0": np.zeros((1, 1, 1, 1), np.float32)}, _probe(graph, None, profiled=True)
    plain = _median_seconds(_probe(graph, None), feeds) * 1e6
    whole = _median_seconds(profiled, feeds) * 1e6
    traced = statistics.median(sum(event["dur"] for event in run) for run in _runs(_events(profiled)))
    return max(traced - plain, 0) / _PROBE_NODES, max(whole - traced, 0) / _PROBE_NODES


def _port_copy_ms(feeds: Feeds, outputs: Feeds, provider: str | None) -> float:
    """Times a graph that only takes in and hands back as many bytes as the model does."""
    taken, given = (max(sum(x.nbytes for x in side.values()) // 4, 1) for side in (feeds, outputs))
    graph = pb.GraphProto(name="probe")
    for name, value in (("start", 0), ("end", 1), ("size", given)):
        graph.initializer.add(name=name, data_type=pb.TensorProto.INT64, dims=[1], int64_data=[value])
    graph.node.add(op_type="Slice", input=["x", "start", "end"], output=["first"])
    graph.node.add(op_type="Expand", input=["first", "size"], output=["y"])
    _add_port(graph.input, "x")
    _add_port(graph.output, "y")
    return _median_seconds(_probe(graph, provider), {"x": np.zeros(taken, np.float32)}) * 1000
