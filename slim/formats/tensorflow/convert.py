"""Float TFLite from any TensorFlow model, by TensorFlow's own converter."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from slim.errors import InputError, first_line
from slim.formats.tensorflow import graphdef
from slim.formats.tensorflow.edit import Editor
from slim.formats.tensorflow.ends import inference_value
from slim.formats.tensorflow.model import TensorFlowModel
from slim.formats.tensorflow.program import MAIN, Body, Program, placeholder, split
from slim.formats.tensorflow.protos import Message, message
from slim.formats.tensorflow.safety import check_runnable
from slim.formats.tensorflow.saved_model import DEFAULT_SIGNATURE
from slim.formats.tensorflow.shapes import infer
from slim.formats.tensorflow.tidy import simplified_flow
from slim.formats.tensorflow.values import INT32, shape_fields
from slim.formats.tflite.model import from_bytes
from slim.graph import Model, Selection, Shape
from slim.graph.binding import bind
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
        file.write_bytes(_saved_model(programs).SerializeToString())
        try:
            with native(f"converting {model.path.name} to TFLite"):
                data = tf.lite.TFLiteConverter.from_saved_model(str(file.parent), list(programs)).convert()
        except Exception as error:
            failure = error
        else:
            return from_bytes(data, model.path, Selection(shapes=model.selection.shapes))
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
        entries[name] = TensorFlowModel(
            other.programs, other.format, other.path, (), Selection(shapes=shapes)
        )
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
    program = simplified_flow(model.program, inline_shared=True)
    main = program.main
    check_runnable(program)
    if main.effects:
        state = main.ops[main.effects[0]].inputs[0]
        raise InputError(
            f"{model.path} does not convert to TFLite: {state!r} is a table or a changing variable; {_CUT}"
        )
    ports = dict(zip(program.input_names, main.inputs, strict=True))
    ports = {
        name: x for name, x in ports.items() if inference_value(main.ops[x]) is None or x in main.outputs
    }
    holders = [
        placeholder(tensor, main.ops[tensor].get("dtype"), shapes[tensor]) for tensor in ports.values()
    ]
    main = main.changed([*main.ops.values(), *holders], inputs=tuple(ports.values()))
    return _with_static_lists(program.changed(main, input_names=tuple(ports)), shapes).trimmed()


def _with_static_lists(program: Program, shapes: Mapping[str, Shape]) -> Program:
    """A recurrent layer's list is declared with a free batch, which the converter cannot work out."""
    editor = Editor(program, MAIN)
    elements = infer(program, shapes).list_elements
    for op in program.main.ops.values():
        if op.type in ("TensorListReserve", "TensorListStack"):
            at = int(op.type == "TensorListStack")
            shape = elements.get(op.inputs[0] if at else op.name)
            if shape is not None and None not in shape:
                sizes = editor.add_constant(f"{op.name}/sizes", np.array(shape), op.get("shape_type", INT32))
                editor.put(op.changed(inputs=(*op.inputs[:at], sizes, *op.inputs[at + 1 :])))
    return program.changed(editor.finished())


def _saved_model(programs: Mapping[str, Program]) -> Message:
    """One graph that holds each signature's under a prefix of its own."""
    saved = message("SavedModel")(saved_model_schema_version=1)
    meta = saved.meta_graphs.add(meta_info_def={"tags": ["serve"]})
    ops, functions = {}, {}
    for number, (key, program) in enumerate(programs.items()):
        main = program.main
        main = main.renamed({name: f"signature_{number}/{name}" for name in main.ops}) if number else main
        ops |= main.ops
        functions |= program.bodies
        signature = meta.signature_def[key]
        signature.method_name = "tensorflow/serving/predict"
        for infos, names, tensors in (
            (signature.inputs, program.input_names, main.inputs),
            (signature.outputs, program.output_names, main.outputs),
        ):
            for name, tensor in zip(names, tensors, strict=True):
                infos[name].name, infos[name].dtype = (
                    "{}:{}".format(*split(tensor)),
                    program.type_of(main, tensor),
                )
                shape = main.ops[tensor].shape if tensor in main.inputs else None
                infos[name].tensor_shape.CopyFrom(type(infos[name].tensor_shape)(**shape_fields(shape)))
    meta.graph_def.CopyFrom(graphdef.write(program.changed(bodies={**functions, MAIN: Body(ops)})))
    return saved


def _explained(error: Exception, file: Path) -> str:
    lists = re.findall(r"^(?:TF Select|Custom) ops: (.+)", str(error), re.MULTILINE)
    if lists:
        return f"it has no builtin op for {', '.join(lists)}; {_CUT}"
    causes = re.findall(r"error: (?:loc\(.*?\): )?(.+)", str(error))
    reason = (causes[0][:300] if causes else first_line(error)).replace(str(file.parent), "")
    return f"{reason}; fix its sizes with --shape, or {_CUT}"
