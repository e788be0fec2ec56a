"""Removes what only TensorFlow's format knows to be needless for inference."""

from slim.formats.tensorflow.branches import with_flags_fixed, without_untaken_branches
from slim.formats.tensorflow.edit import Editor
from slim.formats.tensorflow.inline import inlined
from slim.formats.tensorflow.loops import frames
from slim.formats.tensorflow.program import (
    MAIN,
    Body,
    Op,
    Program,
    identity,
    is_back_edge,
    join,
    op_name,
    split,
)
from slim.formats.tensorflow.shapes import Inference
from slim.formats.tensorflow.static_sizes import with_static_reshapes
from slim.graph.limits import MAX_NESTING

_CHECKS = ("Assert", "PrintV2")
_CHECKED_IDENTITIES = ("CheckNumerics", "CheckNumericsV2", "Print")
_HINTS = (
    "_output_shapes",
    "_read_only_resource_inputs",
    "_has_manual_control_dependencies",
    "_user_specified_name",
    "use_cudnn_on_gpu",
)


def tidied(program: Program, inference: Inference) -> Program:
    """The same object if there is nothing to remove."""
    result = simplified_flow(with_static_reshapes(program, inference), inline_shared=False)
    bodies = {
        name: body.changed(map(_without_hints, body.ops.values())) for name, body in result.bodies.items()
    }
    return program if bodies == program.bodies else result.changed(bodies=bodies)


def simplified_flow(program: Program, *, inline_shared: bool) -> Program:
    """Without calls, untaken branches, checks and needless control dependencies."""
    program = with_flags_fixed(program)
    # Each round may uncover a branch or a call one level further down.
    for _ in range(MAX_NESTING):
        before = program = inlined(program, shared=inline_shared)
        for step in (without_untaken_branches, _without_needless_waits):
            program = program.changed(bodies={name: step(program, name) for name in program.bodies})
        if program.bodies == before.bodies:
            break
    return program.trimmed()


def _without_hints(op: Op) -> Op:
    if any(name in op.attrs for name in _HINTS):
        return op.changed(attrs={name: value for name, value in op.attrs.items() if name not in _HINTS})
    return op


def _has_effects(op: Op, program: Program, depth: int = 0) -> bool:
    if callees := program.callees(op):
        inner = (each for name in callees for each in program.bodies[name].ops.values())
        return depth > MAX_NESTING or any(_has_effects(each, program, depth + 1) for each in inner)
    return program.is_stateful(op) and op.type not in _CHECKS + _CHECKED_IDENTITIES


def _without_needless_waits(program: Program, name: str) -> Body:
    """A control dependency matters if it leads to an effect, or ties an op to a branch or loop."""
    editor = Editor(program, name)
    body = editor.body
    inside = frames(body)
    effective: set[str] = set()
    conditions: dict[str, frozenset[object]] = {}

    def conditions_of(tensor: str) -> frozenset[object]:
        op = body.producer(tensor)
        side = [(op.inputs[1], split(tensor)[1])] if op.type.endswith("Switch") else []
        return conditions[op.name].union(side)

    for op in body.ops.values():
        own = [conditions_of(tensor) for tensor in op.inputs if not is_back_edge(body.ops, op, tensor)]
        given = frozenset.intersection(*own) if op.type.endswith("Merge") and own else frozenset().union(*own)
        given = given.union(inside[op.name] if op.inputs else ())
        controls = tuple(each for each in op.controls if each in effective or not conditions[each] <= given)
        conditions[op.name] = given.union(*(conditions[each] for each in controls))
        if _has_effects(op, program) or not effective.isdisjoint((*map(op_name, op.inputs), *controls)):
            effective.add(op.name)
        editor.put(op.changed(controls=controls))
        if op.type in _CHECKED_IDENTITIES:
            editor.put(identity(op.name, op.inputs[0], op.get("T"), controls))
        elif op.type == "IdentityN" and not controls and not _is_port(op, body, name):
            editor.aliases |= {join(op.name, at): editor.aliases.get(x, x) for at, x in enumerate(op.inputs)}
    return editor.finished().changed(effects=tuple(each for each in body.effects if each in effective))


def _is_port(op: Op, body: Body, name: str) -> bool:
    return name == MAIN and any(op_name(tensor) == op.name for tensor in body.outputs)
