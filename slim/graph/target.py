"""Where a model will run, as data. Each format states one `Target` per name that it supports."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from slim.graph.changes import Grid


@dataclass(frozen=True)
class Target:
    name: str
    """cpu, mobile, mcu or gpu."""
    timed_on_host: bool
    """Timings on this machine say something about the target, so they may decide."""
    integer_only: bool = False
    static_ops: frozenset[str] = frozenset()
    """Ops with an int8 kernel."""
    wide_ops: frozenset[str] = frozenset()
    """Ops with a kernel for 16-bit activations and int8 weights."""
    dynamic_ops: frozenset[str] = frozenset()
    """Layers with a kernel that quantizes its float input while running."""
    fixed_grids: Mapping[tuple[str, int], Grid] = field(default_factory=dict)
    """By (op, bits): the output grid that the kernel demands."""
    per_tensor_ops: frozenset[str] = frozenset()
    """Layers whose integer kernel takes one scale for the whole weight."""
    pair_limit: int | None = None
    """The bound on |w[2k] + w[2k+1]| along (*kernel, channel), for kernels that add two products in
    16 bits. Depthwise kernels never do."""
    maps_inputs: bool = False
    """Lowering can apply `Plan.input_maps`."""
    scales_inputs: bool = False
    """Lowering can apply `QuantizedWeight.input_scales`, at no cost in speed."""
    weight_bits: tuple[int, ...] = (8, 16)
    """The widths in which constants can be stored: 4 and 8 as integers, 16 as float16."""
