"""Changes that algorithms decide on the view and that a format applies to its native model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np

from slim.graph.tensor import Array


@dataclass(frozen=True, slots=True)
class LayerEdit:
    """Gives one layer its own new weight and bias; a layer that had no bias gets one."""

    weight: Array
    """In the stored layout."""
    bias: Array | None
    output: str
    """The tensor that the layer now produces: its own, or that of the last node folded into it."""
    clamp: tuple[float, float] | None = None
    """An activation that the last folded node had fused into it."""


@dataclass(frozen=True)
class Edits:
    """Changes that keep the model's outputs. Constants left without a reader are dropped."""

    removed: frozenset[str] = frozenset()
    """Nodes."""
    aliases: Mapping[str, str] = field(default_factory=dict)
    """Readers of each key read its value instead, which is never a key. Ports keep their names."""
    constants: Mapping[str, Array] = field(default_factory=dict)
    """Tensors that become constants with these values; their producers are in `removed`."""
    layers: Mapping[str, LayerEdit] = field(default_factory=dict)
    order: tuple[str, ...] | None = None
    """The main graph's remaining nodes in a new order of execution."""


class Mode(StrEnum):
    """How a node computes."""

    FLOAT = "float"
    WEIGHTS = "weights"  # small stored weights, float compute
    DYNAMIC = "dynamic"  # integer product; the input's grid is found while running
    STATIC = "static"  # integer inputs and outputs on calibrated grids


@dataclass(frozen=True, slots=True)
class Grid:
    """real = (q - zero_point) * scale for signed q; a format that stores uint8 adds 128 to both."""

    scale: float
    zero_point: int
    bits: int = 8

    def quantize(self, values: Array) -> Array:
        half = 1 << (self.bits - 1)
        steps = np.rint(np.asarray(values, np.float64) / self.scale) + self.zero_point
        return np.clip(steps, -half, half - 1).astype(f"int{self.bits}")


@dataclass(frozen=True, slots=True)
class QuantizedWeight:
    """A constant stored as symmetric integers: real = values * scales."""

    values: Array
    """int8, in the stored shape; within [-8, 7] when `bits` is 4."""
    scales: Array
    """Positive float32 of the same rank. Each axis has size 1 or that of `values`, but for `block_axis`."""
    bits: int = 8
    block_axis: int | None = None
    block_size: int = 0
    """Along `block_axis`, each scale serves this many neighbours; the last block may be short."""
    input_scales: Array | None = None
    """A second factor of the same rank, per input channel. Only where `Target.scales_inputs`, and only for
    a weight that one layer multiplies by in float."""

    def dequantize(self) -> Array:
        scales = self.scales
        if self.block_axis is not None:
            blocks = np.arange(self.values.shape[self.block_axis]) // self.block_size
            scales = scales.take(blocks, self.block_axis)
        return self.values * scales * (np.float32(1) if self.input_scales is None else self.input_scales)


@dataclass(frozen=True, slots=True)
class InputMap:
    """x * scale + shift, per channel and in float, applied to a layer's input before it is quantized."""

    scale: Array
    shift: Array | None = None

    @property
    def bypassed(self) -> Array:
        """The channels scaled to zero: outliers, which are multiplied in float by `Plan.bypasses` instead."""
        return np.flatnonzero(self.scale == 0)


@dataclass(frozen=True)
class Plan:
    """A quantized model, fully decided. Lowering it involves no choice that affects accuracy.

    A node that is not in `modes` computes in float, on dequantized weights if they are in `weights`. A
    STATIC node reads and writes every real-valued operand on its entry in `grids`, constants included,
    but for a layer's weight (in `weights`) and bias (int32 on input scale times weight scale). Lowering
    converts wherever float and integer nodes meet, and at the ports, which keep their types.
    """

    weights: Mapping[str, QuantizedWeight] = field(default_factory=dict)
    modes: Mapping[str, Mode] = field(default_factory=dict)
    """STATIC and DYNAMIC nodes by name. STATIC ones are all in the main graph."""
    grids: Mapping[str, Grid] = field(default_factory=dict)
    wide_grids: Mapping[str, Grid] = field(default_factory=dict)
    """The 16-bit grids that the nodes in `wide` use in place of `grids`."""
    wide: frozenset[str] = frozenset()
    """STATIC nodes with 16-bit activations."""
    biases: Mapping[str, Array] = field(default_factory=dict)
    """By node: a layer's new float bias, which no other node shares. A layer without one gets one."""
    constants: Mapping[str, Array] = field(default_factory=dict)
    """New float values of other constants, applied before anything is put on a grid."""
    input_maps: Mapping[str, InputMap] = field(default_factory=dict)
    """By node, for DYNAMIC layers and those with int4 weights, where `Target.maps_inputs`."""
    bypasses: Mapping[str, Array] = field(default_factory=dict)
    """By node: the float weights [channels, out] of its input map's bypassed channels."""
    halves: frozenset[str] = frozenset()
    """Constants stored as float16."""
    integer_ports: bool = False
    """Float ports that meet a STATIC node become int8."""
