"""The few recipes worth trying on a model, from the fastest to the most careful."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from slim.analyzer.cost import node_macs
from slim.graph import Kind, Node, Target, View
from slim.transformer.quantize.grids import is_fused_away
from slim.transformer.quantize.planner import Recipe
from slim.transformer.quantize.regions import (
    can_be_dynamic,
    can_be_static,
    light_head,
    real_operands,
    worthwhile_region,
)
from slim.transformer.quantize.weights import Weight
from slim.transformer.quantize.widths import Width, allocate, smallest_bytes

SPARE_SHARES = {4: (0.0, 0.1, 0.25, 0.5), 8: (0.06, 0.2, 0.5), 16: (0.0,)}
"""By narrowest width: bytes for wider weights, as a share of the smallest model's: the default first, then more until it passes."""
_ERROR_LEFT = (0.5, 0.2, 0.05)
"""Each more careful recipe takes out the worst layers until this share of the estimated error is left."""


@dataclass(frozen=True)
class Freedom:
    """What may be done to a model on its target."""

    view: View
    weights: Mapping[str, Weight]
    target: Target
    static: frozenset[str]
    dynamic: frozenset[str]
    """The nodes that are able to run in each mode."""
    all_integer: bool

    @property
    def gridded(self) -> list[str]:
        """The tensors whose ranges a static recipe may need."""
        region = self.region(self.static)
        names = (
            name
            for node in self.view.graph.nodes
            if node.name in region
            for name in real_operands(node, self.view)
        )
        return [
            name
            for name in dict.fromkeys(names)
            if not self.view.is_constant(name) and not is_fused_away(name, self.view, self.target)
        ]

    @property
    def observed(self) -> list[str]:
        """The tensors around layers, which tell how much each layer and channel matters."""
        view = self.view
        nodes = [weight.node for weight in self.weights.values() if weight.node]
        inputs = [node.layer.input for node in nodes if node.layer and not view.is_constant(node.layer.input)]
        convolutions = [node for node in nodes if node.kind is Kind.CONV]
        around = [name for node in convolutions for name in _stored_operands(node, self)]
        return [
            name
            for name in (*inputs, *around, *view.graph.outputs)
            if view.tensors[name].is_float and not view.is_constant(name)
        ]

    def region(self, eligible: frozenset[str]) -> frozenset[str]:
        return eligible if self.all_integer else worthwhile_region(self.view, eligible, self.target)

    def integer_share(self, recipe: Recipe) -> float:
        """The share of all multiply-accumulates that run on 8-bit integers."""
        macs = {node.name: node_macs(node, self.view) or 0 for node in self.view.graph.nodes}
        return sum(macs.get(name, 0) for name in (recipe.static - recipe.wide) | recipe.dynamic) / (
            sum(macs.values()) or 1
        )


def find_freedom(
    view: View,
    weights: Mapping[str, Weight],
    target: Target,
    kept: Collection[str],
    calibrated: bool,
    all_integer: bool,
) -> Freedom:
    nodes = [node for node in view.graph.nodes if node.name not in kept]
    dynamic = frozenset(node.name for node in nodes if can_be_dynamic(node, weights, target))
    static = frozenset(
        node.name for node in nodes if calibrated and can_be_static(node, view, weights, target)
    )
    if not all_integer:
        static -= light_head(view)
        # Between matrix products lie norms and softmaxes in float, so static grids only add error there.
        if target.timed_on_host:
            static -= {node.name for node in nodes if node.kind is Kind.MATMUL}
        # A table is best looked up first, and then scaled by its row's own scale.
        static -= {node.name for node in nodes if node.kind is Kind.GATHER and node.inputs[0] in weights}
    return Freedom(view, weights, target, static, dynamic, all_integer)


def integer_recipes(
    freedom: Freedom, widths: Mapping[str, list[Width]], errors: Mapping[str, float]
) -> Iterator[Recipe]:
    """`errors` are the estimated errors of gridded tensors and of dynamic layers' inputs."""
    view = freedom.view
    seen = set()
    for left in (1.0, *_ERROR_LEFT):
        worst = _worst(errors, left)
        touching = frozenset(
            node.name for node in view.graph.nodes if not worst.isdisjoint(_stored_operands(node, freedom))
        )
        if freedom.all_integer:
            wide = (
                frozenset(node.name for node in view.graph.nodes if node.op in freedom.target.wide_ops)
                & touching
            )
            recipe = _recipe(freedom, widths, freedom.static, frozenset(), wide & freedom.static)
        else:
            static = freedom.region(freedom.static - touching)
            reading = {node.name for node in view.graph.nodes if node.layer and node.layer.input in worst}
            recipe = _recipe(freedom, widths, static, freedom.dynamic - static - reading)
        if (key := (recipe.static, recipe.dynamic, recipe.wide)) not in seen and any(key):
            seen.add(key)
            yield recipe
    if freedom.all_integer:
        wide = frozenset(node.name for node in view.graph.nodes if node.op in freedom.target.wide_ops)
        last = _recipe(freedom, widths, freedom.static, frozenset(), wide & freedom.static)
    else:
        last = _recipe(freedom, widths, frozenset(), freedom.dynamic)
    if (key := (last.static, last.dynamic, last.wide)) not in seen and any(key):
        yield last


def storage_recipe(widths: Mapping[str, list[Width]], spare_bytes: float) -> Recipe:
    """Small weights and float compute: the floor that works on every model."""
    bits = allocate(widths, spare_bytes)
    names = {4: "int4", 8: "int8", 16: "float16"}
    return Recipe(" + ".join(names[width] for width in sorted(set(bits.values()))) + " weights", bits)


def _recipe(
    freedom: Freedom,
    widths: Mapping[str, list[Width]],
    static: frozenset[str],
    dynamic: frozenset[str],
    wide: frozenset[str] = frozenset(),
) -> Recipe:
    integer = static | dynamic
    needed = {name for name in widths if any(node.name in integer for node in freedom.weights[name].readers)}
    rest = {name: options for name, options in widths.items() if name not in needed}
    bits = allocate(rest, SPARE_SHARES[8][0] * smallest_bytes(widths)) | dict.fromkeys(needed, 8)
    layers = [node.name for node in freedom.view.graph.nodes if node.layer and node.layer.weight in widths]
    parts = {"static int8": static - wide, "16-bit activations": wide, "dynamic int8": dynamic}
    counts = {label: len(names.intersection(layers)) for label, names in parts.items()}
    counts["float compute"] = len(set(layers) - integer)
    label = ", ".join(f"{count} {label}" for label, count in counts.items() if count)
    return Recipe(label or "static int8", bits, static, dynamic, wide)


def _worst(errors: Mapping[str, float], left: float) -> set[str]:
    worst, remaining = set(), sum(errors.values())
    goal = left * remaining
    for name in sorted(errors, key=errors.__getitem__, reverse=True):
        if remaining <= goal:
            break
        worst.add(name)
        remaining -= errors[name]
    return worst


def _stored_operands(node: Node, freedom: Freedom) -> list[str]:
    """A node's operands, with a result that is fused into a clamp standing for the clamp's."""
    view = freedom.view
    return [
        view.readers(name)[0].outputs[0] if is_fused_away(name, view, freedom.target) else name
        for name in real_operands(node, view)
    ]
