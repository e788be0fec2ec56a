"""Writes a `Plan` into a program, following TFLite's int8 specification and its 16x8 extension."""

import dataclasses
from collections.abc import Mapping
from typing import Literal, TypeAlias

import numpy as np

from slim.formats.tflite import lstm, values, versions
from slim.formats.tflite.draft import Draft, quantization_for
from slim.formats.tflite.edit import with_bias, with_constants
from slim.formats.tflite.integer_ops import integer_op, without_select
from slim.formats.tflite.ops import LAYER_OPERANDS
from slim.formats.tflite.program import NO_DATA, Operator, Program, StoredTensor, Subgraph, builtin
from slim.graph import Grid, Kind, Mode, Node, Plan, Quantization, QuantizedWeight, ScaleRule, Target
from slim.graph.names import fresh_name, short_name

Form: TypeAlias = Grid | Literal["float", "stored"]
"""How a tensor's values are held: on a grid, as they were, or as the plan stores that constant."""


def lower(program: Program, nodes: Mapping[str, Node], plan: Plan, target: Target) -> Program:
    """Tensors keep their names in the result, whatever labels its file gives them."""
    taken = {*program.tensors, *nodes}
    called = {callee for operator in program.operators() for callee in operator.callees}
    inner = {id(program.subgraphs[index]) for index in called}

    def lower_subgraph(graph: Subgraph) -> Subgraph:
        lowered = _Lowering(with_constants(graph, plan.constants), nodes, plan, target, taken).subgraph()
        ports = () if id(graph) in inner else (*graph.inputs, *graph.outputs)
        return lowered.with_tensors(
            dataclasses.replace(tensor, label="" if tensor.data else short_name(name))
            for name, tensor in lowered.tensors.items()
            if name not in ports
        )

    return dataclasses.replace(program.changed(lower_subgraph), description="slim")


class _Lowering(Draft):
    """Goes through one subgraph, making each form of a tensor just before its first reader."""

    def __init__(
        self, graph: Subgraph, nodes: Mapping[str, Node], plan: Plan, target: Target, taken: set[str]
    ) -> None:
        super().__init__(graph, taken)
        self.graph, self.nodes, self.plan, self.target = graph, nodes, plan, target
        self.forms: dict[tuple[str, Form], str] = {}
        self.computed: dict[str, Form] = {}
        """The form in which each tensor arrives, and from which the others are made."""
        self.named: dict[str, Form] = {}
        """The form that keeps a tensor's name: the port's, or else the first."""
        self.row_tables: dict[str, tuple[str, str]] = {}

    def subgraph(self) -> Subgraph:
        graph, plan = self.graph, self.plan
        static = [op for op in graph.operators if plan.modes.get(op.name) is Mode.STATIC]
        touched = {name for op in static for name in op.inputs + op.outputs if plan.integer_ports}
        for name in (*graph.inputs, *graph.outputs):
            self.named[name] = plan.grids[name] if name in touched and self._is_real(name) else "float"
        for name in graph.inputs:
            self._define(name, self.named[name])
        for operator in graph.operators:
            is_static = plan.modes.get(operator.name) is Mode.STATIC
            self.operators.append(self._static(operator) if is_static else self._floating(operator))
        for name in graph.outputs:
            self._read(name, self.named[name])
        return dataclasses.replace(graph, tensors=self.tensors, operators=tuple(self.operators))

    def _is_real(self, name: str) -> bool:
        return bool(name) and self.graph.tensors[name].dtype == "float32"

    def _define(self, name: str, form: Form, **changes: object) -> str:
        """A new tensor for this form of `name`."""
        keeps_name = self.named.setdefault(name, form) == form
        tensor = self.graph.tensors[name]
        if isinstance(form, Grid):
            changes |= {"dtype": f"int{form.bits}", "quantization": quantization_for(form)}
        own_name = name if keeps_name else fresh_name(f"{name}/{changes.get('dtype', 'float')}", self.taken)
        self.tensors[own_name] = dataclasses.replace(tensor, name=own_name, **changes)  # type: ignore[arg-type]
        self.forms[name, form] = own_name
        self.computed.setdefault(name, form)
        return own_name

    def _read(self, name: str, form: Form) -> str:
        """The tensor that holds `name` in this form, converted now if need be."""
        if not name or (name, form) in self.forms:
            return name and self.forms[name, form]
        tensor = self.graph.tensors[name]
        if form == "stored":
            return self._store(tensor)
        if isinstance(form, Grid) and tensor.data:
            data = values.store(form.quantize(values.load(tensor)), f"int{form.bits}")
            return self._define(name, form, data=data, sparsity=None)
        if form == "float" and (name in self.plan.weights or name in self.plan.halves):
            source = self._read(name, "stored")
        elif name in self.computed and not tensor.data:
            source = self.forms[name, self.computed[name]]
        else:
            return self._define(name, form)
        return self._convert(source, self._define(name, form, data=NO_DATA, sparsity=None))

    def _convert(self, source: str, result: str) -> str:
        stored, dtype = self.tensors[source], self.tensors[result].dtype
        if dtype in versions.QUANTIZE:
            code = builtin("QUANTIZE", versions.QUANTIZE[dtype])
        elif stored.quantization and len(stored.quantization.scales) > 1:
            code = builtin("DEQUANTIZE", versions.DEQUANTIZE_PER_CHANNEL)
        else:
            code = builtin("DEQUANTIZE", versions.DEQUANTIZE[stored.dtype])
        return self.add(code, [source], result)

    def _store(self, tensor: StoredTensor) -> str:
        weight = self.plan.weights.get(tensor.name)
        if weight is None:
            data = values.store(values.load(tensor), "float16")
            return self._define(tensor.name, "stored", dtype="float16", data=data, sparsity=None)
        scales = tuple(weight.scales.ravel().tolist())
        axis = weight.scales.shape.index(len(scales)) if len(scales) > 1 else None
        quantization = Quantization(scales, (0,) * len(scales), axis)
        data = values.store(weight.values, "int8")
        return self._define(
            tensor.name, "stored", dtype="int8", data=data, quantization=quantization, sparsity=None
        )

    def _gathered_rows(self, operator: Operator, weight: QuantizedWeight) -> Operator:
        """Picks int8 rows and then scales them, so that no runtime widens the whole table in memory."""
        name, result, unit = operator.inputs[0], operator.outputs[0], quantization_for(Grid(1.0, 0))
        if name not in self.row_tables:
            stored = self.constant(name, weight.values, unit)
            self.row_tables[name] = stored, self.constant(name, weight.scales.astype(np.float32))
        table, scales = self.row_tables[name]
        indices = self._read(operator.inputs[1], "float")

        picked = self.like(result, "rows", dtype="int8", quantization=unit)
        code = versions.at_least(operator, versions.INT8["GATHER"]).code
        self.add(code, [table, indices], picked, operator.options)
        rows = self._convert(picked, self.like(result, "widened"))

        tensor, ones = self.tensors[result], weight.scales.shape[1:]
        shape, signature = (each and each[: -len(ones)] + ones for each in (tensor.shape, tensor.signature))
        factors = self.like(result, "scales", shape=shape, signature=signature)
        self.add(operator.code, [scales, indices], factors, operator.options)
        product = Operator(operator.name, builtin("MUL"), (rows, factors), (self._define(result, "float"),))
        return product.with_options("MulOptions")

    def _floating(self, operator: Operator) -> Operator:
        if operator.type == "GATHER" and self.nodes[operator.name].axes == (0,):
            rows = self.plan.weights.get(operator.inputs[0])
            if rows is not None and 1 < rows.scales.size == len(rows.scales) < rows.values.size:
                return self._gathered_rows(operator, rows)
        forms: list[Form] = ["float"] * len(operator.inputs)
        weight = self.plan.weights.get(operator.input(1))
        if self.nodes[operator.name].kind is Kind.SHAPE and not self.graph.tensors[operator.inputs[0]].data:
            forms[0] = self.computed.get(operator.inputs[0], "float")
        elif weight is not None and self.plan.modes.get(operator.name) is Mode.DYNAMIC:
            forms[1] = "stored"
            operator = versions.at_least(operator, versions.DYNAMIC[operator.type][weight.scales.size > 1])
            if operator.type != "CONV_2D":
                table = "BatchMatMulOptions" if operator.type == "BATCH_MATMUL" else "FullyConnectedOptions"
                operator = operator.with_options(table, asymmetricQuantizeInputs=True)
        elif weight is not None and operator.type == "EMBEDDING_LOOKUP" and weight.scales[0].size == 1:
            # It widens only the rows that it picks, so the table stays small in memory too.
            forms[1] = "stored"
            operator = versions.at_least(operator, versions.EMBEDDING_LOOKUP_PER_ROW)
        if operator.name in self.plan.biases:
            operator = with_bias(operator, "")
        inputs = tuple(map(self._read, operator.inputs, [*forms, "float", "float"]))
        outputs = tuple(name and self._define(name, "float") for name in operator.outputs)
        operator = dataclasses.replace(operator, inputs=inputs, outputs=outputs)
        if self.target.integer_only and operator.type == "SELECT_V2":
            chosen, result = self.tensors[inputs[1]], self.tensors[outputs[0]]
            if result.dtype == "int32" and chosen.shape == result.shape:
                return without_select(self, operator)
        if operator.name in self.plan.biases:
            bias = np.asarray(self.plan.biases[operator.name], np.float32)
            return with_bias(operator, self.constant(f"{operator.name}/bias", bias))
        return operator

    def _static(self, operator: Operator) -> Operator:
        node, plan = self.nodes[operator.name], self.plan
        bits = 16 if operator.name in plan.wide else 8
        grids = plan.wide_grids if bits == 16 else plan.grids
        is_weighted = node.layer is not None and node.layer.weight in plan.weights
        sources = (
            [node.layer.input]
            if node.layer and is_weighted
            else list(filter(self._is_real, node.data_inputs))
        )
        results = list(filter(self._is_real, node.outputs))
        forms: dict[str, Form] = {name: grids[name] for name in sources + results}
        if node.facts.scale_rule is ScaleRule.SAME:
            # One input is better converted afterwards, when pooling or slicing has dropped what would clip.
            forms = dict.fromkeys(forms, grids[sources[0] if len(sources) == 1 else results[0]])
        elif (node.op, bits) in self.target.fixed_grids:
            forms[results[0]] = self.target.fixed_grids[node.op, bits]

        if operator.type == lstm.OP:
            source, result = sources[0], results[0]
            ends = self._read(source, forms[source]), self._define(result, forms[result])
            return lstm.integer_lstm(self, self.graph, operator, *ends)
        bias = ""
        if node.layer and is_weighted:
            forms[node.layer.weight] = "stored"
            bias = self._integer_bias(operator, node, grids[node.layer.input])
            operator = with_bias(operator, "") if bias else operator
        inputs = tuple(self._read(name, forms.get(name, "float")) for name in operator.inputs)
        outputs = tuple(name and self._define(name, forms.get(name, "float")) for name in operator.outputs)
        operator = dataclasses.replace(operator, inputs=inputs, outputs=outputs)
        return integer_op(self, with_bias(operator, bias) if bias else operator, bits, self.target)

    def _integer_bias(self, operator: Operator, node: Node, grid: Grid) -> str:
        assert node.layer is not None
        weight = self.plan.weights[node.layer.weight]
        stored = operator.input(LAYER_OPERANDS[operator.type][2])
        if node.name in self.plan.biases:
            bias = self.plan.biases[node.name]
        elif stored:
            bias = values.load(self.graph.tensors[stored])
        elif node.kind is Kind.CONV:
            # XNNPACK takes no convolution without one.
            bias = np.zeros(weight.values.shape[node.layer.layout.index("O")])
        else:
            return ""
        scales = weight.scales.ravel().astype(np.float32) * np.float32(grid.scale)
        dtype, limit = ("int32", 2**31 - 1) if grid.bits == 8 else ("int64", 2**47 - 1)
        steps = np.clip(np.rint(bias / scales.astype(float)), -limit, limit).astype(dtype)
        quantization = Quantization(tuple(scales.tolist()), (0,) * len(scales))
        return self.constant(f"{node.name}/bias", steps, quantization)
