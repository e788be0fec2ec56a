"""Writes sizes that inference has worked out into the main graph, in place of those found while running."""

import numpy as np

from slim.formats.tensorflow.edit import Editor
from slim.formats.tensorflow.loops import frames
from slim.formats.tensorflow.program import MAIN, Program
from slim.formats.tensorflow.shapes import Inference
from slim.formats.tensorflow.values import INT32


def with_static_reshapes(program: Program, inference: Inference) -> Program:
    """Keras flattens by reading the batch size, with three more ops than a -1 in the shape needs."""
    editor, main = Editor(program, MAIN), program.main
    loops = frames(main)
    for op in main.ops.values():
        shape = inference.shapes[MAIN].get(op.name)
        if op.type != "Reshape" or shape is None or shape.count(None) > 1 or 0 in shape or loops[op.name]:
            continue
        if main.origin(op.inputs[1]).type in ("Pack", "ConcatV2") and len(main.readers[op.inputs[1]]) == 1:
            sizes = np.array([size or -1 for size in shape])
            target = editor.add_constant(f"{op.name}/shape", sizes, op.get("Tshape"))
            editor.put(op.changed(inputs=(op.inputs[0], target)))
    return program.changed(editor.finished())


def with_static_lists(program: Program, inference: Inference) -> Program:
    """A recurrent layer's list is declared with a free batch, which TFLite's converter cannot work out."""
    editor = Editor(program, MAIN)
    for op in program.main.ops.values():
        if op.type in ("TensorListReserve", "TensorListStack"):
            at = int(op.type == "TensorListStack")
            shape = inference.list_elements.get(op.inputs[0] if at else op.name)
            if shape is not None and None not in shape:
                sizes = editor.add_constant(f"{op.name}/sizes", np.array(shape), op.get("shape_type", INT32))
                editor.put(op.changed(inputs=(*op.inputs[:at], sizes, *op.inputs[at + 1 :])))
    return program.changed(editor.finished())
