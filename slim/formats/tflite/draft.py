"""A subgraph that is being put together, op by op."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from slim.formats.tflite.edit import add_constant
from slim.formats.tflite.program import NO_DATA, OpCode, Operator, Subgraph
from slim.formats.tflite.schema import Options
from slim.graph import Array, Grid, Quantization
from slim.graph.names import fresh_name

_NO_OPTIONS = Options()


def quantization_for(grid: Grid) -> Quantization:
    return Quantization((grid.scale,), (grid.zero_point,))


class Draft:
    def __init__(self, graph: Subgraph, taken: set[str]) -> None:
        """`taken` holds the names of the whole program's tensors and ops, and grows."""
        self.tensors, self.taken = dict(graph.tensors), taken
        self.operators: list[Operator] = []

    def grid(self, name: str) -> Grid:
        tensor = self.tensors[name]
        assert tensor.quantization is not None
        return Grid(tensor.quantization.scales[0], tensor.quantization.zero_points[0], int(tensor.dtype[3:]))

    def constant(self, wish: str, array: Array, quantization: Quantization | None = None) -> str:
        return add_constant(self.tensors, wish, array, self.taken, quantization)

    def like(self, other: str, role: str, **changes: Any) -> str:
        """A new computed tensor that differs from `other` only in `changes`."""
        name = fresh_name(f"{other}/{role}", self.taken)
        self.tensors[name] = dataclasses.replace(
            self.tensors[other], name=name, label=name, data=NO_DATA, **changes
        )
        return name

    def add(self, code: OpCode, inputs: Sequence[str], output: str, options: Options = _NO_OPTIONS) -> str:
        name = fresh_name(f"{output}/{code.name}", self.taken)
        self.operators.append(Operator(name, code, tuple(inputs), (output,), options))
        return output
