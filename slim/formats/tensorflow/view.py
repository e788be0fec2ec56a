"""The neutral view of a program."""

from collections.abc import Iterable

from slim.formats.tensorflow.nodes import Scope, axes_of, facts_of, layer_of, macs_of
from slim.formats.tensorflow.ops import CLAMPS
from slim.formats.tensorflow.program import ARGUMENT, MAIN, PLACEHOLDERS, VARIABLES, Op, Program, join
from slim.formats.tensorflow.shapes import Inference
from slim.formats.tensorflow.values import stored_bytes, type_name
from slim.graph import Constant, Graph, Kind, Node, Tensor


def build_graphs(
    program: Program, inference: Inference
) -> tuple[Graph, tuple[Graph, ...], dict[str, Tensor]]:
    """What runs for the outputs, what else the main graph holds, and the tensors of both."""
    builder = _Builder(program, inference)
    main = program.main
    live = main.ancestors(main.inputs + main.outputs, fed=main.inputs)
    nodes = builder.nodes(MAIN)
    graph = Graph(tuple(node for node in nodes if node.name in live), main.inputs, main.outputs)
    rest = tuple(node for node in nodes if node.name not in live)
    others = (Graph(rest, (), builder.signals(MAIN, main.effects), "not needed for the outputs"),)
    return graph, others if rest else (), builder.tensors


class _Builder:
    def __init__(self, program: Program, inference: Inference) -> None:
        self.program, self.inference = program, inference
        self.scopes = {name: Scope(name, program.bodies[name], at) for name, at in inference.shapes.items()}
        self.tensors: dict[str, Tensor] = {}
        self.functions: dict[str, Graph] = {}

    def nodes(self, name: str) -> list[Node]:
        scope = self.scopes[name]
        awaited = {*scope.body.effects, *(other for op in scope.body.ops.values() for other in op.controls)}
        nodes = []
        for op in scope.body.ops.values():
            outputs = self._add_tensors(op, scope)
            if self._is_node(op, scope):
                signal = self.signals(name, [op.name] if op.name in awaited else [])
                nodes.append(self._node(op, scope, outputs + signal))
        return nodes

    def signals(self, name: str, ops: Iterable[str]) -> tuple[str, ...]:
        """Empty tensors that stand for ops having run, so that a control dependency is an ordinary read."""
        scope = self.scopes[name]
        names = tuple(scope.named(f"^{op}") for op in ops if self._is_node(scope.body.ops[op], scope))
        self.tensors.update((signal, Tensor(signal, "bool", (0,))) for signal in names)
        return names

    def _is_node(self, op: Op, scope: Scope) -> bool:
        if op.type == "Const":
            return bool(op.controls)
        return op.type not in (ARGUMENT, *PLACEHOLDERS, *VARIABLES) and op.name not in scope.body.inputs

    def _add_tensors(self, op: Op, scope: Scope) -> tuple[str, ...]:
        name = scope.named(op.name)
        if op.type in VARIABLES:
            self.tensors[name] = Tensor(name, type_name(op.get("dtype")), op.shape, is_state=True)
            return (name,)
        if op.type == "Const" and not op.controls:
            parameters = self.program.parameters
            is_parameter = None if parameters is None else name in parameters
            stored = Constant(stored_bytes(op.get("value")), op.array, is_parameter=is_parameter)
            self.tensors[name] = Tensor(name, type_name(op.get("dtype")), op.shape, stored)
            return (name,)
        names = []
        for index, code in enumerate(self.program.output_types(op)):
            local = join(op.name, index)
            is_spare = index and op.type.startswith("FusedBatchNorm") and local not in scope.body.readers
            names.append("" if is_spare and local not in scope.body.outputs else scope.named(local))
            if names[-1]:
                self.tensors[names[-1]] = Tensor(names[-1], type_name(code), scope.shapes.get(local))
        return tuple(names)

    def _node(self, op: Op, scope: Scope, outputs: tuple[str, ...]) -> Node:
        facts = facts_of(op, scope.body, self.program)
        attrs = [(name, value) for name, value in op.attrs.items() if not name.startswith("_")]
        return Node(
            scope.named(op.name),
            op.type,
            facts,
            tuple(map(scope.named, op.inputs)),
            outputs,
            layer=layer_of(op, facts.kind, scope),
            clamp=CLAMPS.get(op.type),
            axes=axes_of(op, facts.kind, scope),
            epsilon=op.get("epsilon") if facts.kind is Kind.BATCH_NORM else 0.0,
            macs=macs_of(op, facts.kind, scope),
            subgraphs=tuple(map(self._function, self._callees(op))),
            repeats=self.inference.repeats.get((scope.name, op.name), 1),
            captures=self.signals(scope.name, op.controls),
            attributes=tuple((name, value.SerializeToString(deterministic=True)) for name, value in attrs),
        )

    def _callees(self, op: Op) -> list[str]:
        """A loop's condition before its body, and "then" before "else", although attributes are sorted."""
        callees = self.program.callees(op)
        return callees[::-1] if "cond" in op.attrs or "then_branch" in op.attrs else callees

    def _function(self, name: str) -> Graph:
        if name not in self.functions:
            scope = self.scopes[name]
            inputs, outputs = (
                tuple(map(scope.named, ends)) for ends in (scope.body.inputs, scope.body.outputs)
            )
            effects = self.signals(name, scope.body.effects)
            self.functions[name] = Graph(tuple(self.nodes(name)), inputs, outputs + effects, name)
        return self.functions[name]
