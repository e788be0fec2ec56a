"""What `slim analyze` reports. A figure that cannot be known is None, with its reason in `unknown`."""

from dataclasses import dataclass, field
from pathlib import Path

from slim.analyzer.memory import ActivationMemory
from slim.graph import Shape


@dataclass(frozen=True, slots=True)
class TensorSummary:
    name: str
    dtype: str
    shape: Shape | None
    bytes: int | None


@dataclass(frozen=True, slots=True)
class TypeSummary:
    dtype: str
    parameters: int
    bytes: int


@dataclass(frozen=True, slots=True)
class OpSummary:
    op: str
    count: int
    dtypes: tuple[str, ...]
    """Of its outputs."""
    parameter_bytes: int
    macs: int | None


@dataclass(frozen=True, slots=True)
class LayerSummary:
    name: str
    op: str
    output: TensorSummary | None
    parameters: int
    """Those that no earlier node uses."""
    parameter_bytes: int
    macs: int | None
    live_bytes: int | None
    """All activations that are live while it runs; None also for a node that is folded or fused away."""


@dataclass(frozen=True)
class Finding:
    kind: str
    message: str
    bytes: int
    """What acting on it would save; for a risk, the weights that it concerns."""
    command: str
    tensors: tuple[str, ...]
    is_estimate: bool = False


@dataclass(frozen=True)
class MicroArena:
    tensor_arena_bytes: int
    overhead_bytes: int
    """State and bookkeeping, for a 64-bit host."""
    total_bytes: int
    is_measured: bool


@dataclass(frozen=True)
class Fit:
    memory_bytes: int
    fits: bool | None
    largest_batch: int | None
    """None for a fixed batch."""
    instances: int | None
    """How many can run at once, each with its own weights."""


@dataclass(frozen=True)
class Analysis:
    path: Path
    format: str
    file_bytes: int
    """Side files included."""
    gzip_bytes: int
    gzip_is_estimate: bool
    parameters: int
    parameter_bytes: int
    """As stored."""
    parameters_by_type: tuple[TypeSummary, ...]
    macs: int | None
    known_macs: int
    """A lower bound where `macs` is unknown, and otherwise equal to it."""
    activation_peak_bytes: int | None
    known_peak_bytes: int
    """A lower bound where the peak is unknown, and otherwise equal to it."""
    peak_node: str | None
    peak_tensors: tuple[TensorSummary, ...]
    """The largest of those that are live at the peak."""
    arena_bytes: int | None
    state_bytes: int | None
    working_bytes: int | None
    """The arena and the state: what --max-memory limits."""
    weight_ram_bytes: int | None
    """Weights once loaded; 0 on a microcontroller, which reads them from flash."""
    ram_bytes: int | None
    micro: MicroArena | None
    ops: dict[str, int]
    op_summaries: tuple[OpSummary, ...]
    inputs: tuple[TensorSummary, ...]
    outputs: tuple[TensorSummary, ...]
    largest_weights: tuple[TensorSummary, ...]
    largest_activations: tuple[TensorSummary, ...]
    findings: tuple[Finding, ...]
    unknown: dict[str, str]
    """By field name, why it is None."""
    notes: tuple[str, ...]
    fit: Fit | None = None
    layers: tuple[LayerSummary, ...] | None = None
    """Only when asked for, as are the next two."""
    weights: tuple[TensorSummary, ...] = field(default=(), repr=False)
    memory: ActivationMemory | None = field(default=None, repr=False)


@dataclass(frozen=True)
class SideBySide:
    models: tuple[Analysis, ...]
    file_bytes: int
    parameters: int
    macs: int | None
    shared_arena_bytes: int | None
    ram_in_turn_bytes: int | None
    """All loaded, and running one at a time in one arena."""
    ram_concurrent_bytes: int | None
    memory_bytes: int | None
    fits_in_turn: bool | None
    fits_concurrently: bool | None
