"""Removes the branches that inference never takes, such as those for training."""

import numpy as np

from slim.formats.tensorflow.edit import Editor
from slim.formats.tensorflow.ends import inference_value
from slim.formats.tensorflow.program import (
    IFS,
    MAIN,
    Body,
    Op,
    Program,
    constant,
    identity,
    is_back_edge,
    join,
)
from slim.formats.tensorflow.values import BOOL, attribute

_HANDING_ON = ("Identity", "Switch", "Squeeze", "Cast", "PlaceholderWithDefault")


def with_flags_fixed(program: Program) -> Program:
    """Readers of a training flag or of dropout's keep_prob get its value for inference. The input remains."""
    editor = Editor(program, MAIN)
    main = program.main
    for name in main.inputs:
        value = inference_value(main.ops[name])
        if value is not None and name in main.readers and name not in main.outputs:
            editor.aliases[name] = editor.add_constant(f"{name}/fixed", value, main.ops[name].get("dtype"))
    for op in main.ops.values() if editor.aliases else ():
        # Dropout's mask is floor(keep_prob + noise) or, later, noise >= 1 - keep_prob, with noise in [0, 1).
        if op.type in ("Floor", "GreaterEqual"):
            step = main.producer(op.inputs[-1])
            at = 0 if op.type == "Floor" else 1
            is_mask = step.type in (("Add", "AddV2") if op.type == "Floor" else ("Sub",))
            if is_mask and main.origin(step.inputs[at], ("Identity", "Switch")).name in editor.aliases:
                noise = main.origin(
                    step.inputs[1] if op.type == "Floor" else op.inputs[0], ("Add", "AddV2", "Mul")
                )
                if noise.type == "RandomUniform":
                    editor.put(constant(op.name, np.ones(()), program.type_of(main, op.name)))
    return program.changed(editor.finished()) if editor.aliases else program


def without_untaken_branches(program: Program, name: str) -> Body:
    editor = Editor(program, name)
    body = editor.body
    dead: set[str] = set()
    for op in body.ops.values():
        forward = [tensor for tensor in op.inputs if not is_back_edge(body.ops, op, tensor)]
        alive = [tensor for tensor in forward if tensor not in dead]
        is_merge, awaits_dead = op.type == "Merge", any(other not in editor.ops for other in op.controls)
        if not alive if is_merge else alive != forward or awaits_dead:
            dead.update(join(op.name, index) for index in range(len(program.output_types(op)) or 1))
            del editor.ops[op.name]
        elif is_merge and alive != forward:
            _narrow_merge(editor, op, alive)
        elif op.type == "Switch" and (taken := _truth(op.inputs[1], body)) is not None:
            dead.add(join(op.name, int(not taken)))
            editor.put(identity(op.name, op.inputs[0], op.get("T"), op.controls))
            editor.aliases[join(op.name, 1)] = op.name
        elif op.type in IFS and (taken := _truth(op.inputs[0], body)) is not None:
            branch = op.attrs["then_branch" if taken else "else_branch"]
            attrs = {"Tin": op.attrs["Tin"], "Tout": op.attrs["Tout"], "f": branch}
            editor.put(Op(op.name, "StatefulPartitionedCall", op.inputs[1:], attrs, op.controls))
    is_unchanged = all(editor.ops.get(key) is op for key, op in body.ops.items())
    # An output that is never computed is the runtime's to report.
    return body if is_unchanged or not dead.isdisjoint(body.outputs) else editor.finished()


def _narrow_merge(editor: Editor, op: Op, alive: list[str]) -> None:
    if len(alive) > 1:
        editor.put(op.changed(inputs=tuple(alive)).with_attrs(N=attribute(i=len(alive))))
        return
    editor.put(identity(op.name, alive[0], op.get("T"), op.controls))
    index = constant("", np.array(op.inputs.index(alive[0]), np.int32)).changed(controls=(op.name,))
    if join(op.name, 1) in editor.body.readers:
        editor.replace(join(op.name, 1), index)


def _truth(predicate: str, body: Body) -> bool | None:
    is_negated, op = False, body.producer(predicate)
    while op.type == "LogicalNot" or (op.type in _HANDING_ON and op.name not in body.inputs):
        if op.type == "Cast" and op.get("SrcT") != BOOL:
            return None
        is_negated, op = is_negated ^ (op.type == "LogicalNot"), body.producer(op.inputs[0])
    return bool(op.array()) ^ is_negated if op.type == "Const" and op.shape == () else None
