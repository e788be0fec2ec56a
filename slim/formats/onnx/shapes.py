"""Finds every tensor's type and shape in one pass, without running the model.

ONNX infers one node at a time here, so that the shapes that a model computes for itself, evaluated in
between, are known to the nodes that read them.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from slim.formats.onnx import tensors, values
from slim.formats.onnx.inference import NodeInference
from slim.formats.onnx.proto import domain_of, pb, walk
from slim.formats.onnx.rules import PARTIAL_RULES, Operands, attention_with_free_sizes, product
from slim.formats.onnx.runtime_rules import RULES, STAND_INS
from slim.formats.onnx.steps import UNKNOWN, Body, Dims, Step, Type, read_type
from slim.graph import Array, Kind, limits

_MAX_VALUE_SIZE = 1024
_BOOL, _INT64 = pb.TensorProto.BOOL, pb.TensorProto.INT64
# Their parameters never decide a shape, and would make every such node a new question.
_IGNORE_VALUES = (Kind.QUANTIZE, Kind.DEQUANTIZE, Kind.CONV, Kind.MATMUL, Kind.CLAMP, Kind.GATHER, Kind.SHAPE)


class Shapes:
    """The types of all tensors, and the values of small ones, for given types of the inputs."""

    def __init__(
        self,
        body: Body,
        payloads: tensors.Payloads,
        infer: NodeInference,
        inputs: Mapping[str, Type],
        named: Mapping[str, int],
        for_one_size: bool = False,
    ) -> None:
        """`named` has the sizes of named dimensions. `for_one_size` rules out branches that misfit."""
        self._for_one_size = for_one_size
        self._payloads, self._infer, self._named = payloads, infer, named
        graphs = list(walk(body.proto))
        self._declared = {v.name: v for g in graphs for v in (*g.value_info, *g.input, *g.output)}
        self._stored = {t.name: t for graph in graphs for t in graph.initializer if t.name not in inputs}
        self._values: dict[str, Array | None] = {}
        self._carried: dict[str, Type] = {}
        self.types = {name: Type(t.data_type, tuple(t.dims)) for name, t in self._stored.items()}
        for sparse in (tensor for graph in graphs for tensor in graph.sparse_initializer):
            self.types[sparse.values.name] = Type(sparse.values.data_type, tuple(sparse.dims))
        self.types |= inputs
        self.repeats: dict[str, int | None] = {}
        """By node name, for loops."""
        self.misfits: dict[str, str] = {}
        """By node name: why its inputs do not fit it."""
        self.live_branches: dict[str, list[int]] = {}
        """By the name of an If: which of its subgraphs can run."""
        self._run(body)

    def value(self, name: str) -> Array | None:
        if name not in self._values and name in self._stored:
            small = _can_hold_value(self.types[name])
            self._values[name] = tensors.to_array(self._stored[name], self._payloads) if small else None
        return self._values.get(name)

    def operands(self, step: Step) -> Operands:
        return Operands(step, self.types, self.value)

    def first_misfit(self, body: Body) -> str:
        """Why the graph cannot run on inputs of these sizes; "" if nothing says so."""
        reasons = (self.misfits.get(step.proto.name) for step in body.steps)
        return next(filter(None, reasons), "")

    def _run(self, body: Body, inputs: Sequence[Type] = ()) -> list[Type]:
        for name, given in zip(body.inputs, inputs, strict=False):
            self.types[name] = given
        for step in body.steps:
            self.misfits.pop(step.proto.name, None)
            found = self._control(step) if step.bodies else self._outputs(step)
            for index, name in enumerate(step.outputs):
                if name:
                    self.types[name] = self._completed(name, found[index] if index < len(found) else UNKNOWN)
                    self._values.pop(name, None)
            self._evaluate(step)
        return [self.types.get(name, UNKNOWN) for name in body.outputs]

    def _completed(self, name: str, found: Type) -> Type:
        """Declared shapes go stale when a model is resized, so they serve only where nothing is inferred."""
        if found.dims is None and not found.container and name in self._declared:
            declared = read_type(self._declared[name].type)
            dims = declared.dims and tuple(
                self._named.get(d, d) if isinstance(d, str) else d for d in declared.dims
            )
            found = Type(found.element or declared.element, dims, declared.container)
        if found.dims and any(isinstance(dim, int) and dim < 0 for dim in found.dims):
            return Type(found.element, (None,) * len(found.dims))
        return found

    def _outputs(self, step: Step) -> list[Type]:
        if step.facts.kind is Kind.OPAQUE and domain_of(step.proto):
            return []
        node = self.operands(step)
        if step.op in RULES:
            return RULES[step.op](node)
        if stand_in := STAND_INS.get(step.op):
            floats = [Type(pb.TensorProto.FLOAT, self.types[n].dims) for n in step.inputs[stand_in.inputs]]
            answer = self._infer(step, floats, [None] * len(floats), stand_in.op)
            element = node.type(stand_in.element_of).element or pb.TensorProto.FLOAT
            if isinstance(answer, str) or step.attributes.get("channels_last"):
                return [Type(element)]
            return [Type(element, answer[0].dims)]
        types = [self.types.get(name, UNKNOWN) if name else None for name in step.inputs]
        answer = self._infer(step, types, [self._parameter(step, index) for index in range(len(types))])
        if isinstance(answer, str):
            if UNKNOWN not in types:
                self.misfits[step.proto.name] = f"Node {step.proto.name!r} does not fit its inputs: {answer}"
            shapeless = [given and given._replace(dims=None) for given in types]
            answer = self._infer(step, shapeless, [None] * len(types))
            return [] if isinstance(answer, str) else answer
        if step.op == "Attention" and any(given and product(given.dims) is None for given in types):
            # ONNX's inference for this op takes a free size for 0 in sums and products.
            return attention_with_free_sizes(node, answer)
        if step.op in PARTIAL_RULES and any(product(found.dims) is None for found in answer):
            return list(map(_filled, answer, PARTIAL_RULES[step.op](node)))
        return answer

    def _parameter(self, step: Step, index: int) -> Array | None:
        """The value of an input that may decide the output's shape."""
        facts = step.facts
        if facts.data_inputs is None or index in facts.data_inputs or facts.kind in _IGNORE_VALUES:
            return None
        value = self.value(step.inputs[index])
        return None if value is None or values.is_partial(value) else value

    def _evaluate(self, step: Step) -> None:
        if step.facts.kind is Kind.SHAPE and (dims := self.types[step.inputs[0]].dims) is not None:
            part = dims[step.attributes.get("start", 0) : step.attributes.get("end")]
            sizes = np.array(part if step.op == "Shape" else product(dims), object)
            self._values[step.outputs[0]] = values.settle(sizes, "int64")
        elif step.op == "If" and len(live := self.live_branches[step.proto.name]) == 1:
            self._values.update(
                zip(step.outputs, map(self.value, step.bodies[live[0]].outputs), strict=False)
            )
        elif step.op in values.EVALUATED_OPS:
            types = [self.types.get(name, UNKNOWN) for name in step.outputs]
            if not types or not all(map(_can_hold_value, types)):
                return
            names = step.inputs[:1] if step.op == "CastLike" else step.inputs
            operands = [self._operand(step, name) for name in names]
            if all(operand is not None for operand, name in zip(operands, names, strict=True) if name):
                shapes: list = [given.dims for given in types]
                results = values.evaluate(step, operands, shapes, types[0].dtype)
                self._values.update(zip(step.outputs, results, strict=False))

    def _operand(self, step: Step, name: str) -> Array | None:
        value, given = self.value(name), self.types.get(name, UNKNOWN)
        if value is None and step.op == "Concat" and given.element == _INT64 and _can_hold_value(given):
            return np.full([size or 0 for size in given.shape or ()], None, object)
        return value

    def _control(self, step: Step) -> list[Type]:
        if step.op == "If":
            return self._branch(step)
        if step.op == "Loop":
            return self._loop(step)
        if step.op == "Scan" and step.input(0):
            return self._scan(step)
        self.repeats[step.proto.name] = None
        for body in step.bodies:
            self._run(body, [self._completed(name, UNKNOWN) for name in body.inputs])
        return []

    def _branch(self, step: Step) -> list[Type]:
        results = [self._run(body) for body in step.bodies]
        condition, live = self.value(step.inputs[0]), [0, 1]
        if condition is not None and condition.size == 1:
            labels = [attribute.name for attribute in step.proto.attribute if attribute.HasField("g")]
            live = [labels.index("then_branch" if condition.item() else "else_branch")]
        if self._for_one_size:
            misfits = {index: self.first_misfit(step.bodies[index]) for index in live}
            if all(misfits.values()):
                self.misfits[step.proto.name] = misfits[live[0]]
            else:
                live = [index for index in live if not misfits[index]]
        self.live_branches[step.proto.name] = live
        return list(map(_either, results[live[0]], results[live[-1]]))

    def _loop(self, step: Step) -> list[Type]:
        (body,), node = step.bodies, self.operands(step)
        state = [self.types[name] for name in step.inputs[2:]]
        results = self._iterate(body, [Type(_INT64, ()), Type(_BOOL, ())], state, [], 1)
        limit, start = node.integers(0), node.value(1)
        again = self.value(body.outputs[0])
        copies = {
            step.outputs[0]
            for step in body.steps
            if step.op == "Identity" and step.inputs == body.inputs[1:2]
        }
        keeps_going = body.outputs[0] in {body.inputs[1], *copies} or (again is not None and again.all())
        unconditional = not node.has(1) or (start is not None and start.all() and keeps_going)
        count = self.repeats[step.proto.name] = max(limit[0], 0) if limit and unconditional else None
        return results[: len(state)] + [_stacked(part, 0, count) for part in results[len(state) :]]

    def _scan(self, step: Step) -> list[Type]:
        (body,), settings = step.bodies, step.attributes
        given = [self.types[name] for name in step.inputs]
        kept = len(given) - settings["num_scan_inputs"]
        count, slices = None, []
        for index, whole in enumerate(given[kept:]):
            dims = list(whole.dims or ())
            length = dims.pop(settings.get("scan_input_axes", (0,) * len(given))[index]) if dims else None
            count = length if isinstance(length, int) else count
            slices.append(Type(whole.element, whole.dims and tuple(dims)))
        results = self._iterate(body, [], given[:kept], slices, 0)
        self.repeats[step.proto.name] = count
        axes = settings.get("scan_output_axes", (0,) * len(results))
        return results[:kept] + [_stacked(part, axes[at], count) for at, part in enumerate(results[kept:])]

    def _iterate(
        self, body: Body, before: list[Type], state: list[Type], after: list[Type], skipped: int
    ) -> list[Type]:
        """Widens the carried types until they hold for every pass; returns them and the other outputs."""
        names = body.inputs[len(before) : len(before) + len(state)]
        # Starting from an earlier visit's result keeps nested loops from taking exponential time.
        state = [_either(new, self._carried.get(name, new)) for name, new in zip(names, state, strict=True)]
        for _ in range(limits.MAX_RANK):
            results = self._run(body, before + state + after)[skipped:]
            wider = [_either(old, results[index]) for index, old in enumerate(state)]
            if wider == state:
                break
            state = wider
        else:
            state = [given._replace(dims=None) for given in state]
            results = self._run(body, before + state + after)[skipped:]
        self._carried.update(zip(names, state, strict=True))
        return state + results[len(state) :]


def _can_hold_value(given: Type) -> bool:
    size = product(given.dims)
    is_number = 0 < given.element < tensors.FIRST_NON_NUMPY_TYPE and given.element != pb.TensorProto.STRING
    return is_number and size is not None and size <= _MAX_VALUE_SIZE


def _filled(found: Type, more: Type) -> Type:
    if found.dims is None or more.dims is None or len(found.dims) != len(more.dims):
        return Type(found.element or more.element, more.dims if found.dims is None else found.dims)
    return Type(
        found.element, tuple(b if a is None else a for a, b in zip(found.dims, more.dims, strict=True))
    )


def _either(a: Type, b: Type) -> Type:
    """What holds for a tensor that may have either type."""
    dims: Dims | None = None
    if a.dims is not None and b.dims is not None and len(a.dims) == len(b.dims):
        dims = tuple(x if x == y else None for x, y in zip(a.dims, b.dims, strict=True))
    container = a.container or b.container
    return Type(
        a.element or b.element, dims, container if a.container == b.container else _shapeless(container)
    )


def _shapeless(container: bytes) -> bytes:
    proto = pb.TypeProto.FromString(container)
    if proto.HasField("sequence_type") and proto.sequence_type.elem_type.HasField("tensor_type"):
        proto.sequence_type.elem_type.tensor_type.ClearField("shape")
    return proto.SerializeToString()


def _stacked(part: Type, axis: int, count: int | None) -> Type:
    if part.dims is None:
        return part
    axis %= len(part.dims) + 1
    return Type(part.element, (*part.dims[:axis], count, *part.dims[axis:]))
