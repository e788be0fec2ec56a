"""One grid per tensor of a static region, under the rules by which kernels tie grids together."""

from collections.abc import Callable, Sequence

from slim.graph import Grid, Kind, Node, ScaleRule, Target, View
from slim.numerics.ranges import affine_grid
from slim.transformer.quantize.regions import real_operands

_WIDE_HEADROOM = 2.0
"""16 bits can spare one for values that calibration did not see."""


def assign_grids(
    nodes: Sequence[Node], view: View, target: Target, bits: int, span: Callable[[str], tuple[float, float]]
) -> dict[str, Grid]:
    """Grids for every real operand of `nodes`. `span` gives the range that a tensor asks for."""
    tying = {node.name for node in nodes if _ties_grids(node, view, target)}
    fixed = {
        node.outputs[0]: target.fixed_grids[node.op, bits]
        for node in nodes
        if (node.op, bits) in target.fixed_grids
    }
    classes = {name: [name] for node in nodes for name in real_operands(node, view)}
    for node in nodes:
        if node.name in tying:
            first, *others = real_operands(node, view)
            for other in others:
                _merge(classes, first, other)

    grids: dict[str, Grid] = {}
    for members in {id(members): members for members in classes.values()}.values():
        sources = [
            name for name in members if name not in view.producers or view.producers[name].name not in tying
        ]
        demanded = {fixed.get(name) for name in sources}
        grid = demanded.pop() if len(demanded) == 1 else None
        if grid is None:
            # A value that only passes through to another member matters only as far as it arrives there.
            passing = {
                name
                for name in members
                if name not in view.graph.outputs
                and all(node.name in tying for node in view.readers(name))
                and view.readers(name)
            }
            lows, highs = zip(*(span(name) for name in members if name not in passing), strict=True)
            grid = _grid(min(lows), max(highs), bits)
        grids |= {name: fixed.get(name, grid) for name in members}
    return grids


def is_fused_away(name: str, view: View, target: Target) -> bool:
    """Only a clamp reads the tensor, so an integer kernel never stores its unclamped values."""
    readers = view.readers(name)
    is_clamped = len(readers) == 1 and readers[0].kind is Kind.CLAMP and readers[0].op in target.static_ops
    return is_clamped and name in view.producers and name not in view.graph.outputs


def _ties_grids(node: Node, view: View, target: Target) -> bool:
    if node.kind is Kind.CLAMP and is_fused_away(node.inputs[0], view, target):
        return True
    return node.facts.scale_rule is ScaleRule.SAME


def _merge(classes: dict[str, list[str]], first: str, second: str) -> None:
    smaller, larger = sorted((classes[first], classes[second]), key=len)
    if smaller is not larger:
        larger += smaller
        classes.update(dict.fromkeys(smaller, larger))


def _grid(low: float, high: float, bits: int) -> Grid:
    if bits == 8:
        return Grid(*affine_grid(low, high))
    return Grid(max(-low, high, 1e-9) * _WIDE_HEADROOM / 32767, 0, bits)
