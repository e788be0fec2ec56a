"""Runs a program in a TensorFlow session on the CPU."""

import contextlib
import re
from collections.abc import Iterator, Sequence

from slim.errors import InputError, NativeError
from slim.formats.feeds import checked_feed
from slim.formats.tensorflow import graphdef
from slim.formats.tensorflow.c_api import NativeGraph, Output, Session, library
from slim.formats.tensorflow.program import VARIABLES, Program, identity, split
from slim.formats.tensorflow.protos import Message, message
from slim.formats.tensorflow.safety import check_runnable
from slim.graph import Array, Feeds, Port, RunOptions
from slim.graph.names import fresh_name
from slim.system.isolation import native

_CHANNELS_FIRST = (b"NCHW", b"NCDHW")


class TensorFlowRunner:
    def __init__(
        self,
        program: Program,
        inputs: Sequence[Port],
        options: RunOptions,
        name: str,
        allowed: Sequence[str] = (),
    ) -> None:
        """`allowed` names op types that may run although they read files."""
        if options.provider is not None:
            raise InputError(
                f"--provider {options.provider} does not apply to {name}, which runs in TensorFlow"
            )
        main, self._name = program.main, name
        self._inputs = () if options.taps_only else inputs
        fetches = {} if options.taps_only else dict(zip(program.output_names, main.outputs, strict=True))
        fetches |= {tap: tap for tap in options.taps}
        main = main.changed(inputs=(), effects=()) if options.taps_only else main
        main = main.changed(outputs=tuple(fetches.values()))
        program = program.changed(main).trimmed()
        check_runnable(program, allowed)
        variables = [op.name for op in program.main.ops.values() if op.type in VARIABLES]
        if variables and not main.effects:
            raise InputError(
                f"{name} is not frozen: variable {variables[0]!r} has no value in it; "
                "freeze the graph or give its SavedModel"
            )
        config = message("ConfigProto")(
            intra_op_parallelism_threads=options.threads,
            # A negative count runs ops on the caller's thread.
            inter_op_parallelism_threads=-1,
            device_count={"GPU": 0},
        )
        ops = (op for body in program.bodies.values() for op in body.ops.values())
        if any(op.get("data_format") in _CHANNELS_FIRST for op in ops):
            # Most CPU kernels lack this layout. TensorFlow can change it, but not in an op that is fetched.
            rewrites = config.graph_options.rewrite_options
            rewrites.cpu_layout_conversion, rewrites.min_graph_nodes = rewrites.NCHW_TO_NHWC, -1
            program, fetches = _behind_identities(program, fetches)
        with self._reporting("loading"):
            self._graph = NativeGraph(graphdef.write(program))
            self._session = Session(self._graph, config)
        self._results = fetches
        self._fed = {port.tensor: self._output(port.tensor) for port in self._inputs}
        # A session refuses to fetch what it is fed.
        self._fetched = {
            tensor: self._output(tensor) for tensor in fetches.values() if tensor not in self._fed
        }
        self._setup = [self._graph.operation(effect) for effect in main.effects]
        self._resets = bool(variables) and not options.keeps_state

    @property
    def runtime(self) -> str:
        return f"TensorFlow {library().TF_Version().decode()}"

    def run(self, feeds: Feeds) -> dict[str, Array]:
        return self._run(feeds, None)

    def trace(self, feeds: Feeds) -> Message:
        """The RunMetadata of one run: each op's timing, and the graph as it was optimized."""
        metadata = message("RunMetadata")()
        self._run(feeds, metadata)
        return metadata

    def _run(self, feeds: Feeds, trace: Message | None) -> dict[str, Array]:
        values = {port.tensor: checked_feed(port, feeds) for port in self._inputs}
        with self._reporting("running"):
            if self._setup:
                self._session.run([], [], self._setup)
                # Tables are filled once; variables start each run from their saved values.
                self._setup = self._setup if self._resets else []
            fed = [(output, values[tensor]) for tensor, output in self._fed.items()]
            results = self._session.run(fed, list(self._fetched.values()), trace=trace)
        values |= zip(self._fetched, results, strict=True)
        return {name: values[tensor] for name, tensor in self._results.items()}

    def _output(self, tensor: str) -> Output:
        name, index = split(tensor)
        return Output(self._graph.operation(name), index)

    @contextlib.contextmanager
    def _reporting(self, activity: str) -> Iterator[None]:
        try:
            with native(f"{activity} {self._name} in TensorFlow"):
                yield
        except NativeError as error:
            reason = re.sub(r"\{\{(?:function_)?node ([^}]+)\}\}", r"\1", str(error))
            raise NativeError(f"TensorFlow failed {activity} {self._name}: {reason}") from error


def _behind_identities(program: Program, fetches: dict[str, str]) -> tuple[Program, dict[str, str]]:
    main, taken = program.main, set(program.main.ops)
    ends = {
        name: identity(fresh_name("fetched", taken), tensor, program.type_of(main, tensor))
        for name, tensor in fetches.items()
    }
    changed = program.changed(main.changed([*main.ops.values(), *ends.values()]))
    return changed, {name: op.name for name, op in ends.items()}
