"""Reads a SavedModel as one frozen program per signature.

The model's own restore and init ops never run. They only tell which saved tensor belongs to which variable.
"""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from slim.errors import InputError, NativeError
from slim.formats.tensorflow import graphdef
from slim.formats.tensorflow.ends import with_ends
from slim.formats.tensorflow.freeze import frozen
from slim.formats.tensorflow.idle import without_idle_variables
from slim.formats.tensorflow.inline import inlined
from slim.formats.tensorflow.program import (
    VARIABLES,
    Body,
    Op,
    Program,
    constant,
    identity,
    op_name,
)
from slim.formats.tensorflow.protos import Message
from slim.formats.tensorflow.runner import TensorFlowRunner
from slim.formats.tensorflow.tidy import simplified_flow
from slim.graph import RunOptions, Selection
from slim.graph.names import fresh_name
from slim.system.isolation import scratch_folder

DEFAULT_SIGNATURE = "serving_default"
_READERS = ("RestoreV2", "Restore", "RestoreSlice")
_FILLERS = re.compile(r"Assign(VariableOp)?|LookupTableImport(V2)?|InitializeTable\w*")
_INIT_SIGNATURE = "__saved_model_init_op"


def read(file: Path, *, all_variables: bool = False) -> dict[str, Program]:
    """By signature, or under "" if there is none. With `all_variables`, unread ones stay as constants too."""
    meta_graphs = graphdef.parse(file, "SavedModel").meta_graphs
    if not meta_graphs:
        raise InputError(f"{file} holds no graph; export the model again")
    meta = min(meta_graphs, key=lambda m: ("serve" not in m.meta_info_def.tags, len(m.meta_info_def.tags)))
    whole = graphdef.read(meta.graph_def)
    entries = {
        name: simplified_flow(with_ends(program, Selection()), inline_shared=True)
        for name, program in _entries(whole, meta, file).items()
    }
    entries = without_idle_variables(entries)
    used = {name for program in entries.values() for name in program.main.ops}
    resources = {
        name for name, op in whole.main.ops.items() if op.type in VARIABLES or "HashTable" in op.type
    }
    setup = _setup(whole, meta, resources if all_variables else resources & used, file.parent)
    return {name: _with_values(program, setup, all_variables) for name, program in entries.items()}


def with_port_names(program: Program) -> Program:
    """Gives the ends the names that callers know, so that a frozen graph made from it has them too."""
    main = program.main
    ports = [
        re.sub(r"[^\w./-]|^[_/-]", ".", name, flags=re.ASCII)
        for name in program.input_names + program.output_names
    ]
    wanted: set[str] = set()
    ports = [fresh_name(name, wanted) for name in ports]
    taken = {*main.ops, *ports}
    names = {name: fresh_name(name, taken) for name in ports if name in main.ops}
    names |= dict(zip(main.inputs, ports, strict=False))
    main = main.renamed(names)
    ends = zip(ports[len(main.inputs) :], main.outputs, strict=True)
    results = [identity(name, tensor, program.type_of(main, tensor)) for name, tensor in ends]
    main = main.changed([*main.ops.values(), *results], outputs=tuple(op.name for op in results))
    parameters = program.parameters and frozenset(names.get(name, name) for name in program.parameters)
    return program.changed(main, parameters=parameters)


def _entries(whole: Program, meta: Message, file: Path) -> dict[str, Program]:
    signatures = {
        name: each for name, each in meta.signature_def.items() if not name.startswith("__saved_model")
    }
    if not signatures and not meta.HasField("object_graph_def"):
        return {"": whole}
    entries = {}
    for name in sorted(signatures, key=lambda name: (name != DEFAULT_SIGNATURE, name)):
        inputs, outputs = (
            _tensors(ends, whole) for ends in (signatures[name].inputs, signatures[name].outputs)
        )
        if inputs is not None and outputs:
            main = whole.main.changed(inputs=tuple(inputs.values()), outputs=tuple(outputs.values()))
            entries[name] = whole.changed(main, input_names=tuple(inputs), output_names=tuple(outputs))
    if not entries:
        raise InputError(
            f"{file.parent} has no signature of dense tensors; "
            "export it with one, as in tf.saved_model.save(model, folder, signatures=function)"
        )
    return entries


def _tensors(ends: Mapping[str, Message], whole: Program) -> dict[str, str] | None:
    """None if any end is sparse, ragged or missing from the graph."""
    tensors = {name: graphdef.tensor_name(ends[name].name) or "" for name in sorted(ends)}
    return tensors if all(op_name(tensor) in whole.main.ops for tensor in tensors.values()) else None


def _setup(whole: Program, meta: Message, resources: Collection[str], folder: Path) -> Program:
    """A program whose effects fill these variables and tables, with what was saved as constants."""
    starts = [meta.saver_def.restore_op_name]
    starts += [info.name for info in meta.signature_def[_INIT_SIGNATURE].outputs.values()]
    starts += [
        name
        for key in ("saved_model_main_op", "legacy_init_op")
        for name in meta.collection_def[key].node_list.value
    ]
    effects = tuple(name for name in map(op_name, starts) if resources and name in whole.main.ops)
    program = inlined(whole.changed(whole.main.changed(effects=effects)), shared=True)
    main = program.main
    saved: set[str] = set()
    fillers: dict[str, Op] = {}
    for op in main.ops.values():
        if op.type in _READERS or not saved.isdisjoint(map(op_name, op.inputs)):
            saved.add(op.name)
        is_filler = _FILLERS.fullmatch(op.type) and main.origin(op.inputs[0]).name in resources
        if is_filler and (op.name in saved or main.origin(op.inputs[0]).name not in fillers):
            fillers[main.origin(op.inputs[0]).name] = op.changed(controls=())
    wanted = [tensor for op in fillers.values() if op.name in saved for tensor in op.inputs[1:]]
    stored = _restored(program, wanted, folder) if wanted else {}
    filled = [
        op.changed(inputs=(name, *(stored[x].name if x in stored else x for x in op.inputs[1:])))
        for name, op in fillers.items()
    ]
    main = main.changed(
        [*main.ops.values(), *stored.values(), *filled], effects=tuple(op.name for op in filled)
    )
    main = main.trimmed()
    return program.changed(
        main.renamed({name: f"setup/{name}" for name in main.ops if name not in resources})
    )


def _restored(program: Program, tensors: list[str], folder: Path) -> dict[str, Op]:
    """Constants with the values that these tensors get from the model's checkpoint; no other is read."""
    if not any((folder / "variables").glob("variables*")):
        raise InputError(f"{folder} lacks its variables folder; copy the whole SavedModel")
    # TensorFlow reads the path as a pattern, which a name such as "model [2]" would not match.
    link = scratch_folder() / "variables"
    link.symlink_to(folder.absolute() / "variables")
    taken = set(program.main.ops)
    prefix = constant(fresh_name("prefix", taken), np.array(os.fsencode(link / "variables"), object))
    ops = [
        op.changed(inputs=(prefix.name, *op.inputs[1:]) if op.type in _READERS else op.inputs, controls=())
        for op in program.main.ops.values()
    ]
    reader = program.changed(program.main.changed([prefix, *ops]))
    try:
        values = TensorFlowRunner(
            reader, (), RunOptions(taps=tuple(tensors), taps_only=True), folder.name, _READERS
        ).run({})
    except NativeError as error:
        reason = str(error).replace(str(link), str(folder / "variables"))
        raise InputError(
            f"{reason}; its variables are damaged or incomplete, so copy or export it again"
        ) from error
    return {
        x: constant(fresh_name("saved", taken), values.pop(x), program.type_of(program.main, x))
        for x in list(values)
    }


def _with_values(program: Program, setup: Program, all_variables: bool) -> Program:
    targets = {name: setup.main.ops[name].inputs[0] for name in setup.main.effects}
    effects = tuple(name for name, target in targets.items() if all_variables or target in program.main.ops)
    own = setup.main.changed(effects=effects).trimmed()
    main: Body = program.main.changed([*own.ops.values(), *program.main.ops.values()], effects=effects)
    program = frozen(program.changed(main, bodies={**setup.bodies, **program.bodies}))
    constants = [program.main.ops[targets[name]] for name in effects if name not in program.main.effects]
    program = simplified_flow(program, inline_shared=True)
    main = program.main.changed([*constants, *program.main.ops.values()]) if all_variables else program.main
    # A variable that a run changes is state, such as a recurrent layer's, and no parameter.
    return program.changed(main, parameters=frozenset(op.name for op in constants) or None)
