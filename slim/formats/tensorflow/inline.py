"""Replaces calls with the bodies of their functions, which lets passes and taps see through them."""

from collections import Counter

from slim.errors import InputError
from slim.formats.tensorflow.program import ARGUMENT, CALLS, Body, Op, Program, join, split
from slim.formats.tensorflow.values import attribute
from slim.graph.limits import MAX_NESTING, MAX_NODES
from slim.graph.names import fresh_name


def inlined(program: Program, *, shared: bool) -> Program:
    """Functions with several callers are inlined only if `shared`, since that makes the graph larger."""
    for _ in range(MAX_NESTING):
        program = program.trimmed()
        ops = [op for body in program.bodies.values() for op in body.ops.values()]
        callers = Counter(callee for op in ops for callee in program.callees(op))
        chosen = {name for name, count in callers.items() if shared or count == 1}
        if len(ops) + sum(len(program.bodies[name].ops) * (callers[name] - 1) for name in chosen) > MAX_NODES:
            break
        bodies = {name: _inline_into(body, chosen, program) for name, body in program.bodies.items()}
        if all(body is program.bodies[name] for name, body in bodies.items()):
            return program
        program = program.changed(bodies=bodies)
    raise InputError(
        "the graph's functions call themselves, nest too deeply or unfold too far; export it without that"
    )


def _inline_into(body: Body, chosen: set[str], program: Program) -> Body:
    # In a TensorFlow 1 branch or loop, each constant would need tying to its surroundings.
    guarded: set[str] = set()
    taken, ops = set(body.ops), []
    for op in body.ops.values():
        if op.type in ("Switch", "Enter") or not guarded.isdisjoint(op.needs):
            guarded.add(op.name)
        callee = op.get("f").name if op.type in CALLS else op.type
        is_inlined = callee in chosen and op.name not in guarded
        ops += _expanded(op, program.bodies[callee], program, taken) if is_inlined else [op]
    return body if len(taken) == len(body.ops) and ops == list(body.ops.values()) else body.changed(ops)


def _expanded(call: Op, function: Body, program: Program, taken: set[str]) -> list[Op]:
    """The function's ops, and last an IdentityN of its results under the call's name."""
    codes = program.output_types(call)
    if (len(function.inputs), len(function.outputs)) != (len(call.inputs), len(codes)):
        raise InputError(
            f"node {call.name!r} does not fit the function that it calls; export the model again"
        )
    arguments = dict(zip(function.inputs, call.inputs, strict=True))
    own = [op for op in function.ops.values() if op.type != ARGUMENT]
    names = {
        op.name: fresh_name(f"{call.name}/{op.name}" if op.name in taken else op.name, taken) for op in own
    }

    def tensor(old: str) -> str:
        name, index = split(old)
        return arguments[name] if name in arguments else join(names[name], index)

    def waits(controls: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(names[name] for name in controls if name in names)

    ops = [
        op.changed(
            name=names[op.name],
            inputs=tuple(map(tensor, op.inputs)),
            controls=waits(op.controls) + call.controls * program.is_stateful(op),
        )
        for op in own
    ]
    attrs = {"T": attribute(list={"type": codes})} if codes else {}
    results, controls = tuple(map(tensor, function.outputs)), waits(function.effects) + call.controls
    return [*ops, Op(call.name, "IdentityN" if codes else "NoOp", results, attrs, controls)]
