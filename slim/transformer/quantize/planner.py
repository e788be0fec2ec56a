"""From a recipe (which nodes run how, and how wide each weight is) to a complete `Plan`."""

import dataclasses
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from slim.graph import Array, Grid, InputMap, Kind, Mode, Node, Plan, QuantizedWeight, Target, View
from slim.numerics.ranges import Range, affine_grid, range_for_values
from slim.numerics.scales import bias_floor
from slim.system import progress
from slim.transformer.quantize.balance import balancing_gains
from slim.transformer.quantize.biases import following_bias, has_free_bias
from slim.transformer.quantize.bounds import without_useless_extremes
from slim.transformer.quantize.calibrate import Calibration
from slim.transformer.quantize.equalize import Equalization, equalize, spread_of
from slim.transformer.quantize.fit import BLOCK_SIZE, Fit, FitOptions, fit_weight
from slim.transformer.quantize.grids import assign_grids
from slim.transformer.quantize.groups import ChannelGroup
from slim.transformer.quantize.input_maps import InputMaps
from slim.transformer.quantize.regions import real_operands
from slim.transformer.quantize.sensitivity import active_importance, find_importance, input_importance
from slim.transformer.quantize.weights import Weight


@dataclass(frozen=True)
class Recipe:
    label: str
    bits: Mapping[str, int]
    """By weight: 4 or 8 for integers, 16 for float16. Others stay as they are."""
    static: frozenset[str] = frozenset()
    dynamic: frozenset[str] = frozenset()
    wide: frozenset[str] = frozenset()
    smoothing: float = 0.0
    """The time that dynamic layers may spend on input maps, as a share of their own."""
    error_left: float = 0.0
    """The estimated error of its 8-bit grids, as a share of the fastest recipe's."""
    integer_ports: bool = False


@dataclass
class _Changes:
    """A plan while it is being put together."""

    input_gains: dict[str, Array] = field(default_factory=dict)
    output_gains: dict[str, Array] = field(default_factory=dict)
    """Both by weight."""
    ranges: dict[str, Range] = field(default_factory=dict)
    tensor_gains: dict[str, Array] = field(default_factory=dict)
    constants: dict[str, Array] = field(default_factory=dict)
    biases: dict[str, Array] = field(default_factory=dict)
    input_maps: dict[str, InputMap] = field(default_factory=dict)
    bypasses: dict[str, Array] = field(default_factory=dict)


class Planner:
    """Builds plans for one calibrated model, doing the work that they have in common only once."""

    def __init__(
        self,
        view: View,
        weights: Mapping[str, Weight],
        groups: Collection[ChannelGroup],
        calibration: Calibration,
        target: Target,
        gridded: Collection[str],
    ) -> None:
        """`gridded` holds every tensor that some recipe may put on a grid."""
        self.view, self.weights, self.target = view, weights, target
        self.moments = calibration.moments
        self.channels = without_useless_extremes(view, calibration.channels)
        self.maps = InputMaps(view, weights, calibration, target)
        self._groups, self._gridded = groups, gridded
        self._fits: dict[tuple[object, ...], Fit] = {}
        self._ranges: dict[str, Range] = {}

    @cached_property
    def importance(self) -> dict[str, Array]:
        return find_importance(self.view, self.weights, self.channels)

    @cached_property
    def _equalizations(self) -> list[Equalization]:
        # A per-tensor weight scale cannot absorb per-channel gains.
        usable = [
            group
            for group in self._groups
            if not any(
                weight.node and weight.node.op in self.target.per_tensor_ops for weight in group.writers
            )
        ]
        found = (
            equalize(group, self._gridded, self.view, self.channels, self.importance) for group in usable
        )
        return [equalization for equalization in found if equalization]

    def activation_errors(self) -> dict[str, float]:
        """By tensor: the estimated relative error of the outputs that its 8-bit grid causes."""
        ranges = {name: found for each in self._equalizations for name, found in each.ranges.items()}
        names = [name for name in self._gridded if name in self.channels]
        return {name: (ranges.get(name) or self._plain_range(name)).error for name in names}

    def influence(self) -> dict[str, float]:
        """By weight: the outputs' relative error per unit of its own, as far as the statistics tell."""
        found = {}
        for weight in self.weights.values():
            if weight.node and weight.layer and weight.node.kind is Kind.CONV:
                output, source = weight.node.outputs[0], self.channels.get(weight.layer.input)
                if source is not None and output in self.importance:
                    after = active_importance(weight.node, self.importance[output], self.channels.get(output))
                    found[weight.name] = float((input_importance(weight, after) * source.variance).sum())
        typical = float(np.median(list(found.values()))) if found else 0
        return {name: value / typical for name, value in found.items()} if typical else {}

    def plan(self, recipe: Recipe) -> tuple[Plan, dict[str, float]]:
        """The plan, and each integer weight's relative error in its own layer."""
        changes = _Changes()
        static = [node for node in self.view.graph.nodes if node.name in recipe.static]
        narrow = [node for node in static if node.name not in recipe.wide]
        wide = [node for node in static if node.name in recipe.wide]
        self._apply_equalization(narrow, recipe, changes)
        self._apply_smoothing(recipe, changes)
        grids = assign_grids(narrow, self.view, self.target, 8, lambda name: self._span(name, changes, 8))
        for name in (*self.view.graph.inputs, *self.view.graph.outputs) if recipe.integer_ports else ():
            if name not in grids and self.view.tensors[name].is_float:
                grids[name] = Grid(*affine_grid(*self._span(name, changes, 8)))
        wide_grids = assign_grids(
            wide, self.view, self.target, 16, lambda name: self._span(name, changes, 16)
        )

        stored: dict[str, QuantizedWeight] = {}
        errors: dict[str, float] = {}
        halves = set()
        for weight in progress.track(self.weights.values(), f"Rounding weights ({recipe.label})"):
            bits = recipe.bits.get(weight.name)
            if weight.name in grids or weight.name in wide_grids:
                continue
            if bits in (4, 8):
                on_grids = wide_grids if weight.readers[0].name in recipe.wide else grids
                stored[weight.name], errors[weight.name] = self._quantize(weight, recipe, on_grids, changes)
            else:
                self._rescale(weight, changes)
                halves |= {weight.name} if bits == 16 else set()
        modes = dict.fromkeys(recipe.static, Mode.STATIC) | dict.fromkeys(recipe.dynamic, Mode.DYNAMIC)
        plan = Plan(
            weights=stored,
            modes=modes,
            grids=grids,
            wide_grids=wide_grids,
            wide=recipe.wide,
            biases=changes.biases,
            constants=changes.constants,
            input_maps=changes.input_maps,
            bypasses=changes.bypasses,
            halves=frozenset(halves),
            integer_ports=recipe.integer_ports,
        )
        return plan, errors

    def _apply_equalization(self, narrow: list[Node], recipe: Recipe, changes: _Changes) -> None:
        on_grid = {name for node in narrow for name in real_operands(node, self.view)}
        for equalization in self._equalizations if on_grid else ():
            group, gains = equalization.group, equalization.gains
            if on_grid.isdisjoint(group.axes):
                continue
            changes.ranges |= equalization.ranges
            changes.tensor_gains |= dict.fromkeys(group.axes, gains)
            changes.output_gains |= {weight.name: gains for weight in group.writers}
            changes.input_gains |= {weight.name: gains for weight in group.readers}
            for name, axis in group.addends.items():
                values = self._load(name)
                changes.constants[name] = values * gains.reshape(-1, *[1] * (values.ndim - axis - 1))

    def _apply_smoothing(self, recipe: Recipe, changes: _Changes) -> None:
        for weight, found in self.maps.for_layers(recipe.dynamic, recipe.smoothing, recipe.bits):
            # An input that was equalized has other statistics than the map was made for.
            if weight.node is None or weight.name in changes.input_gains:
                continue
            changes.input_maps[weight.node.name] = found
            changes.input_gains[weight.name] = found.scale
            if len(found.bypassed):
                columns = weight.matrix()[0][:, found.bypassed].T * changes.output_gains.get(weight.name, 1)
                changes.bypasses[weight.node.name] = columns.astype(np.float32, order="C")

    def _span(self, name: str, changes: _Changes, bits: int) -> tuple[float, float]:
        if self.view.is_constant(name):
            values = changes.constants[name] if name in changes.constants else self._load(name)
            finite = values[np.isfinite(values)]
            return float(finite.min(initial=0)), float(finite.max(initial=0))
        if name not in self.channels:
            return 0.0, 0.0
        found = self.channels[name]
        if bits == 8 and (name in changes.ranges or name not in changes.tensor_gains):
            best = changes.ranges.get(name) or self._plain_range(name)
            return best.low, best.high
        gains = changes.tensor_gains.get(name, 1.0)
        return float((found.lows * gains).min()), float((found.highs * gains).max())

    def _plain_range(self, name: str) -> Range:
        if name not in self._ranges:
            found = spread_of(name, self.view, self.channels, self.importance).best_range()
            is_input = name in self.view.graph.inputs
            self._ranges[name] = range_for_values(self.channels[name].values, found) if is_input else found
        return self._ranges[name]

    def _quantize(
        self, weight: Weight, recipe: Recipe, grids: Mapping[str, Grid], changes: _Changes
    ) -> tuple[QuantizedWeight, float]:
        integer = [
            node for node, _ in weight.uses if node.name in recipe.static or node.name in recipe.dynamic
        ]
        gains = changes.output_gains.get(weight.name, np.ones(1))
        bits, input_gains = recipe.bits[weight.name], changes.input_gains.get(weight.name)
        is_replaced = (
            self.target.maps_inputs
            and weight.name in self.moments
            and (bits == 4 or weight.products[0].name in recipe.dynamic)
        )
        balance = None
        if (
            self.target.scales_inputs
            and bits == 8
            and weight.is_private
            and not integer
            and not weight.was_rounded()
        ):
            balance = balancing_gains(weight, self.moments.get(weight.name))
        options = FitOptions(
            bits=bits,
            lowest=-127 if integer else -128,
            pair_limit=self.target.pair_limit if integer else None,
            per_tensor=any(node.op in self.target.per_tensor_ops for node in integer),
            corrects_bias=has_free_bias(weight, self.view, is_replaced),
            input_gains=input_gains if balance is None else balance,
        )
        fit = self._fit(weight, options)
        floor = np.zeros(1)
        for node in integer:
            if node.layer and node.name in recipe.static:
                bias = np.zeros(1) if node.layer.bias is None else self._load(node.layer.bias) * gains
                source, result = grids[node.layer.input], grids[node.outputs[0]]
                floor = np.maximum(floor, bias_floor(bias, source.scale, result.scale) / gains)
        if (fit.scales.ravel() < floor).any() if options.bits == 8 else False:
            rows = fit.values.shape[0] * fit.values.shape[1]
            least = floor if len(floor) == rows else np.full(rows, floor.max())
            least = least.astype(np.float32).reshape(*fit.values.shape[:2], 1)
            fit = fit_weight(
                weight, self.moments.get(weight.name), dataclasses.replace(options, least_scales=least)
            )
        if options.corrects_bias:
            self._correct_bias(weight, fit, is_replaced, changes)
        scales = (
            fit.scales
            if len(gains) == 1 and gains[0] == 1
            else fit.scales * gains.reshape(len(fit.scales), -1, 1)
        )
        stored = weight.stored(fit.values, scales.astype(np.float32), bits, BLOCK_SIZE if bits == 4 else 0)
        if balance is not None and weight.layer is not None:
            columns = balance if input_gains is None else (balance / input_gains).astype(np.float32)
            shape = [-1 if letter == "I" else 1 for letter in weight.layer.layout]
            stored = dataclasses.replace(stored, input_scales=columns.reshape(shape))
        return stored, fit.relative_error

    def _fit(self, weight: Weight, options: FitOptions) -> Fit:
        gains = None if options.input_gains is None else options.input_gains.tobytes()
        key = (weight.name, dataclasses.replace(options, input_gains=None), gains)
        if key not in self._fits:
            self._fits[key] = fit_weight(weight, self.moments.get(weight.name), options)
        return self._fits[key]

    def _correct_bias(self, weight: Weight, fit: Fit, is_replaced: bool, changes: _Changes) -> None:
        assert weight.node is not None and weight.layer is not None
        correction = fit.correction.astype(float)
        input_map = changes.input_maps.get(weight.node.name)
        if input_map is not None and input_map.shift is not None:
            correction -= (fit.values[0] @ input_map.shift) * fit.scales.ravel()
        gains = changes.output_gains.get(weight.name, 1.0)
        if weight.layer.bias is not None:
            changes.biases[weight.node.name] = (self._load(weight.layer.bias) + correction) * gains
        elif (addend := following_bias(weight, self.view)) and addend not in self.weights:
            values = changes.constants[addend] if addend in changes.constants else self._load(addend)
            changes.constants[addend] = values + (correction * gains).reshape(values.shape)
        elif is_replaced:
            changes.biases[weight.node.name] = correction * gains

    def _rescale(self, weight: Weight, changes: _Changes) -> None:
        """Applies the gains to a weight that stays float."""
        before, after = changes.input_gains.get(weight.name), changes.output_gains.get(weight.name)
        if (before is None and after is None) or weight.layer is None or weight.node is None:
            return
        matrix = weight.matrix()
        if before is not None:
            matrix = matrix / np.repeat(before, weight.taps).reshape(len(matrix), 1, -1)
        if after is not None:
            matrix = matrix * after.reshape(len(matrix), -1, 1)
            if weight.layer.bias is not None:
                changes.biases[weight.node.name] = self._load(weight.layer.bias) * after
        changes.constants[weight.name] = weight.layer.from_matrix(matrix, weight.shape)

    def _load(self, name: str) -> Array:
        constant = self.view.tensors[name].constant
        assert constant is not None
        return constant.load()
