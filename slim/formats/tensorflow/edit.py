"""Applies `Edits`, and lowers a `Plan`: both replace ops in place, since a tensor goes by its op's name."""

from collections import defaultdict
from collections.abc import Iterable

from slim.formats.tensorflow.nodes import channel_axis, local_name
from slim.formats.tensorflow.program import (
    MAIN,
    Body,
    Op,
    Program,
    constant,
    identity,
    op_name,
    split,
)
from slim.formats.tensorflow.values import HALF, INT8, attribute
from slim.graph import Array, Edits, LayerEdit, Plan, QuantizedWeight
from slim.graph.names import fresh_name


class Editor:
    """One body under change."""

    def __init__(self, program: Program, name: str) -> None:
        self.program, self.body = program, program.bodies[name]
        self.ops, self.taken = dict(self.body.ops), set(self.body.ops)
        self.aliases: dict[str, str] = {}
        self.is_main = name == MAIN

    def put(self, op: Op) -> str:
        self.ops[op.name] = op
        return op.name

    def add_constant(self, wish: str, values: Array, code: int) -> str:
        return self.put(constant(fresh_name(wish, self.taken), values, code))

    def put_operand(self, old: str, values: Array, code: int) -> str:
        """A constant in place of an op's operand, under the same name if nothing else reads that."""
        body = self.body
        if body.producer(old).type == "Const" and len(body.readers[old]) == 1 and old not in body.outputs:
            return self.put(constant(old, values, code))
        return self.add_constant(op_name(old), values, code)

    def replace(self, tensor: str, op: Op) -> None:
        """Has the one output of `op` take the tensor's place, and its name if that is possible."""
        name, index = split(tensor)
        name = self.put(op.changed(name=fresh_name(f"{name}_{index}", self.taken) if index else name))
        if index:
            self.aliases[tensor] = name

    def finished(self) -> Body:
        body, aliases = self.body, self.aliases
        for tensor in body.outputs if self.is_main else ():
            # A port keeps its name, so it has to keep an op.
            if tensor in aliases and tensor not in self.ops and not split(tensor)[1]:
                self.put(identity(tensor, aliases.pop(tensor), self.program.type_of(body, tensor)))

        def waited_for(names: Iterable[str]) -> tuple[str, ...]:
            heirs = (name if name in self.ops else op_name(aliases.get(name, name)) for name in names)
            return tuple(dict.fromkeys(name for name in heirs if name in self.ops))

        ops = [
            op.changed(inputs=tuple(aliases.get(x, x) for x in op.inputs), controls=waited_for(op.controls))
            for op in self.ops.values()
        ]
        outputs, effects = tuple(aliases.get(name, name) for name in body.outputs), waited_for(body.effects)
        needed = {*map(op_name, outputs), *effects, *(name for op in ops for name in op.needs)}
        kept = (op for op in ops if op.type != "Const" or op.name in needed)
        return body.changed(kept, outputs=outputs, effects=effects)


class _Editors(defaultdict[str, Editor]):
    def __init__(self, program: Program) -> None:
        self.program = program

    def __missing__(self, scope: str) -> Editor:
        return self.setdefault(scope, Editor(self.program, scope))

    def at(self, name: str) -> tuple[Editor, str]:
        scope, local = local_name(name)
        return self[scope], local

    def finished(self) -> Program:
        bodies = {name: editor.finished() for name, editor in self.items()}
        return self.program.changed(bodies={**self.program.bodies, **bodies}, parameters=None)


def edited(program: Program, edits: Edits) -> Program:
    editors = _Editors(program)
    for editor, name in map(editors.at, edits.removed):
        del editor.ops[name]
    for key, value in edits.aliases.items():
        editor, tensor = editors.at(key)
        editor.aliases[tensor] = local_name(value)[1]
    for key, values in edits.constants.items():
        editor, tensor = editors.at(key)
        editor.replace(tensor, constant("", values, program.type_of(editor.body, tensor)))
    for key, edit in edits.layers.items():
        _edit_layer(*editors.at(key), edit)
    if edits.order is not None:
        ops = editors[MAIN].ops
        editors[MAIN].ops = {name: ops[name] for name in edits.order} | ops
    return editors.finished()


def _edit_layer(editor: Editor, name: str, edit: LayerEdit) -> None:
    op, output = editor.ops.pop(name), local_name(edit.output)[1]
    weight = editor.put_operand(op.inputs[1], edit.weight, op.get("T"))
    op = op.changed(inputs=(op.inputs[0], weight, *op.inputs[2:]))
    if edit.bias is not None:
        operands = [x for x in editor.body.producer(output).inputs if editor.body.producer(x).type == "Const"]
        if operands and output != name:
            bias = editor.put_operand(operands[0], edit.bias, op.get("T"))
        else:
            bias = editor.add_constant(f"{name}/bias", edit.bias, op.get("T"))
        _put_with_bias(editor, op, bias, output)
    else:
        editor.replace(output, op)
        if output != name:
            editor.aliases[name] = output


def _put_with_bias(editor: Editor, op: Op, bias: str, output: str) -> None:
    name, code = op.name, op.get("T")
    product = editor.put(
        op.changed(name=fresh_name(f"{name}/product", editor.taken)) if output == name else op
    )
    attrs = {"T": attribute(type=code)} | (
        {"data_format": attribute(s=b"NCHW")} if channel_axis(op) == 1 else {}
    )
    editor.replace(output, Op("", "BiasAdd", (product, bias), attrs))


def lowered(program: Program, plan: Plan) -> Program:
    editors = _Editors(program)
    for key, values in plan.constants.items():
        editor, name = editors.at(key)
        editor.put(constant(name, values, editor.ops[name].get("dtype")))
    for key, bias in plan.biases.items():
        _add_bias(*editors.at(key), bias)
    for key, weight in plan.weights.items():
        _store_as_integers(*editors.at(key), weight)
    for editor, name in map(editors.at, sorted(plan.halves)):
        op = editor.ops[name]
        editor.put(_cast(name, editor.add_constant(f"{name}/half", op.array(), HALF), HALF, op.get("dtype")))
    return editors.finished()


def _add_bias(editor: Editor, name: str, bias: Array) -> None:
    """Into the BiasAdd that follows, if there is one: a second would not fuse with the layer."""
    op, readers = editor.ops[name], editor.body.readers.get(name, [])
    if len(readers) == 1 and readers[0].type == "BiasAdd" and name not in editor.body.outputs:
        add = editor.ops[readers[0].name]
        old = editor.ops[op_name(add.inputs[1])]
        if old.type == "Const" and not old.controls and channel_axis(add) == channel_axis(op):
            total = editor.put_operand(old.name, old.array() + bias, op.get("T"))
            editor.put(add.changed(inputs=(name, total)))
            return
    _put_with_bias(editor, op, editor.add_constant(f"{name}/bias", bias, op.get("T")), name)


def _store_as_integers(editor: Editor, name: str, weight: QuantizedWeight) -> None:
    """int8 values, cast and scaled, which TensorFlow computes once as it loads the graph."""
    code = editor.ops[name].get("dtype")
    stored = editor.add_constant(f"{name}/int8", weight.values, INT8)
    widened = editor.put(_cast(fresh_name(f"{name}/cast", editor.taken), stored, INT8, code))

    def scaled(result: str, source: str, role: str, scales: Array) -> str:
        factor = editor.add_constant(f"{name}/{role}", scales, code)
        return editor.put(Op(result, "Mul", (source, factor), {"T": attribute(type=code)}))

    if weight.input_scales is not None:
        widened = scaled(fresh_name(f"{name}/in", editor.taken), widened, "in_scale", weight.input_scales)
    scaled(name, widened, "scale", weight.scales)


def _cast(name: str, source: str, source_code: int, code: int) -> Op:
    return Op(name, "Cast", (source,), {"SrcT": attribute(type=source_code), "DstT": attribute(type=code)})
