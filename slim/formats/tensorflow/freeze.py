"""Turns variables into constants, also where branches and loops read them."""

from collections.abc import Mapping

import numpy as np

from slim.formats.tensorflow.edit import Editor
from slim.formats.tensorflow.program import (
    ARGUMENT,
    BRANCHES,
    MAIN,
    VARIABLES,
    WHILES,
    Body,
    Op,
    Program,
    identity,
    join,
)
from slim.formats.tensorflow.protos import Message, message
from slim.formats.tensorflow.values import INT32, attribute
from slim.graph.names import fresh_name

_HANDING_ON = ("Identity", "Switch", "Enter", "RefIdentity", "RefSwitch", "RefEnter")


def frozen(program: Program) -> Program:
    """A variable gets its value from the effect that assigns it one. Those that a run changes remain."""
    main = program.main
    assigns = {main.origin(main.ops[name].inputs[0]).name: main.ops[name] for name in main.effects}
    values = {
        name: main.origin(op.inputs[1]) for name, op in assigns.items() if main.ops[name].type in VARIABLES
    }
    values = {name: value for name, value in values.items() if value.type == "Const"}
    while True:
        done = {assigns[name].name for name in values}
        ops = [values[name].changed(name=name) if name in values else op for name, op in main.ops.items()]
        effects = tuple(name for name in main.effects if name not in done)
        freezer = _Freezer(
            program.changed(main.changed((op for op in ops if op.name not in done), effects=effects))
        )
        body = freezer.body(MAIN, {name: main.ops[name] for name in values})
        if not freezer.changing:
            return freezer.program.changed(body)
        values = {name: value for name, value in values.items() if name not in freezer.changing}


class _Freezer:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.changing: set[str] = set()
        self.names = set(program.bodies)

    def body(self, name: str, variables: dict[str, Op]) -> Body:
        """`variables` maps each tensor that now holds a variable's value to that variable, and grows."""
        editor = Editor(self.program, name)
        for op in editor.body.ops.values():
            read = [variables.get(tensor) for tensor in op.inputs]
            if op.type == ARGUMENT and op.name in variables:
                editor.put(op.with_attrs(T=variables[op.name].attrs["dtype"]))
            elif any(read):
                new, results = self._reading_values(op, read, editor)
                # The recorded shapes may be those of handles.
                editor.put(new.changed(attrs={k: v for k, v in new.attrs.items() if k != "_output_shapes"}))
                variables |= {join(op.name, at): variable for at, variable in enumerate(results) if variable}
        return editor.body.changed(editor.ops.values())

    def _reading_values(self, op: Op, read: list[Op | None], editor: Editor) -> tuple[Op, list[Op | None]]:
        """The op's counterpart, and the variables that its outputs hand on."""
        if self.program.callees(op):
            return self._through_functions(op, read)
        definition, variable = self.program.definition(op), read[0]
        if variable is not None:
            dtype = variable.attrs["dtype"]
            if op.type in _HANDING_ON:
                return op.changed(type=op.type.removeprefix("Ref")).with_attrs(T=dtype), [variable] * 2
            if counterpart := _counterpart(op, dtype, editor):
                return counterpart, []
        # Most ops take a TensorFlow 1 variable as they would any tensor.
        takes_values = definition is not None and not any(
            argument.is_ref for argument in definition.input_arg
        )
        self.changing.update(
            each.name for each in read if each and (each.type == "VarHandleOp" or not takes_values)
        )
        return op, []

    def _through_functions(self, op: Op, read: list[Op | None]) -> tuple[Op, list[Op | None]]:
        arguments = read[1:] if op.type in BRANCHES else read
        attrs = dict(op.attrs)
        results: list[Op | None] = []
        for key, value in op.attrs.items():
            if value.func.name or value.list.func:
                attrs[key] = attribute()
                attrs[key].CopyFrom(value)
                for function in attrs[key].list.func or [attrs[key].func]:
                    function.name, results = self._specialized(function.name, arguments)
        if op.type in WHILES:
            results = arguments
        for key, variables in (("T", arguments), ("Tin", arguments), ("Tout", results)):
            if key in attrs:
                pairs = zip(op.get(key), variables, strict=True)
                attrs[key] = attribute(
                    list={"type": [each.get("dtype") if each else code for code, each in pairs]}
                )
        if shapes := op.get("output_shapes"):
            stated = [
                each.attrs["shape"].shape if each else old for old, each in zip(shapes, results, strict=True)
            ]
            attrs["output_shapes"] = attribute(list={"shape": stated})
        kind = self._specialized(op.type, arguments)[0] if op.type in self.program.bodies else op.type
        return op.changed(type=kind, attrs=attrs), results

    def _specialized(self, name: str, arguments: list[Op | None]) -> tuple[str, list[Op | None]]:
        """A copy of the function for these arguments, and the variables among its results."""
        pairs = zip(self.program.bodies[name].inputs, arguments, strict=True)
        variables = {tensor: variable for tensor, variable in pairs if variable}
        body, copy = self.body(name, variables), fresh_name(f"{name}_frozen", self.names)
        body = body.changed(header=_header(body, copy, variables))
        self.program = self.program.changed(bodies={**self.program.bodies, copy: body})
        return copy, [variables.get(tensor) for tensor in body.outputs]


def _counterpart(op: Op, dtype: Message, editor: Editor) -> Op | None:
    """What does to a value what this op does to a variable's handle."""
    match op.type:
        case "ReadVariableOp":
            return identity(op.name, op.inputs[0], dtype.type, op.controls)
        case "VariableShape":
            return op.changed(
                type="Shape", attrs={"T": dtype, "out_type": attribute(type=op.get("out_type"))}
            )
        case "DisableCopyOnRead":
            return Op(op.name, "NoOp", controls=op.controls)
        case "ResourceGatherNd":
            return op.changed(type="GatherNd", attrs={"Tparams": dtype, "Tindices": op.attrs["Tindices"]})
        case "ResourceGather":
            batch_dims = op.get("batch_dims")
            axis = editor.add_constant(f"{op.name}/axis", np.array(batch_dims), INT32)
            if op.controls or editor.body.producer(op.inputs[0]).type in _HANDING_ON:
                # Inside a TensorFlow 1 loop, a constant needs tying to an op of that loop.
                editor.put(editor.ops[axis].changed(controls=(editor.body.producer(op.inputs[1]).name,)))
            attrs = {"Tparams": dtype, "Tindices": op.attrs["Tindices"], "Taxis": attribute(type=INT32)}
            attrs["batch_dims"] = attribute(i=batch_dims)
            return op.changed(type="GatherV2", inputs=(*op.inputs, axis), attrs=attrs)
    return None


def _header(body: Body, name: str, variables: Mapping[str, Op]) -> Message:
    """Without the recorded shapes of arguments, which are those of handles."""
    assert body.header is not None
    attrs = {key: value for key, value in body.header.attr.items() if key != "_input_shapes"}
    header = message("FunctionDef")(signature=body.header.signature, attr=attrs)
    header.signature.name = name
    arguments = (*header.signature.input_arg, *header.signature.output_arg)
    for argument, tensor in zip(arguments, body.inputs + body.outputs, strict=True):
        if tensor in variables:
            argument.type = variables[tensor].get("dtype")
            argument.ClearField("handle_data")
    return header
