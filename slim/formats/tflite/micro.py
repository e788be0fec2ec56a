"""Running a model in TFLite Micro, the runtime of microcontrollers, through its Python wheel."""

import contextlib
import importlib.util
import math
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from slim.errors import InputError, NativeError
from slim.formats.feeds import checked_feed
from slim.formats.tflite.program import Program
from slim.formats.tflite.run import runtime_call
from slim.graph import Array, Feeds, Port

NOT_INSTALLED = "TFLite Micro is not installed; add it with `pip install '.[micro]'` in slim's folder"


@dataclass(frozen=True)
class MicroArena:
    """Bytes, as Micro reports them on this host. A 32-bit device's pointers make `overhead` smaller."""

    total: int
    tensors: int
    """Activations and scratch buffers."""
    overhead: int
    """What lasts between runs: bookkeeping, kernels' parameters and state."""


def is_installed() -> bool:
    return importlib.util.find_spec("tflite_micro") is not None


class MicroRunner:
    def __init__(
        self,
        program: Program,
        data: bytes,
        label: str,
        inputs: Sequence[Port],
        outputs: Mapping[str, str],
        keeps_state: bool,
    ) -> None:
        """Runs the first subgraph of `program`, which `data` holds. `outputs` leads from names to tensors."""
        if not is_installed():
            raise InputError(NOT_INSTALLED)
        import tflite_micro

        graph = program.subgraphs[0]
        self.runtime = f"TFLite Micro {tflite_micro.__version__}"
        self._label = label
        self._inputs = [
            (port, graph.inputs.index(port.tensor), graph.tensors[port.tensor].shape) for port in inputs
        ]
        self._outputs = {name: graph.outputs.index(tensor) for name, tensor in outputs.items()}
        self._resets = not keeps_state and any(
            tensor.is_variable or tensor.dtype == "resource" for tensor in program.tensors.values()
        )
        # Far more than any plan needs. Pages that Micro leaves alone cost nothing.
        elements = sum(
            math.prod(tensor.shape) + 256 for tensor in program.tensors.values() if not tensor.data
        )
        arena_size = min(16 * elements + 8 * len(data) + 2**20, 2**31 - 1)
        with (
            _explained(f"TFLite Micro cannot load {label}"),
            runtime_call(f"loading {label} in TFLite Micro"),
        ):
            self._interpreter = tflite_micro.runtime.Interpreter.from_bytes(data, arena_size=arena_size)
        self._has_run = False

    def run(self, feeds: Feeds) -> dict[str, Array]:
        interpreter = self._interpreter
        # A kernel refuses a type in its first run. Later ones may be timed, so they are not listened to.
        listener = (
            contextlib.nullcontext()
            if self._has_run
            else _explained(f"TFLite Micro cannot run {self._label}")
        )
        self._has_run = True
        with listener, runtime_call(f"running {self._label} in TFLite Micro"):
            if self._resets:
                interpreter.reset()
            for port, position, shape in self._inputs:
                values = checked_feed(port, feeds)
                if values.shape != shape:
                    raise InputError(
                        f"TFLite Micro cannot resize input {port.name!r} from {list(shape)} to "
                        f"{list(values.shape)}; convert the model with that size fixed"
                    )
                interpreter.set_input(np.require(values, requirements="C"), position)
            interpreter.invoke()
            return {name: np.array(interpreter.get_output(at)) for name, at in self._outputs.items()}

    def arena(self) -> MicroArena:
        with _printed() as lines:
            self._interpreter.print_allocations()
        sizes = dict(re.findall(r"Arena allocation (total|head|tail) (\d+) bytes", "\n".join(lines)))
        return MicroArena(int(sizes["total"]), int(sizes["head"]), int(sizes["tail"]))


@contextlib.contextmanager
def _explained(failure: str) -> Iterator[None]:
    """Micro's exceptions say only that it failed; the cause is printed."""
    try:
        with _printed() as lines:
            yield
    except NativeError as error:
        if not lines:
            raise
        raise NativeError(f"{failure}: {' '.join(lines[:2])}") from error


@contextlib.contextmanager
def _printed() -> Iterator[list[str]]:
    """Afterwards, the list holds the lines that native code wrote to standard error."""
    lines: list[str] = []
    sys.stderr.flush()
    with tempfile.TemporaryFile() as file:
        original = os.dup(2)
        os.dup2(file.fileno(), 2)
        try:
            yield lines
        finally:
            os.dup2(original, 2)
            os.close(original)
            file.seek(0)
            lines += filter(None, map(str.strip, file.read().decode(errors="replace").splitlines()))
