"""An account of a result: each weight's fate, and the reason wherever it is not the smallest or fastest."""

from collections.abc import Iterator

from slim.graph import Kind, Mode, Node
from slim.transformer.quantize import search
from slim.transformer.quantize.pipeline import Outcome, Request
from slim.transformer.quantize.records import Attempt, Decision
from slim.transformer.quantize.weights import Weight
from slim.transformer.quantize.widths import TYPE_NAMES
from slim.verifier.accuracy import decibels

_LARGE_BYTES = 4096


def attempts(outcome: Outcome) -> tuple[Attempt, ...]:
    return tuple(
        Attempt(
            trial.recipe.label,
            trial.bytes,
            trial.verdict.accuracy.sqnr_db,
            trial.speedup.value,
            trial.verdict.failures,
            trial is outcome.best,
        )
        for trial in outcome.trials
    )


def decisions(outcome: Outcome, request: Request) -> tuple[Decision, ...]:
    order = {node.name: at for at, node in enumerate(outcome.view.nodes)}
    found = [_decision(weight, outcome, request) for weight in outcome.weights.values()]
    return tuple(sorted([*found, *_untouched(outcome)], key=lambda decision: order[decision.node]))


def _decision(weight: Weight, outcome: Outcome, request: Request) -> Decision:
    recipe, node = outcome.best.recipe, weight.node or weight.readers[0]
    bits, error = recipe.bits.get(weight.name), outcome.best.weight_errors.get(weight.name)
    if node.name in recipe.static or node.name in recipe.dynamic:
        mode = Mode.STATIC if node.name in recipe.static else Mode.DYNAMIC
        activation_bits = 16 if node.name in recipe.wide else 8
        reason = "8-bit activations lose too much here" if activation_bits == 16 else ""
    else:
        mode, activation_bits = Mode.WEIGHTS if bits else Mode.FLOAT, None
        is_wider = bits is None or bits > request.bits
        reason = _why_wider(weight, outcome, request) if is_wider else _why_float(node, outcome, request)
    sqnr = None if error is None else decibels(1, error)
    size = weight.size * bits // 8 if bits else weight.bytes
    stored_as = TYPE_NAMES.get(bits or 0, weight.dtype)
    return Decision(node.name, node.op, weight.name, mode, activation_bits, stored_as, size, sqnr, reason)


def _why_wider(weight: Weight, outcome: Outcome, request: Request) -> str:
    if weight.name in outcome.kept:
        return "--keep-float"
    if outcome.widths[weight.name][0].bits <= request.bits:
        return "spare bytes remove the most error here"
    if request.bits == 4 and len(outcome.widths[weight.name]) > 1:
        return "int4 needs a matrix or table with rows of whole blocks"
    return "too small to gain" if weight.bytes < _LARGE_BYTES else "its values do not fit the smaller type"


def _why_float(node: Node, outcome: Outcome, request: Request) -> str:
    if node.layer is None or request.bits != 8 or request.max_bytes is not None:
        return ""
    using = [trial for trial in outcome.trials if node.name in trial.recipe.static | trial.recipe.dynamic]
    if any(not trial.verdict.has_margin for trial in using):
        return "on integers it loses too much"
    if using:
        is_faster = any(map(search.is_faster, using))
        return "as fast in float, and more accurate" if is_faster else "no faster on integers"
    if node.name in outcome.idle:
        return "no faster on integers"
    if node.op not in request.target.static_ops | request.target.dynamic_ops:
        return "no integer kernel on this target"
    if not outcome.is_calibrated:
        return "integer compute needs --data"
    return "too little work to pay for its conversions"


def _untouched(outcome: Outcome) -> Iterator[Decision]:
    view = outcome.view
    for name, tensor in view.tensors.items():
        size, readers = tensor.bytes or 0, view.readers(name)
        if tensor.constant and tensor.is_float and readers and size >= _LARGE_BYTES:
            opaque = next((node for node in readers if node.kind is Kind.OPAQUE), None)
            if name not in outcome.weights and (opaque or len(tensor.shape or ()) > 1):
                node = opaque or readers[0]
                reason = f"slim does not know what {node.op} does with it"
                yield Decision(node.name, node.op, name, Mode.FLOAT, None, tensor.dtype, size, None, reason)
