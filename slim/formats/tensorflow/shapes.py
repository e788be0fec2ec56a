"""TensorFlow's own shape inference, op by op, carried through calls, branches and loops.

Weights, and the outputs of ops that TensorFlow cannot judge, are stood in for by placeholders.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from slim.errors import InputError, NativeError
from slim.formats.tensorflow import sequences
from slim.formats.tensorflow.c_api import NativeGraph, Output
from slim.formats.tensorflow.loops import Counter, flat_loop_repeats, step_of, trip_count
from slim.formats.tensorflow.program import (
    ARGUMENT,
    BRANCHES,
    CALLS,
    MAIN,
    WHILES,
    Body,
    Op,
    Program,
    argument_types,
    constant,
    is_back_edge,
    join,
)
from slim.formats.tensorflow.protos import message
from slim.formats.tensorflow.safety import reaches_outside
from slim.formats.tensorflow.values import RESOURCE, VARIANT, attribute, common_shape, read_shape, type_name
from slim.graph import Shape
from slim.graph.limits import MAX_NESTING, MAX_NODES

# Only constants up to this size can be shapes, axes, paddings or scales.
_SMALL_ELEMENTS = 256
_HANDING_ON = ("Identity", "IdentityN", "Switch", "Enter", "Exit", "NextIteration")


@dataclass(frozen=True, slots=True)
class _Value:
    code: int
    shape: Shape | None
    native: Output | None = None
    """None for a tensor of unknown type."""

    @property
    def key(self) -> object:
        return id(self) if self.native is None else self.native.operation


@dataclass
class Inference:
    shapes: dict[str, dict[str, Shape | None]] = field(default_factory=dict)
    """By body and tensor. A function's hold for all of its callers."""
    repeats: dict[tuple[str, str], int | None] = field(default_factory=dict)
    """By body and op: for a While, and for each op inside a TensorFlow 1 loop."""
    rejections: dict[str, str] = field(default_factory=dict)
    """By op of the main graph: why TensorFlow finds its inputs unfit."""
    list_elements: dict[str, Shape | None] = field(default_factory=dict)
    """By tensor of the main graph that is a list: the shape of what is put into it."""


def infer(program: Program, shapes: Mapping[str, Shape | None]) -> Inference:
    """`shapes` overrides those that the main graph's placeholders state."""
    inferrer = _Inferrer(program)
    ops = program.main.ops
    inputs = {name: inferrer.stand_in(ops[name].get("dtype"), shape) for name, shape in shapes.items()}
    values = inferrer.body(MAIN, inputs)
    lists = {name: value.key for name, value in values.items() if value.code == VARIANT}
    inferrer.result.list_elements = {name: inferrer.sequences.element(key) for name, key in lists.items()}
    return inferrer.result


class _Inferrer:
    def __init__(self, program: Program) -> None:
        self.program, self.result = program, Inference()
        # Importing nothing sets the version, on which old ops and their shape rules depend.
        self.graph = NativeGraph(message("GraphDef")(versions={"producer": program.versions.producer}))
        self.callers: list[str] = []
        self.budget = 4 * MAX_NODES
        self.sequences = sequences.Sequences()

    def stand_in(self, code: int, shape: Shape | None) -> _Value:
        try:
            native = (
                Output(self.graph.add("Placeholder", [], {"dtype": attribute(type=code)}), 0)
                if code
                else None
            )
        except NativeError:
            native = None
        if native is not None:
            self.graph.refine(native, shape)
        return _Value(code, shape, native)

    def body(self, name: str, given: Mapping[str, _Value]) -> dict[str, _Value]:
        if name in self.callers or len(self.callers) > MAX_NESTING:
            raise InputError(
                f"function {name!r} calls itself or is nested too deeply; export it without that"
            )
        self.callers.append(name)
        body = self.program.bodies[name]
        # A TensorFlow 1 loop's variables are taken to keep their shapes, until a pass shows otherwise.
        widened: dict[str, Shape | None] = {}
        while True:
            values = dict(given)
            for op in body.ops.values():
                if op.name not in given:
                    results = self._outputs(name, op, values, widened)
                    values.update((join(op.name, index), value) for index, value in enumerate(results))
            merges = [op for op in body.ops.values() if op.type == "Merge"]
            joined = {
                op.name: common_shape([values[x].shape for x in (op.name, *op.inputs)]) for op in merges
            }
            wider = {merge: shape for merge, shape in joined.items() if shape != values[merge].shape}
            if wider.items() <= widened.items():
                break
            widened |= wider
        self.callers.pop()
        seen = self.result.shapes.setdefault(name, {})
        seen |= {
            key: common_shape([value.shape, seen.get(key, value.shape)]) for key, value in values.items()
        }
        for op_name, count in flat_loop_repeats(body, lambda x: self._integer(values[x])).items():
            self._count(name, op_name, count)
        return values

    def _outputs(
        self, scope: str, op: Op, values: Mapping[str, _Value], widened: Mapping[str, Shape | None]
    ) -> list[_Value]:
        self.budget -= 1
        if self.budget < 0:
            raise InputError(
                f"the graph's calls and loops unfold to over {4 * MAX_NODES:,} nodes; split the model"
            )
        codes, ops = self.program.output_types(op), self.program.bodies[scope].ops
        inputs = [values[name] for name in op.inputs if not is_back_edge(ops, op, name)]
        results: Sequence[_Value] = ()
        if op.type in _HANDING_ON:
            return inputs if op.type == "IdentityN" else inputs[:1] * len(codes)
        if op.type == "TensorArraySizeV3" and (length := self.sequences.length(inputs[0].key)) is not None:
            return self._native(scope, constant(op.name, np.array(length, np.int32)), [], codes)
        if op.type in ("Merge", "RefMerge"):
            results = [self.stand_in(codes[0], widened.get(op.name, common_shape([x.shape for x in inputs])))]
            results.append(self.stand_in(codes[1], ()))
        elif op.type == "Const" and math.prod(size or 0 for size in op.shape or ()) > _SMALL_ELEMENTS:
            return [self.stand_in(codes[0], op.shape)]
        elif callees := self.program.callees(op):
            results = self._through_functions(scope, op, callees, inputs)
        elif op.type != ARGUMENT and not reaches_outside(op, self.program):
            results = self._native(scope, op, inputs, codes)
        if len(results) != len(codes):
            results = [self.stand_in(code, None) for code in codes]
        hints = (
            [*map(read_shape, op.attrs["_output_shapes"].list.shape)] if "_output_shapes" in op.attrs else []
        )
        if op.type in sequences.OPS:
            results = [self._refined(results[0], self._follow_sequence(op, inputs, results[0])), *results[1:]]
        return [*map(self._refined, results, hints), *results[len(hints) :]]

    def _native(self, scope: str, op: Op, inputs: list[_Value], codes: list[int]) -> list[_Value]:
        natives = [value.native for value in inputs if value.native is not None]
        definition = self.program.definition(op)
        if definition is None or len(natives) != len(inputs):
            return []
        remaining = iter(natives)
        operands = [
            list(islice(remaining, len(argument_types(op, argument))))
            if argument.number_attr or argument.type_list_attr
            else next(remaining)
            for argument in definition.input_arg
        ]
        attrs = {each.name: op.attrs[each.name] for each in definition.attr if each.name in op.attrs}
        try:
            operation = self.graph.add(op.type, operands, attrs)
        except NativeError as error:
            if scope == MAIN and not any(argument.is_ref for argument in definition.input_arg):
                self.result.rejections[op.name] = str(error).partition(" for '{{node")[0]
            return []
        outputs = [Output(operation, index) for index in range(len(codes))]
        return [_Value(code, self.graph.shape(at), at) for code, at in zip(codes, outputs, strict=True)]

    def _refined(self, value: _Value, hint: Shape | None) -> _Value:
        if value.native is None or hint is None or (value.shape is not None and None not in value.shape):
            return value
        self.graph.refine(value.native, hint)
        return _Value(value.code, self.graph.shape(value.native), value.native)

    def _follow_sequence(self, op: Op, inputs: list[_Value], result: _Value) -> Shape | None:
        shapes = [value.shape for value in inputs]
        return self.sequences.follow(
            op, inputs[0].key, result.key, shapes, lambda at: self._integer(inputs[at])
        )

    def _call(self, name: str, arguments: Sequence[_Value]) -> tuple[dict[str, _Value], list[_Value]]:
        """All of a function's values, and its results."""
        body = self.program.bodies[name]
        fits = len(arguments) == len(body.inputs)
        values = self.body(name, dict(zip(body.inputs, arguments, strict=True)) if fits else {})
        return values, [values[tensor] for tensor in body.outputs]

    def _through_functions(
        self, scope: str, op: Op, callees: list[str], inputs: list[_Value]
    ) -> list[_Value]:
        if op.type in WHILES and len(callees) == 2:
            return self._loop(scope, op, inputs)
        if op.type in BRANCHES:
            outcomes = zip(*(self._call(name, inputs[1:])[1] for name in callees), strict=False)
            return [self.stand_in(each[0].code, common_shape([x.shape for x in each])) for each in outcomes]
        if op.type in CALLS or op.type == callees[0]:
            return self._call(callees[0], inputs)[1]
        for name in callees:
            self._call(name, ())
        return []

    def _loop(self, scope: str, op: Op, initial: list[_Value]) -> list[_Value]:
        name, test_name = op.get("body").name, op.get("cond").name
        body, test = self.program.bodies[name], self.program.bodies[test_name]
        if {len(body.inputs), len(body.outputs), len(test.inputs)} != {len(initial)} or len(
            test.outputs
        ) != 1:
            raise InputError(f"the functions of loop {op.name!r} do not fit it; export the model again")
        # Handles carry the shape of what they hold, and what the body only hands on keeps its value.
        fixed = [
            value.code in (RESOURCE, VARIANT) or body.origin(result).name == argument
            for value, argument, result in zip(initial, body.inputs, body.outputs, strict=True)
        ]
        shapes = [value.shape for value in initial]
        while True:
            pairs = zip(initial, shapes, fixed, strict=True)
            variables = [x if is_fixed else self.stand_in(x.code, shape) for x, shape, is_fixed in pairs]
            values, results = self._call(name, variables)
            wider = [
                common_shape([shape, result.shape]) for shape, result in zip(shapes, results, strict=True)
            ]
            if wider == shapes:
                break
            shapes = wider
        self._count(
            scope, op.name, self._trips(body, values, test, self._call(test_name, variables)[0], initial)
        )
        return variables

    def _trips(
        self,
        body: Body,
        values: Mapping[str, _Value],
        test: Body,
        tested: Mapping[str, _Value],
        initial: list[_Value],
    ) -> int | None:
        def counter(argument: Op) -> Counter:
            if argument.name not in test.inputs:
                return Counter(None, None)
            at = test.inputs.index(argument.name)
            step = step_of(body, body.outputs[at], body.inputs[at], lambda name: self._integer(values[name]))
            return Counter(self._integer(initial[at]), step)

        return trip_count(test, test.outputs[0], counter, lambda name: self._integer(tested[name]))

    def _count(self, scope: str, name: str, count: int | None) -> None:
        if self.result.repeats.setdefault((scope, name), count) != count:
            self.result.repeats[scope, name] = None

    def _integer(self, value: _Value) -> int | None:
        if value.native is None or value.shape != () or not type_name(value.code).startswith("int"):
            return None
        result = self.graph.value(value.native)
        return None if result is None else int(result.item())
