"""What every format offers."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol, TypeAlias

from slim.graph.changes import Edits, Plan
from slim.graph.target import Target
from slim.graph.tensor import Array, Port
from slim.graph.view import View

Feeds: TypeAlias = Mapping[str, Array]


@dataclass(frozen=True)
class Selection:
    """The user's choice of ends and sizes: --input, --output, --signature, --shape and --dim."""

    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    signature: str | None = None
    shapes: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    dims: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class RunOptions:
    threads: int = 1
    taps: tuple[str, ...] = ()
    """Tensors of the main graph to return besides the outputs, constant-valued ones included."""
    provider: str | None = None
    """An ONNX Runtime execution provider, or "micro" for TFLite Micro; None for the default CPU runtime."""
    taps_only: bool = False
    """Load and run only what the taps need. They depend on no input, so `run({})` returns just them."""
    keeps_state: bool = False
    """Each run continues from the state that the last one left, as a deployed model's do. For timing."""


class Runner(Protocol):
    """A loaded model. A refusal by the runtime raises `NativeError`; feeds that do not fit, `InputError`."""

    @property
    def runtime(self) -> str:
        """Name and version, such as "ONNX Runtime 1.32.0"."""

    def run(self, feeds: Feeds) -> dict[str, Array]:
        """Inputs by port name, in the ports' own types, to outputs by port name and taps by tensor name.

        Shapes may change between calls. Each call starts from the initial state. Inputs with a default
        may be left out. The arrays returned stay valid.
        """


class Model(Protocol):
    """An immutable native model. Changes return a copy that shares unchanged weights with it."""

    @property
    def format(self) -> str:
        """onnx, tflite, graphdef, savedmodel or keras."""

    @property
    def path(self) -> Path:
        """The file or folder that it, or the model it was derived from, was opened from."""

    @property
    def files(self) -> tuple[Path, ...]:
        """Every file that `path` consists of, side files included."""

    @property
    def inputs(self) -> tuple[Port, ...]: ...

    @property
    def outputs(self) -> tuple[Port, ...]: ...

    @property
    def signatures(self) -> tuple[str, ...]:
        """Names of the entry points, the selected one first; () if the model names none."""

    def with_signature(self, name: str) -> "Model":
        """The same model with another entry point selected."""

    def view(self, shapes: Mapping[str, Sequence[int]] | None = None) -> View:
        """The view for input shapes by port name, which override the selection's. Runs nothing."""

    def symbolic_view(self) -> View:
        """The view that holds for every input the model accepts: free sizes stay None, the batch too."""

    def target(self, name: str | None) -> Target:
        """The named target, or the format's default."""

    def edited(self, edits: Edits) -> "Model": ...

    def tidied(self) -> "Model":
        """Without what only this format knows to be needless for inference; outputs are unchanged."""

    def lowered(self, plan: Plan, target: Target) -> "Model": ...

    def runner(self, options: RunOptions) -> Runner: ...

    def stored_bytes(self) -> int:
        """The total size of what `save` would write."""

    def save(self, path: Path) -> None:
        """Write to `path`, and any side files next to it. Callers make that atomic."""
