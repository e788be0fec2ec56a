"""Quantizing one open model, from calibration to the winning trial."""

import dataclasses
import fnmatch
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from slim.errors import InputError, NativeError
from slim.graph import Kind, Model, Target, View
from slim.samples.records import Samples
from slim.transformer.quantize import search
from slim.transformer.quantize.calibrate import NOT_CALIBRATED, calibrate
from slim.transformer.quantize.groups import find_groups
from slim.transformer.quantize.influence import Probe
from slim.transformer.quantize.planner import Planner, Recipe
from slim.transformer.quantize.recipes import Freedom, fastest_recipe, find_freedom, integer_recipes
from slim.transformer.quantize.regions import real_operands
from slim.transformer.quantize.trials import Bench, Trial
from slim.transformer.quantize.weights import Weight, find_weights
from slim.transformer.quantize.widths import Width, widths_of
from slim.verifier.comparison import bytes_on_disk

_SURELY_FASTER = 60
"""Multiply-accumulates per value written, from which int8 kernels win on any CPU."""


@dataclass(frozen=True)
class Request:
    bits: int
    """The narrowest width to use: 4, 8 or 16."""
    target: Target
    keep_float: Sequence[str] = ()
    max_bytes: int | None = None
    integer_ports: bool = False

    @property
    def all_integer(self) -> bool:
        return self.target.integer_only or self.integer_ports


@dataclass(frozen=True)
class Outcome:
    view: View
    weights: Mapping[str, Weight]
    """All that were found, the ones kept by request included."""
    kept: frozenset[str]
    """Weights kept by request."""
    widths: Mapping[str, list[Width]]
    is_calibrated: bool
    idle: frozenset[str]
    """Nodes that were timed on integers, and gained nothing."""
    trials: tuple[Trial, ...]
    best: Trial
    refusals: tuple[str, ...]


def quantize_model(model: Model, request: Request, calibration: Samples | None, bench: Bench) -> Outcome:
    """`model` is already simplified; `bench` holds the original."""
    target = request.target
    feeds = next((calibration or bench.samples).batches()).feeds
    view = model.view({name: values.shape for name, values in feeds.items()})
    found = find_weights(view)
    kept_nodes = _kept_nodes(view, request.keep_float)
    weights = {name: w for name, w in found.items() if kept_nodes.isdisjoint(node.name for node in w.readers)}
    if not weights and not request.all_integer:
        raise InputError(_why_nothing_to_do(model, view, bool(found)))
    freedom = find_freedom(view, weights, target, kept_nodes, calibration is not None, request.all_integer)
    if request.all_integer:
        _refuse_float_leftovers(model, freedom, kept_nodes)
    elif request.bits != 8 or request.max_bytes is not None:
        freedom = dataclasses.replace(freedom, static=frozenset(), dynamic=frozenset())

    if target.timed_on_host and (freedom.static or freedom.dynamic):
        bench.simplified_to(model)
    idle = _idle_static_nodes(model, freedom, bench)
    freedom = dataclasses.replace(freedom, static=frozenset()) if idle else freedom

    planner = _calibrated_planner(model, freedom, calibration if request.bits != 16 else None)
    influence = planner.influence()
    widths = {
        name: widths_of(w, request.bits, target, influence.get(name, 1.0)) for name, w in weights.items()
    }
    refusals: list[str] = []
    tried: list[Trial] = []

    def attempt(recipe: Recipe) -> Trial | None:
        recipe = dataclasses.replace(recipe, integer_ports=request.integer_ports)
        try:
            tried.append(bench.trial(recipe, planner, model, target))
        except NativeError as error:
            refusals.append(f"{recipe.label}: {error}")
            return None
        return tried[-1]

    def refine(errors: Mapping[str, float], alone: Callable[[list[str]], Recipe]) -> Mapping[str, float]:
        return probe.errors(errors, alone) if search.is_worth_measuring(tried, target) else errors

    probe = Probe(
        lambda recipe: bench.error_of(model.lowered(planner.plan(recipe)[0], target)), bytes_on_disk(model)
    )
    recipes = integer_recipes(freedom, widths, planner, refine)
    trials = search.try_integer_recipes(recipes, attempt, target, freedom.integer_share, request.all_integer)
    if request.max_bytes is not None and not request.all_integer:
        other_bytes = model.stored_bytes() - sum(weight.bytes for weight in weights.values())
        trials = search.try_within_size(widths, attempt, other_bytes, request.max_bytes)
    elif not request.all_integer and search.needs_storage_trial(trials, target):
        trials += search.try_storage_recipes(widths, attempt, request.bits, lambda: probe.widths(widths))
    if not trials:
        raise NativeError(refusals[0]) if refusals else InputError(_why_nothing_to_do(model, view, False))
    best = (
        search.choose(trials, target)
        if request.max_bytes is None
        else search.choose_by_size(trials, request.max_bytes)
    )
    return Outcome(
        view,
        found,
        frozenset(found) - weights.keys(),
        widths,
        calibration is not None,
        idle,
        tuple(trials),
        best,
        tuple(refusals),
    )


def _idle_static_nodes(model: Model, freedom: Freedom, bench: Bench) -> frozenset[str]:
    """The static region, if a rough version of it is no faster than float, and so not worth calibrating."""
    region = freedom.region(freedom.static)
    if freedom.all_integer or not freedom.target.timed_on_host or not region:
        return frozenset()
    if freedom.macs_per_element(region) > _SURELY_FASTER:
        return frozenset()
    view, weights, target = freedom.view, freedom.weights, freedom.target
    found = calibrate(model, view, (), dict.fromkeys(freedom.gridded), bench.samples.take([0]))
    widths = {name: widths_of(weight, 8, target, 1.0) for name, weight in weights.items()}
    plan, _ = Planner(view, weights, (), found, target, ()).plan(fastest_recipe(freedom, widths))
    try:
        return region if bench.gain_of(model.lowered(plan, target)) < search.WORTH_ROUNDING else frozenset()
    except NativeError:
        return frozenset()  # the real trial will report it


def _calibrated_planner(model: Model, freedom: Freedom, samples: Samples | None) -> Planner:
    view, weights, gridded = freedom.view, freedom.weights, freedom.gridded
    groups = find_groups(view, weights)
    calibration = NOT_CALIBRATED
    if samples is not None:
        axes = {
            w.layer.input: w.layer.channel_axis % len(shape)
            for w in weights.values()
            if w.layer and (shape := view.tensors[w.layer.input].shape)
        } | {name: axis for group in groups for name, axis in group.axes.items()}
        wanted = {name: axes.get(name) for name in (*gridded, *freedom.observed)}
        calibration = calibrate(
            model, view, weights.values(), wanted, samples, wanted.keys() - freedom.ranged
        )
    return Planner(view, weights, groups, calibration, freedom.target, gridded)


def refuse_if_weightless(model: Model) -> None:
    """Needs no samples and no runtime, which such a model may well defeat."""
    view = model.symbolic_view()
    floats = (t for t in view.tensors.values() if t.constant and t.is_float and (t.size or 0) > 1)
    if next(floats, None) is None and any(t.quantization for t in view.tensors.values()):
        raise InputError(_why_nothing_to_do(model, view, False))


def _kept_nodes(view: View, patterns: Sequence[str]) -> frozenset[str]:
    """Nodes whose name, op or stored operand matches a pattern, as a glob or as a part of the name."""
    kept = set()
    for pattern in patterns:
        matching = {
            node.name
            for node in view.nodes
            for name in (node.name, *filter(view.is_constant, node.inputs))
            if pattern == node.op or pattern in name or fnmatch.fnmatchcase(name, pattern)
        }
        if not matching:
            raise InputError(
                f"--keep-float {pattern!r} matches no node, op or weight; `slim analyze --layers` lists them"
            )
        kept |= matching
    return frozenset(kept)


def _why_nothing_to_do(model: Model, view: View, all_kept: bool) -> str:
    if all_kept:
        return f"{model.path}: --keep-float covers every weight, so nothing is left to quantize; narrow it"
    stored = [tensor for tensor in view.tensors.values() if tensor.constant and (tensor.size or 0) > 1]
    if any(tensor.dtype in ("int8", "uint8", "int4", "uint4") for tensor in stored):
        return f"{model.path} is already quantized; start from the float model that it was made from"
    opaque = sorted(
        {
            node.op
            for node in view.nodes
            if node.kind is Kind.OPAQUE and any(map(view.is_constant, node.inputs))
        }
    )
    where = f" outside ops that slim does not know ({', '.join(opaque)})" if opaque else ""
    return f"{model.path} has no float weights worth storing smaller{where}; try `slim prune` instead"


def _refuse_float_leftovers(model: Model, freedom: Freedom, kept: frozenset[str]) -> None:
    view = freedom.view
    floating = [node for node in view.nodes if node.kind is not Kind.SHAPE and real_operands(node, view)]
    if not any(node.kind not in (Kind.QUANTIZE, Kind.DEQUANTIZE) for node in floating):
        raise InputError(_why_nothing_to_do(model, view, False))
    left = Counter(node.op for node in floating if node.name not in freedom.static and node.name not in kept)
    if left and freedom.target.integer_only:
        ops = ", ".join(f"{op} ({count})" for op, count in left.most_common())
        raise InputError(
            f"{model.path} cannot be made integer-only: these have no int8 form here: {ops}. "
            "Cut them off with --input and --output, or use --target mobile"
        )
