"""Per-kernel times from a TensorFlow session's step statistics."""

import re
from collections.abc import Iterator

from slim.formats.tensorflow.c_api import library
from slim.formats.tensorflow.model import TensorFlowModel
from slim.formats.tensorflow.protos import Message
from slim.graph import Feeds, RunOptions, View
from slim.graph.trace import Kernel, Trace, own_times

_BOOKKEEPING = ("", "NoOp", "Const", "_Arg", "_Retval")

# Like the other formats' imports, this keeps the runtime's own start out of a model's load time and memory.
library()


class TensorFlowTracer:
    def __init__(self, model: TensorFlowModel, view: View, options: RunOptions, feeds: Feeds) -> None:
        self._runner, self._feeds = model.runner(options), feeds
        # A node inside a function is "node@function" in the view, and "call/path/node" once inlined.
        self._nodes = {node.name.partition("@")[0]: node.name for node in reversed(view.nodes)}
        self._statistics: list[Message] = []

    def run(self) -> None:
        self._statistics.append(self._runner.trace(self._feeds).step_stats)

    def finish(self) -> Trace:
        return Trace([own_times(list(self._spans(step))) for step in self._statistics])

    def _spans(self, step: Message) -> Iterator[tuple[Kernel, float, float]]:
        for stats in (stats for device in step.dev_stats for stats in device.node_stats):
            # The label reads "name = Op(inputs)".
            op = stats.timeline_label.partition(" = ")[2].partition("(")[0]
            if op not in _BOOKKEEPING:
                kernel = Kernel(stats.node_name, op, self._sources(stats.node_name))
                start = stats.all_start_nanos + stats.op_start_rel_nanos
                yield (
                    kernel,
                    start % 10**15 / 1000,
                    (stats.op_end_rel_nanos - stats.op_start_rel_nanos) / 1000,
                )

    def _sources(self, name: str) -> tuple[str, ...]:
        """A fused kernel keeps its last node's name; other rewrites put a scope or a word before it."""
        starts = [0, *(cut.end() for cut in re.finditer("[/_]", name))]
        return tuple(self._nodes[name[at:]] for at in starts if name[at:] in self._nodes)[:1]


tracer = TensorFlowTracer
