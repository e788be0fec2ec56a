"""TFLite's kernels compute in float32, so a graph in other floats converts only once it does too."""

from slim.formats.tensorflow.program import Body, Op, Program, constant
from slim.formats.tensorflow.protos import Message, message
from slim.formats.tensorflow.values import FLOAT, attribute, type_name

_OTHER_FLOATS = ("float16", "bfloat16", "float64")


def in_float32(program: Program) -> Program:
    """The ports change their type too. A graph that reinterprets bits is left as it is."""
    if any(op.type == "Bitcast" for body in program.bodies.values() for op in body.ops.values()):
        return program
    return program.changed(bodies={name: _body(body) for name, body in program.bodies.items()})


def _code(code: int) -> int:
    return FLOAT if type_name(code) in _OTHER_FLOATS else code


def _body(body: Body) -> Body:
    header = None
    if body.header is not None:
        header = message("FunctionDef")()
        header.CopyFrom(body.header)
        for argument in (*header.signature.input_arg, *header.signature.output_arg):
            argument.type = _code(argument.type)
    return body.changed(map(_op, body.ops.values()), header=header)


def _op(op: Op) -> Op:
    if op.type == "Const" and _code(op.get("dtype")) != op.get("dtype"):
        return constant(op.name, op.array(), FLOAT).changed(controls=op.controls)
    return op.changed(attrs={name: _attribute(value) for name, value in op.attrs.items()})


def _attribute(value: Message) -> Message:
    if value.list.type:
        return attribute(list={"type": list(map(_code, value.list.type))})
    return attribute(type=_code(value.type)) if value.type else value
