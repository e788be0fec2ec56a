"""The few recipes worth trying on a model, from the fastest to the most careful."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial

from slim.analyzer.cost import node_macs
from slim.graph import Kind, Node, Target, View
from slim.transformer.quantize.grids import is_fused_away
from slim.transformer.quantize.planner import Planner, Recipe
from slim.transformer.quantize.regions import (
    can_be_dynamic,
    can_be_static,
    light_head,
    real_operands,
    worthwhile_region,
)
from slim.transformer.quantize.weights import Weight
from slim.transformer.quantize.widths import TYPE_NAMES, Width, allocate, smallest_bytes

Refine = Callable[[Mapping[str, float], Callable[[list[str]], Recipe]], Mapping[str, float]]
"""From estimated errors, and the recipe that rounds some of their owners alone, to better errors."""

SPARE_SHARES = {4: (0.0, 0.1, 0.25, 0.5), 8: (0.045, 0.2, 0.5), 16: (0.0,)}
"""By narrowest width: bytes for wider weights, as a share of the smallest model's, in the order tried."""
_SMOOTHING = (0.025, 0.25)
_SMALLEST_DYNAMIC = 4096
"""A smaller matrix is multiplied in float as quickly as its input is quantized."""
_MINOR_SHARE = 0.15
_ERROR_LEFT = (0.5, 0.2, 0.05, 0.01, 0.002, 0.0004)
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
    def ranged(self) -> set[str]:
        """The tensors whose extremes decide a grid, a gain or an input map."""
        if self.static:
            return {*self.gridded, *self.observed}
        return {node.inputs[0] for node in self.view.graph.nodes if node.name in self.dynamic}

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
        """The share of multiply-accumulates that run on 8-bit integers, less the time spent on smoothing."""
        return _share(self.view, (recipe.static - recipe.wide) | recipe.dynamic) * (1 - recipe.smoothing)

    def macs_per_element(self, nodes: Collection[str]) -> float:
        """How much arithmetic the nodes do for each value that they write."""
        chosen = [node for node in self.view.graph.nodes if node.name in nodes]
        elements = sum(self.view.tensors[name].size or 0 for node in chosen for name in node.outputs[:1])
        return sum(node_macs(node, self.view) or 0 for node in chosen) / (elements or 1)


def _share(view: View, nodes: Collection[str]) -> float:
    macs = {node.name: node_macs(node, view) or 0 for node in view.graph.nodes}
    return sum(macs.get(name, 0) for name in nodes) / (sum(macs.values()) or 1)


def find_freedom(
    view: View,
    weights: Mapping[str, Weight],
    target: Target,
    kept: Collection[str],
    calibrated: bool,
    all_integer: bool,
) -> Freedom:
    nodes = [node for node in view.graph.nodes if node.name not in kept]
    dynamic = frozenset(node.name for node in nodes) & {
        node.name
        for weight in weights.values()
        for node in weight.products
        if can_be_dynamic(node, weight, target) and weight.size >= _SMALLEST_DYNAMIC
    }
    static = frozenset(
        node.name for node in nodes if calibrated and can_be_static(node, view, weights, target)
    )
    if not all_integer:
        # Weights that were rounded before are stored exactly, so integer compute would add the only error.
        exact = {node.name for weight in weights.values() if weight.was_rounded() for node in weight.readers}
        dynamic -= exact
        static -= exact | light_head(view)
        products = {node.name for node in nodes if node.kind is Kind.MATMUL}
        # Between matrix products lie norms and softmaxes in float, so static grids only add error there.
        if target.timed_on_host:
            static -= products
        if _share(view, static - products) < _MINOR_SHARE * _share(view, dynamic & products):
            static = frozenset()
        # A table is best looked up first, and then scaled by its row's own scale.
        static -= {node.name for node in nodes if node.kind is Kind.GATHER and node.inputs[0] in weights}
    return Freedom(view, weights, target, static, dynamic, all_integer)


def integer_recipes(
    freedom: Freedom, widths: Mapping[str, list[Width]], planner: Planner, refine: Refine
) -> Iterator[Recipe]:
    """Made one at a time, so that `refine` can tell from the trials so far whether to measure."""
    seen = set()
    recipes = _all_integer_recipes if freedom.all_integer else _mixed_recipes
    for recipe in recipes(freedom, widths, planner, refine):
        maps = tuple(each.cost for _, each in planner.maps.smoothed(recipe.dynamic, recipe.smoothing))
        if (key := (recipe.static, recipe.dynamic, recipe.wide, maps)) not in seen and any(key):
            seen.add(key)
            yield recipe


def fastest_recipe(freedom: Freedom, widths: Mapping[str, list[Width]]) -> Recipe:
    static = freedom.region(freedom.static)
    dynamic = frozenset() if freedom.all_integer else freedom.dynamic - static
    return replace(_recipe(freedom, widths, static, dynamic), error_left=1.0 if static else 0.0)


def _all_integer_recipes(
    freedom: Freedom, widths: Mapping[str, list[Width]], planner: Planner, refine: Refine
) -> Iterator[Recipe]:
    yield fastest_recipe(freedom, widths)
    errors = refine(planner.activation_errors(), partial(_static_alone, freedom))
    able = freedom.static & {
        node.name for node in freedom.view.graph.nodes if node.op in freedom.target.wide_ops
    }
    for left in (*_ERROR_LEFT, 0.0):
        wide = able & _touching(_worst(errors, left), freedom) if left else able
        yield replace(_recipe(freedom, widths, freedom.static, frozenset(), wide), error_left=left)


def _mixed_recipes(
    freedom: Freedom, widths: Mapping[str, list[Width]], planner: Planner, refine: Refine
) -> Iterator[Recipe]:
    first = fastest_recipe(freedom, widths)
    yield first
    errors = refine(planner.activation_errors(), partial(_static_alone, freedom))
    for left in _ERROR_LEFT if first.static else ():
        static = freedom.region(freedom.static - _touching(_worst(errors, left), freedom))
        yield replace(
            _recipe(freedom, widths, static, freedom.dynamic - static), error_left=left if static else 0
        )
    smoothed = planner.maps.smoothed(freedom.dynamic, _SMOOTHING[1])
    errors = {node.name: each.error for weights, each in smoothed for w in weights for node in w.products}
    yield replace(_recipe(freedom, widths, frozenset(), freedom.dynamic), smoothing=_SMOOTHING[1])
    errors = refine(errors, lambda part: _alone(freedom, frozenset(), frozenset(part)))
    for left in _ERROR_LEFT[:3]:
        recipe = _recipe(freedom, widths, frozenset(), freedom.dynamic - _worst(errors, left))
        yield replace(recipe, smoothing=_SMOOTHING[1])


def _static_alone(freedom: Freedom, tensors: list[str]) -> Recipe:
    region = freedom.region(freedom.static)
    nodes = (node for node in freedom.view.graph.nodes if node.name in region)
    writing = (
        node.name for node in nodes if not set(tensors).isdisjoint(_stored_operands(node, freedom)[-1:])
    )
    return _alone(freedom, frozenset(writing), frozenset())


def _alone(freedom: Freedom, static: frozenset[str], dynamic: frozenset[str]) -> Recipe:
    """Everything else stays as it was."""
    needed = _integer_weights(freedom, static | dynamic)
    return Recipe("", dict.fromkeys(needed, 8), static, dynamic, smoothing=_SMOOTHING[1])


def _integer_weights(freedom: Freedom, nodes: frozenset[str]) -> set[str]:
    return {name for name, w in freedom.weights.items() if any(node.name in nodes for node, _ in w.uses)}


def _touching(tensors: set[str], freedom: Freedom) -> frozenset[str]:
    nodes = freedom.view.graph.nodes
    return frozenset(node.name for node in nodes if not tensors.isdisjoint(_stored_operands(node, freedom)))


def storage_recipe(widths: Mapping[str, list[Width]], spare_bytes: float) -> Recipe:
    """Small weights and float compute: the floor that works on every model."""
    bits = allocate(widths, spare_bytes)
    return Recipe(" + ".join(TYPE_NAMES[width] for width in sorted(set(bits.values()))) + " weights", bits)


def _recipe(
    freedom: Freedom,
    widths: Mapping[str, list[Width]],
    static: frozenset[str],
    dynamic: frozenset[str],
    wide: frozenset[str] = frozenset(),
) -> Recipe:
    integer = static | dynamic
    needed = _integer_weights(freedom, integer)
    rest = {name: options for name, options in widths.items() if name not in needed}
    bits = allocate(rest, SPARE_SHARES[8][0] * smallest_bytes(widths)) | dict.fromkeys(sorted(needed), 8)
    layers = [node.name for name in widths for node in freedom.weights[name].products]
    parts = {"static int8": static - wide, "16-bit activations": wide, "dynamic int8": dynamic}
    counts = {label: len(names.intersection(layers)) for label, names in parts.items()}
    counts["float compute"] = len(set(layers) - integer)
    label = ", ".join(f"{count} {label}" for label, count in counts.items() if count)
    return Recipe(label or "static int8", bits, static, dynamic, wide, _SMOOTHING[0] if dynamic else 0)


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
