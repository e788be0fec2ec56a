"""A GraphDef as immutable records, in which the main graph and its functions have one form.

A tensor is "node" for output 0 and "node:1" beyond. Attributes stay messages, which copies share.
"""

import dataclasses
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from slim.errors import InputError
from slim.formats.tensorflow.c_api import op_definitions
from slim.formats.tensorflow.protos import Message
from slim.formats.tensorflow.values import (
    attribute,
    plain_type,
    read_shape,
    shape_fields,
    tensor_attribute,
    to_array,
    type_code,
)
from slim.graph import Array, Shape

MAIN = ""
ARGUMENT = "_Arg"
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
IFS = ("If", "StatelessIf")
BRANCHES = (*IFS, "Case", "StatelessCase")
WHILES = ("While", "StatelessWhile")
VARIABLES = ("Variable", "VariableV2", "VarHandleOp")
PLACEHOLDERS = ("Placeholder", "PlaceholderV2")


@dataclass(frozen=True, slots=True)
class Op:
    name: str
    type: str
    inputs: tuple[str, ...] = ()
    attrs: Mapping[str, Message] = field(default_factory=dict)
    controls: tuple[str, ...] = ()
    """Ops that must have run first."""
    labels: tuple[str, ...] = ()
    """For an op that TensorFlow does not define: how a function names each output, as far as any is read."""

    def get(self, name: str, fallback: Any = None) -> Any:
        """An attribute as a Python value. Files may leave out those that have their default."""
        value = self.attrs.get(name)
        if value is None and self.type in op_definitions():
            value = next((a.default_value for a in op_definitions()[self.type].attr if a.name == name), None)
        kind = None if value is None else value.WhichOneof("value")
        if value is None or kind is None:
            return fallback
        if kind == "list":
            return tuple(item for _, items in value.list.ListFields() for item in items)
        return getattr(value, kind)

    def changed(self, **fields: Any) -> "Op":
        return dataclasses.replace(self, **fields)

    def with_attrs(self, **attrs: Message) -> "Op":
        return self.changed(attrs={**self.attrs, **attrs})

    @property
    def needs(self) -> tuple[str, ...]:
        return (*map(op_name, self.inputs), *self.controls)

    @property
    def functions(self) -> Iterator[str]:
        """The names under which it may refer to functions, its own type included."""
        yield self.type
        for value in self.attrs.values() if self.type != "Const" else ():
            yield from (function.name for function in (value.func, *value.list.func) if function.name)

    @property
    def shape(self) -> Shape | None:
        """As stated by a constant, a placeholder or a variable."""
        if self.type == "Const":
            return read_shape(self.attrs["value"].tensor.tensor_shape)
        return read_shape(self.attrs["shape"].shape) if "shape" in self.attrs else None

    def array(self) -> Array:
        return to_array(self.attrs["value"].tensor, self.name)


@dataclass(frozen=True)
class Body:
    ops: Mapping[str, Op]
    """By name, each after those that it needs, but for the back edge of a TensorFlow 1 loop."""
    inputs: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()
    effects: tuple[str, ...] = ()
    """Ops that run although no output needs them. The main graph's set up its state before a run."""
    header: Message | None = None
    """A function's FunctionDef without its nodes and results."""

    def changed(self, ops: Iterable[Op] | None = None, **fields: Any) -> "Body":
        return dataclasses.replace(self, ops=self.ops if ops is None else in_order(ops), **fields)

    def producer(self, tensor: str) -> Op:
        return self.ops[op_name(tensor)]

    def origin(self, tensor: str, through: Container[str] = ("Identity",)) -> Op:
        """The op that computes what the ops in `through` only hand on."""
        op = self.producer(tensor)
        while op.type in through and op.inputs:
            op = self.producer(op.inputs[0])
        return op

    @cached_property
    def readers(self) -> Mapping[str, list[Op]]:
        readers: dict[str, list[Op]] = {}
        for op in self.ops.values():
            for tensor in op.inputs:
                readers.setdefault(tensor, []).append(op)
        return readers

    def ancestors(self, tensors: Iterable[str], fed: Container[str] = ()) -> set[str]:
        """The ops that have to run for these tensors or ops, with those that are fed."""
        found: set[str] = set()
        pending = list(map(op_name, tensors))
        while pending:
            if (name := pending.pop()) not in found:
                found.add(name)
                pending += () if name in fed else self.ops[name].needs
        return found

    def trimmed(self) -> "Body":
        """Without the ops that neither its ends nor its effects need."""
        live = self.ancestors(self.inputs + self.outputs + self.effects)
        return dataclasses.replace(self, ops={name: op for name, op in self.ops.items() if name in live})

    def rewired(self, tensors: Mapping[str, str], controls: Mapping[str, str] | None = None) -> list[Op]:
        """The ops, reading other tensors and waiting for other ops."""
        controls = controls or {}
        return [
            op.changed(
                inputs=tuple(tensors.get(tensor, tensor) for tensor in op.inputs),
                controls=tuple(controls.get(name, name) for name in op.controls),
            )
            for op in self.ops.values()
        ]

    def renamed(self, names: Mapping[str, str]) -> "Body":
        def tensor(old: str) -> str:
            name, index = split(old)
            return join(names.get(name, name), index)

        ops = self.rewired({old: tensor(old) for old in self.readers}, names)
        ends = {key: tuple(map(tensor, getattr(self, key))) for key in ("inputs", "outputs", "effects")}
        return self.changed((op.changed(name=tensor(op.name)) for op in ops), **ends)


@dataclass(frozen=True)
class Program:
    bodies: Mapping[str, Body]
    """The main graph under `MAIN`, and the functions by name."""
    versions: Message
    input_names: tuple[str, ...] = ()
    output_names: tuple[str, ...] = ()
    """What users call the main graph's inputs and outputs."""
    parameters: frozenset[str] | None = None
    """The constants that were variables, where that is known."""

    @property
    def main(self) -> Body:
        return self.bodies[MAIN]

    def changed(self, main: Body | None = None, **fields: Any) -> "Program":
        fields["bodies"] = {**fields.get("bodies", self.bodies), **({MAIN: main} if main else {})}
        return dataclasses.replace(self, **fields)

    def callees(self, op: Op) -> list[str]:
        return [name for name in op.functions if name and name in self.bodies] if len(self.bodies) > 1 else []

    def definition(self, op: Op) -> Message | None:
        function = self.bodies.get(op.type)
        return function.header.signature if function and function.header else op_definitions().get(op.type)

    def is_stateful(self, op: Op) -> bool:
        definition = self.definition(op)
        return op.type != ARGUMENT and (definition is None or definition.is_stateful)

    def output_types(self, op: Op) -> list[int]:
        """0 where unknown."""
        if op.type == ARGUMENT:
            return [op.get("T")]
        definition = self.definition(op)
        if definition is None:
            return [0] * len(op.labels)
        return [code for argument in definition.output_arg for code in argument_types(op, argument)]

    def type_of(self, body: Body, tensor: str) -> int:
        return self.output_types(body.producer(tensor))[split(tensor)[1]]

    def trimmed(self) -> "Program":
        """Without dead ops, and without the functions that nothing calls."""
        bodies: dict[str, Body] = {}
        pending = [MAIN]
        while pending:
            if (name := pending.pop()) not in bodies:
                bodies[name] = self.bodies[name].trimmed()
                pending += [callee for op in bodies[name].ops.values() for callee in self.callees(op)]
        return self.changed(bodies=bodies)


def split(tensor: str) -> tuple[str, int]:
    name, _, index = tensor.partition(":")
    return name, int(index or 0)


def join(name: str, index: int) -> str:
    return f"{name}:{index}" if index else name


def op_name(tensor: str) -> str:
    return tensor.partition(":")[0]


def argument_types(op: Op, argument: Message) -> list[int]:
    """The type of each tensor that one input or output argument of an op's definition stands for."""
    if argument.type_list_attr:
        return [plain_type(code) for code in op.get(argument.type_list_attr, ())]
    code = plain_type(op.get(argument.type_attr, 0) if argument.type_attr else argument.type)
    return [code] * (op.get(argument.number_attr, 0) if argument.number_attr else 1)


def is_back_edge(body_ops: Mapping[str, Op], op: Op, needed: str) -> bool:
    return op.type.endswith("Merge") and body_ops[op_name(needed)].type.endswith("NextIteration")


def in_order(ops: Iterable[Op]) -> dict[str, Op]:
    """The given order, but that each op is preceded by those it needs."""
    by_name = {op.name: op for op in ops}
    ordered: dict[str, Op] = {}
    entered = set()
    pending = [(op, False) for op in reversed(by_name.values())]
    while pending:
        op, is_ready = pending.pop()
        if is_ready:
            ordered[op.name] = op
        elif op.name not in ordered:
            if op.name in entered:
                raise InputError(f"node {op.name!r} depends on its own output; export the model again")
            entered.add(op.name)
            pending.append((op, True))
            for name in reversed(op.needs):
                if name not in by_name:
                    raise InputError(f"node {op.name!r} reads {name!r}, which is missing; export it again")
                if name not in ordered and not is_back_edge(by_name, op, name):
                    pending.append((by_name[name], False))
    return ordered


def constant(name: str, values: Array, code: int | None = None) -> Op:
    code = code or type_code(values)
    return Op(name, "Const", attrs={"dtype": attribute(type=code), "value": tensor_attribute(values, code)})


def placeholder(name: str, code: int, shape: Shape | None) -> Op:
    attrs = {"dtype": attribute(type=code), "shape": attribute(shape=shape_fields(shape))}
    return Op(name, "Placeholder", attrs=attrs)


def identity(name: str, source: str, code: int, controls: tuple[str, ...] = ()) -> Op:
    return Op(name, "Identity", (source,), {"T": attribute(type=code)}, controls)
