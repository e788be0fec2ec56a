"""Between a GraphDef and a `Program`. Whatever later steps rely on is checked here.

Device placements and debug information are not read: neither changes what a graph computes.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from google.protobuf.message import DecodeError

from slim.errors import InputError, first_line
from slim.formats.tensorflow.program import (
    ARGUMENT,
    MAIN,
    Body,
    Op,
    Program,
    argument_types,
    in_order,
    join,
    split,
)
from slim.formats.tensorflow.protos import Message, message
from slim.formats.tensorflow.values import attribute
from slim.graph.limits import MAX_NODES, check_count, check_shape

_NAME = re.compile(r"[\w./<>-]+", re.ASCII)
_TENSOR = re.compile(rf"({_NAME.pattern})(?::(\d{{1,5}}))?", re.ASCII)
# By an attribute's type in an op's definition: the field that holds its value.
_FIELDS = {"string": "s", "int": "i", "float": "f", "bool": "b"}


def parse(path: Path, name: str) -> Message:
    """A message of this name from a file in either of protobuf's encodings."""
    data = path.read_bytes()
    try:
        return message(name).FromString(data)
    except DecodeError:
        from google.protobuf import text_format

    try:
        return text_format.Parse(data.decode("utf-8-sig"), message(name)(), allow_unknown_field=True)
    except (UnicodeDecodeError, RecursionError, ValueError, text_format.ParseError) as error:
        reason = "" if isinstance(error, UnicodeDecodeError) else f" ({first_line(error)[:100]})"
        raise InputError(
            f"{path} is a truncated or damaged {name}{reason}; copy or export it again"
        ) from error


def read(graph_def: Message) -> Program:
    """The program, as yet without inputs and outputs."""
    functions = {function.signature.name: function for function in graph_def.library.function}
    count = len(graph_def.node) + sum(len(function.node_def) for function in functions.values())
    check_count("the graph", "nodes", count, MAX_NODES)
    if not graph_def.node or MAIN in functions:
        raise _damaged("it has no nodes, or a function without a name")
    headers = {name: Body({}, header=_header(function)) for name, function in functions.items()}
    program = Program(headers, graph_def.versions)
    bodies = {name: _read_function(function, program) for name, function in functions.items()}
    return program.changed(_read_main(graph_def.node, program), bodies=bodies)


def tensor_name(text: str) -> str | None:
    """The one spelling of "node" or "node:0"; None if the text cannot name a tensor."""
    match = _TENSOR.fullmatch(text)
    return match and join(match[1], int(match[2] or 0))


def write(program: Program) -> Message:
    graph_def = message("GraphDef")()
    if program.versions.ByteSize():
        graph_def.versions.CopyFrom(program.versions)
    for name, body in program.bodies.items():
        if name == MAIN:
            for op in body.ops.values():
                _write_op(op, op.inputs, graph_def.node)
        else:
            _write_function(body, program, graph_def.library.function.add())
    return graph_def


def _damaged(reason: str) -> InputError:
    return InputError(f"the graph is damaged: {reason}; export it again")


def _header(function: Message) -> Message:
    return message("FunctionDef")(
        signature=function.signature,
        attr=function.attr,
        arg_attr=function.arg_attr,
        resource_arg_unique_id=function.resource_arg_unique_id,
    )


def _read_ops(nodes: Iterable[Message], program: Program, arguments: Iterable[Op] = ()) -> dict[str, Op]:
    """With inputs as the file spells them."""
    ops = {op.name: op for op in arguments}
    for node in nodes:
        if node.name in ops or not _NAME.fullmatch(node.name) or node.op in ("", ARGUMENT):
            raise _damaged(f"node {node.name!r} has no op, or a name that is invalid or used twice")
        inputs = tuple(name for name in node.input if not name.startswith("^"))
        controls = tuple(name[1:] for name in node.input if name.startswith("^"))
        attrs = {name: node.attr[name] for name in sorted(node.attr) if name != "_class"}
        op = ops[node.name] = Op(node.name, node.op, inputs, attrs, controls)
        if definition := program.definition(op):
            _check_against(op, definition)
    return ops


def _check_against(op: Op, definition: Message) -> None:
    for declared in definition.attr:
        value = op.attrs.get(declared.name, declared.default_value)
        element = declared.type.removeprefix("list(").removesuffix(")")
        field = _FIELDS.get(element, element)
        if element == declared.type:
            fits = value.WhichOneof("value") == field
        else:
            listed = [descriptor.name for descriptor, _ in value.list.ListFields()]
            fits = value.WhichOneof("value") in ("list", None) and listed in ([], [field])
        if not fits:
            raise _damaged(f"node {op.name!r} lacks a valid attribute {declared.name!r}")
    arguments = (*definition.input_arg, *definition.output_arg)
    if any(op.get(argument.number_attr) > MAX_NODES for argument in arguments if argument.number_attr):
        raise _damaged(f"node {op.name!r} claims an absurd number of tensors")
    if len(op.inputs) != sum(len(argument_types(op, argument)) for argument in definition.input_arg):
        raise _damaged(f"node {op.name!r} has the wrong number of inputs for {op.type}")
    if op.type == "Const" and (op.get("value").dtype != op.get("dtype") or None in (op.shape or (0,))):
        raise _damaged(f"constant {op.name!r} has no valid type or shape")
    check_shape("the graph", op.name, op.shape)


def _read_main(nodes: Iterable[Message], program: Program) -> Body:
    ops = _read_ops(nodes, program)
    counts = {name: len(program.output_types(op)) for name, op in ops.items() if program.definition(op)}
    unknown = dict.fromkeys(ops.keys() - counts.keys(), 1)

    def resolve(text: str) -> str:
        tensor = tensor_name(text)
        name, index = split(tensor or "")
        if name in unknown:
            unknown[name] = max(unknown[name], index + 1)
        elif index >= counts.get(name, 0):
            raise _damaged(f"a node reads {text!r}, which nothing produces")
        return join(name, index)

    ops = {name: op.changed(inputs=tuple(map(resolve, op.inputs))) for name, op in ops.items()}
    ops |= {name: ops[name].changed(labels=("",) * count) for name, count in unknown.items()}
    return Body(in_order(ops.values()))


def _labels(op: Op, program: Program) -> list[str]:
    """Inside a function, an output goes by its argument in the op's definition and its place in that."""
    definition = program.definition(op)
    if definition is None:
        return list(op.labels)
    arguments = definition.output_arg
    return [f"{each.name}:{at}" for each in arguments for at in range(len(argument_types(op, each)))]


def _spellings(ops: Iterable[Op], program: Program) -> dict[str, str]:
    """By tensor: how a function spells it."""
    spellings = {}
    for op in ops:
        labelled = [f"{op.name}:{label}" for label in _labels(op, program)]
        for index, spelling in enumerate([op.name] if op.type == ARGUMENT else labelled):
            spellings[join(op.name, index)] = spelling
    return spellings


def _read_function(function: Message, program: Program) -> Body:
    signature = function.signature
    arguments = [
        Op(each.name, ARGUMENT, attrs={"T": attribute(type=each.type)}) for each in signature.input_arg
    ]
    ops = _read_ops(function.node_def, program, arguments)
    results = [function.ret.get(argument.name, "") for argument in signature.output_arg]
    for text in (*results, *(text for op in ops.values() for text in op.inputs)):
        name, _, label = text.partition(":")
        if label and name in ops and not program.definition(ops[name]) and label not in ops[name].labels:
            ops[name] = ops[name].changed(labels=(*ops[name].labels, label))
    tensors = {spelling: tensor for tensor, spelling in _spellings(ops.values(), program).items()}

    def resolve(text: str) -> str:
        if text not in tensors:
            raise _damaged(f"function {signature.name!r} reads {text!r}, which nothing produces")
        return tensors[text]

    effects = tuple(function.control_ret.get(name, "") for name in signature.control_output)
    if not all(name in ops for name in effects) or not all(_NAME.fullmatch(op.name) for op in arguments):
        raise _damaged(f"function {signature.name!r} has a missing effect or an invalid argument")
    ordered = in_order(op.changed(inputs=tuple(map(resolve, op.inputs))) for op in ops.values())
    inputs = tuple(op.name for op in arguments)
    return Body(ordered, inputs, tuple(map(resolve, results)), effects, program.bodies[signature.name].header)


def _write_op(op: Op, inputs: Iterable[str], nodes: Message) -> None:
    node = nodes.add(name=op.name, op=op.type, input=[*inputs, *(f"^{name}" for name in op.controls)])
    for name, value in op.attrs.items():
        node.attr[name].CopyFrom(value)


def _write_function(body: Body, program: Program, function: Message) -> None:
    function.CopyFrom(body.header)
    spellings = _spellings(body.ops.values(), program)
    for op in body.ops.values():
        if op.type != ARGUMENT:
            _write_op(op, [spellings[tensor] for tensor in op.inputs], function.node_def)
    for argument, tensor in zip(function.signature.output_arg, body.outputs, strict=True):
        function.ret[argument.name] = spellings[tensor]
    function.signature.control_output[:] = sorted(set(body.effects))
    function.control_ret.update({name: name for name in body.effects})
