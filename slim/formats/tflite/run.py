"""Running a model in LiteRT's interpreter with its default delegate, XNNPACK."""

import contextlib
import dataclasses
import re
import struct
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import ai_edge_litert
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from slim.errors import NativeError, first_line
from slim.formats.feeds import checked_feed
from slim.formats.tflite.program import Program, Subgraph
from slim.formats.tflite.write import encode
from slim.graph import Array, Feeds, Port
from slim.system.isolation import native, scratch_folder

# Their state lies outside the tensors that the interpreter can reset.
_HIDDEN_STATE = ("ASSIGN_VARIABLE", "RANDOM_UNIFORM", "RANDOM_STANDARD_NORMAL", "MULTINOMIAL")


def rooted(program: Program, index: int) -> Program:
    """Only what one subgraph needs, with that subgraph first, where every runtime looks for it."""
    alone = program.with_subgraphs(program.reachable([index]))
    return dataclasses.replace(alone, signatures=(), archive=program.archive[:0])


def with_valid_axes(graph: Subgraph) -> Subgraph:
    """Old converters gave a bias the channel axis of its weight, which LiteRT has come to reject."""
    repaired = [
        dataclasses.replace(tensor, quantization=dataclasses.replace(tensor.quantization, axis=0))
        for tensor in graph.tensors.values()
        if tensor.quantization and tensor.quantization.axis and len(tensor.shape) == 1
    ]
    return graph.with_tensors(repaired) if repaired else graph


def to_file(program: Program) -> Path:
    path = scratch_folder() / "model.tflite"
    with path.open("wb") as file:
        file.writelines(encode(program))
    return path


@contextlib.contextmanager
def runtime_call(activity: str) -> Iterator[None]:
    """Both runtimes report a refusal as a built-in error. Micro also reads the file in Python."""
    try:
        with native(activity):
            yield
    except (RuntimeError, ValueError, struct.error) as error:
        reason = first_line(error)
        if missing := re.search(r"unresolved custom op: (\S+?)\.?(\s|$)|\((Flex\w+)\)", str(error)):
            reason = (
                f"it has no kernel for the custom op {missing[1] or missing[3]}; "
                "cut that off with --input or --output"
            )
        raise NativeError(f"{activity} failed: {reason}") from error


def prepared_shapes(path: Path) -> list[list[tuple[int, ...]]]:
    """The shape of each tensor of each subgraph once LiteRT has planned its memory."""
    with runtime_call("sizing the tensors in LiteRT"):
        plain = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
        interpreter = Interpreter(model_path=path, experimental_op_resolver_type=plain)
        interpreter.allocate_tensors()
        graphs = [
            {
                entry["index"]: tuple(entry["shape"].tolist())
                for entry in interpreter.get_tensor_details(index)
            }
            for index in range(interpreter.num_subgraphs())
        ]
    return [[shapes.get(at, ()) for at in range(max(shapes, default=-1) + 1)] for shapes in graphs]


class LitertRunner:
    runtime = f"LiteRT {ai_edge_litert.__version__}"

    def __init__(
        self,
        program: Program,
        source: Path | bytes,
        label: str,
        inputs: Sequence[Port],
        outputs: Mapping[str, str],
        keeps_state: bool = False,
        **settings: Any,
    ) -> None:
        """Runs the first subgraph of `program`, which `source` holds. `outputs` maps names to tensors."""
        numbers = {name: at for at, name in enumerate(program.subgraphs[0].tensors)}
        self._inputs = [(port, numbers[port.tensor]) for port in inputs]
        self._outputs = {name: numbers[tensor] for name, tensor in outputs.items()}
        self._declared = {number: program.tensors[port.tensor].shape for port, number in self._inputs}
        self._resets = not keeps_state and any(tensor.is_variable for tensor in program.tensors.values())
        self._reloads = not keeps_state and any(op.type in _HIDDEN_STATE for op in program.operators())
        self._settings = {"model_path" if isinstance(source, Path) else "model_content": source, **settings}
        self._label = label
        self._load()

    def _load(self) -> None:
        with runtime_call(f"loading {self._label} in LiteRT"):
            self._interpreter = Interpreter(**self._settings)
            self._shapes, self._is_allocated, self._is_used = dict(self._declared), False, False
            # Stored sizes need not be valid where they are free, so such a model waits for its data.
            if not any(None in (port.dims or ())[1:] for port, _ in self._inputs):
                self._interpreter.allocate_tensors()
                self._is_allocated = True

    def run(self, feeds: Feeds) -> dict[str, Array]:
        values = {number: checked_feed(port, feeds) for port, number in self._inputs}
        if self._is_used and self._reloads:
            self._load()
        interpreter, self._is_used = self._interpreter, True
        with runtime_call(f"running {self._label} in LiteRT"):
            for number, value in values.items():
                if value.shape != self._shapes[number]:
                    self._is_allocated = False
                    interpreter.resize_tensor_input(number, value.shape)
                    self._shapes[number] = value.shape
            if not self._is_allocated:
                interpreter.allocate_tensors()
                self._is_allocated = True
            if self._resets:
                interpreter.reset_all_variables()
            for number, value in values.items():
                interpreter.set_tensor(number, value)
            interpreter.invoke()
            return {name: interpreter.get_tensor(number) for name, number in self._outputs.items()}
