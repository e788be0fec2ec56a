"""Float TFLite from any TensorFlow model, by TensorFlow's own converter."""

import re
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from slim.errors import InputError, first_line
from slim.formats.tensorflow import graphdef
from slim.formats.tensorflow.ends import inference_value
from slim.formats.tensorflow.float32 import in_float32
from slim.formats.tensorflow.model import TensorFlowModel
from slim.formats.tensorflow.program import MAIN, VARIABLES, Body, Op, Program, placeholder, split
from slim.formats.tensorflow.protos import Message, message
from slim.formats.tensorflow.safety import check_runnable
from slim.formats.tensorflow.saved_model import DEFAULT_SIGNATURE
from slim.formats.tensorflow.shapes import infer
from slim.formats.tensorflow.static_sizes import with_static_lists, with_static_reshapes
from slim.formats.tensorflow.tidy import simplified_flow
from slim.formats.tensorflow.values import INT8, attribute, shape_fields
from slim.formats.tflite.model import TfliteModel, from_bytes
from slim.graph import Model, Selection, Shape
from slim.graph.binding import bind
from slim.graph.names import fresh_name
from slim.system.isolation import native, scratch_folder

_CUT = "cut the graph with --input or --output"


def to_tflite(model: Model) -> Model:
    """Ports keep their names. Free sizes stay free, but the batch is 1 if the converter needs to know it.

    Training flags are fixed at their values for inference, and so are no longer inputs.
    """
    assert isinstance(model, TensorFlowModel)
    entries = _entries(model)
    attempts = [{name: _shapes(each, fixed) for name, each in entries.items()} for fixed in (False, True)]
    import tensorflow as tf

    file = scratch_folder() / "saved_model.pb"
    for shapes in attempts[: 1 if attempts[0] == attempts[1] else 2]:
        programs = {name: _prepared(each, shapes[name]) for name, each in entries.items()}
        # Keras exports one function under two signatures, which can share a subgraph.
        work = {name: _computation(program) for name, program in programs.items()}
        twins = {name: next(first for first in work if work[first] == work[name]) for name in work}
        distinct = {name: programs[name] for name in twins.values()}
        _refuse_shared_state(distinct, model.path)
        file.write_bytes(_saved_model(distinct).SerializeToString())
        try:
            with native(f"converting {model.path.name} to TFLite"):
                data = tf.lite.TFLiteConverter.from_saved_model(str(file.parent), list(distinct)).convert()
        except Exception as error:
            failure = error
        else:
            data = _with_signatures(from_bytes(data, model.path), programs, twins)
            selection = Selection(signature=next(iter(entries)), shapes=model.selection.shapes)
            return from_bytes(data, model.path, selection)
        finally:
            file.unlink()
    choice = ", or choose one --signature" if len(entries) > 1 else ""
    raise InputError(
        f"{model.path} does not convert to TFLite: {_explained(failure, file)}{choice}"
    ) from failure


def _entries(model: TensorFlowModel) -> dict[str, TensorFlowModel]:
    """All signatures, unless the user chose one or changed its ends."""
    chosen = model.selection
    first, *rest = model.signatures or (DEFAULT_SIGNATURE,)
    entries = {first: model}
    for name in () if chosen.signature or chosen.inputs or chosen.outputs else rest:
        other = model.with_signature(name)
        shapes = {port.name: chosen.shapes[port.name] for port in other.inputs if port.name in chosen.shapes}
        entries[name] = replace(other, selection=Selection(shapes=shapes))
    return entries


def _shapes(model: TensorFlowModel, fixed_batch: bool) -> dict[str, Shape]:
    """By placeholder."""
    bound = bind(model.inputs, model.selection).shapes
    shapes = {}
    for port in model.inputs:
        shape = bound[port.name]
        if shape is None:
            raise InputError(
                f"TFLite needs the rank of input {port.name!r}; give it with --shape {port.name}=..."
            )
        is_free = port.dims and port.dims[0] is None and port.name not in model.selection.shapes
        shapes[port.tensor] = (None, *shape[1:]) if is_free and not fixed_batch else shape
    return shapes


def _prepared(model: TensorFlowModel, shapes: Mapping[str, Shape]) -> Program:
    program = in_float32(simplified_flow(model.program, inline_shared=True))
    main = program.main
    check_runnable(program)
    if quantized := [op for op in main.ops.values() if _is_integer_layer(op)]:
        raise InputError(
            f"{model.path} is already quantized, with an integer {quantized[0].type} that TFLite does not "
            "have; start from the float graph"
        )
    named = zip(program.input_names, main.inputs, strict=True)
    ports = {name: x for name, x in named if inference_value(main.ops[x]) is None or x in main.outputs}
    holders = [placeholder(x, main.ops[x].get("dtype"), shapes[x]) for x in ports.values()]
    main = main.changed([*main.ops.values(), *holders], inputs=tuple(ports.values()))
    program = program.changed(main, input_names=tuple(ports))
    inference = infer(program, shapes)
    return with_static_lists(with_static_reshapes(program, inference), inference).trimmed()


def _refuse_shared_state(programs: Mapping[str, Program], path: Path) -> None:
    """A signature that only reads a variable holds it as a constant, and would miss another's changes."""
    for key, program in programs.items() if len(programs) > 1 else ():
        if variables := [op.name for op in program.main.ops.values() if op.type in VARIABLES]:
            raise InputError(
                f"{path} does not convert to TFLite as a whole, since signature {key!r} changes the variable "
                f"{variables[0]!r}; choose one --signature"
            )


def _is_integer_layer(op: Op) -> bool:
    return op.type.startswith("Quantized") or ("MatMul" in op.type and op.get("Ta") == INT8)


def _computation(program: Program) -> list[object]:
    """Equal for programs that differ only in their nodes' names."""
    main = program.main
    places = {name: at for at, name in enumerate(main.ops)}

    def located(tensors: tuple[str, ...]) -> list[tuple[int, int]]:
        return [(places[name], index) for name, index in map(split, tensors)]

    steps = [
        (op.type, located(op.inputs), {key: value for key, value in op.attrs.items() if key[:1] != "_"})
        for op in main.ops.values()
    ]
    return [program.input_names, program.output_names, located(main.inputs + main.outputs), steps]


def _with_signatures(
    converted: TfliteModel, programs: Mapping[str, Program], twins: Mapping[str, str]
) -> bytes:
    """The converter shuffles the ends, which firmware addresses by position."""
    stored = {signature.key: signature for signature in converted.program.signatures}
    subgraphs, signatures = list(converted.program.subgraphs), []
    for key, program in programs.items():
        twin = stored[twins[key]]
        inputs = {name: twin.inputs[name] for name in program.input_names}
        outputs = {name: twin.outputs[name] for name in program.output_names}
        signatures.append(replace(twin, key=key, inputs=inputs, outputs=outputs))
        subgraphs[twin.subgraph] = replace(
            subgraphs[twin.subgraph], inputs=tuple(inputs.values()), outputs=tuple(outputs.values())
        )
    ordered = replace(converted.program, subgraphs=tuple(subgraphs), signatures=tuple(signatures))
    return TfliteModel(converted.path, ordered, converted.selection).to_bytes()


def _saved_model(programs: Mapping[str, Program]) -> Message:
    """One graph that holds each signature's under a prefix of its own."""
    saved = message("SavedModel")(saved_model_schema_version=1)
    meta = saved.meta_graphs.add(meta_info_def={"tags": ["serve"]})
    ops: dict[str, Op] = {}
    functions: dict[str, Body] = {}
    effects: list[str] = []
    for number, (key, program) in enumerate(programs.items()):
        main = program.main
        main = main.renamed({name: f"signature_{number}/{name}" for name in main.ops}) if number else main
        ops |= main.ops
        effects += main.effects
        functions |= program.bodies
        signature = meta.signature_def[key]
        signature.method_name = "tensorflow/serving/predict"
        for infos, names, tensors in (
            (signature.inputs, program.input_names, main.inputs),
            (signature.outputs, program.output_names, main.outputs),
        ):
            for name, tensor in zip(names, tensors, strict=True):
                shape = main.ops[tensor].shape if tensor in main.inputs else None
                infos[name].name = "{}:{}".format(*split(tensor))
                infos[name].dtype = program.type_of(main, tensor)
                infos[name].tensor_shape.CopyFrom(attribute(shape=shape_fields(shape)).shape)
    if effects:
        start = fresh_name("setup", set(ops))
        ops[start] = Op(start, "NoOp", controls=tuple(effects))
        meta.collection_def["saved_model_main_op"].node_list.value.append(start)
    meta.graph_def.CopyFrom(graphdef.write(program.changed(bodies={**functions, MAIN: Body(ops)})))
    return saved


def _explained(error: Exception, file: Path) -> str:
    lists = re.findall(r"^(?:TF Select|Custom) ops: (.+)", str(error), re.MULTILINE)
    if lists:
        return f"it has no builtin op for {', '.join(lists)}; {_CUT}"
    causes = re.findall(r"error: (?:loc\(.*?\): )?(.+)", str(error))
    reason = (causes[0][:300] if causes else first_line(error)).replace(str(file.parent), "")
    return f"{reason}; fix its sizes with --shape, or {_CUT}"
