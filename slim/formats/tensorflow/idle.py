"""Variables that feed only their own updates, such as the seed of a dropout that is switched off."""

from collections.abc import Mapping

from slim.formats.tensorflow.program import Op, Program, join
from slim.formats.tensorflow.tidy import simplified_flow

_UPDATES = ("ReadVariableOp", "AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp")
_MOST_OPS = 16
"""An update takes a few ops. Following every weight further than this would take quadratic time."""


def without_idle_variables(programs: Mapping[str, Program]) -> dict[str, Program]:
    """`programs` are a model's signatures, one of which may read what another only writes."""
    upkeep = {
        key: {op.name: _upkeep(op, program) for op in program.main.ops.values() if op.type == "VarHandleOp"}
        for key, program in programs.items()
    }
    useful = {variable for found in upkeep.values() for variable, ops in found.items() if not ops}
    return {
        key: _without(program, {op for name, ops in upkeep[key].items() if name not in useful for op in ops})
        for key, program in programs.items()
    }


def _upkeep(variable: Op, program: Program) -> set[str]:
    """The variable and all ops that depend on it; none if an output, a branch or other state does."""
    main, found, pending = program.main, {variable.name}, [variable]
    while pending:
        op = pending.pop()
        is_own = op is variable or (op.type in _UPDATES and op.inputs[0] == variable.name)
        is_plain = not program.is_stateful(op) and op.type != "Switch"
        tensors = {join(op.name, at) for at in range(len(program.output_types(op)))}
        if not (is_own or is_plain) or len(found) > _MOST_OPS or not tensors.isdisjoint(main.outputs):
            return set()
        readers = {reader.name: reader for tensor in tensors for reader in main.readers.get(tensor, ())}
        pending += [reader for name, reader in readers.items() if name not in found]
        found.update(readers)
    return found


def _without(program: Program, names: set[str]) -> Program:
    if not names:
        return program
    # They become no-ops first, since other ops may wait for what they waited for.
    ops = (
        Op(op.name, "NoOp", controls=op.controls) if op.name in names else op
        for op in program.main.ops.values()
    )
    return simplified_flow(program.changed(program.main.changed(ops)), inline_shared=True)
