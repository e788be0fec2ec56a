"""What could be done about a model, with the bytes at stake."""

from collections.abc import Iterator, Mapping, Sequence

from slim.analyzer.commands import slim_command
from slim.analyzer.parameters import stored_bytes
from slim.analyzer.records import Finding
from slim.analyzer.weights import duplicates, may_saturate
from slim.graph import Kind, Model, Node, Selection, Tensor, View
from slim.system.units import format_bytes

_NAMED_TENSORS = 10
_SMALLEST_SHARE = 0.02
"""Of the file: a smaller saving is not worth a change of precision."""
_SCALE_BYTES = 4


def findings(
    model: Model,
    view: View,
    parameters: Sequence[Tensor],
    owners: Mapping[str, Node],
    selection: Selection,
    exact: bool,
) -> tuple[Finding, ...]:
    """Largest first. `owners` gives the running node that uses each stored tensor."""
    prune = slim_command("prune", model.path, selection)
    quantize = slim_command("quantize", model.path, selection, "--int8")
    file_bytes = sum(file.stat().st_size for file in model.files)
    found = []

    unused = _unused(view, parameters)
    if unused:
        message = f"{_counted(unused)} that no output depends on"
        found.append(Finding("unused_weights", message, stored_bytes(unused), prune, _names(unused)))
    unused_names = {tensor.name for tensor in unused}
    used = [tensor for tensor in parameters if tensor.name not in unused_names]

    groups, is_estimate = duplicates(used, exact)
    if copies := [tensor for group in groups for tensor in group[1:]]:
        message = f"{_counted(copies)} with the same values as another"
        found.append(
            Finding("duplicate_weights", message, stored_bytes(copies), prune, _names(copies), is_estimate)
        )

    if simulated := [tensor for tensor in used if tensor.is_float and _is_quantized_on_use(tensor, view)]:
        message = f"{_counted(simulated)} stored in float, whose quantization is only simulated"
        saving = sum(_int8_saving(tensor, owners) for tensor in simulated)
        found.append(Finding("simulated_quantization", message, saving, quantize, _names(simulated)))

    floats = [tensor for tensor in used if tensor.is_float and _int8_saving(tensor, owners)]
    saving = sum(_int8_saving(tensor, owners) for tensor in floats)
    if saving > _SMALLEST_SHARE * file_bytes:
        if any("int" in tensor.dtype for tensor in used):
            kind, message = "float_weights", f"{_counted(floats)} still in float"
        else:
            kind, message = (
                "int8_size",
                f"with int8 weights it would take about {format_bytes(file_bytes - saving)}",
            )
        found.append(Finding(kind, message, saving, quantize, _names(floats), is_estimate=True))

    layers = list(_integer_layers(view))
    limit = model.target(None).pair_limit if layers else None
    if risky := [
        weight
        for weight, node in layers
        if limit and node.layer and may_saturate(weight, node.layer, limit, exact)
    ]:
        message = f"{_counted(risky)} can saturate on x86 CPUs without VNNI; quantize the float model again"
        again = "slim quantize FLOAT_MODEL --int8 --data SAMPLES"
        found.append(
            Finding("avx2_saturation", message, stored_bytes(risky), again, _names(risky), not exact)
        )
    return tuple(sorted(found, key=lambda finding: -finding.bytes))


def _unused(view: View, parameters: Sequence[Tensor]) -> list[Tensor]:
    """Other signatures' outputs count as uses, and so do nodes that exist for their effects."""
    graphs = [graph for root in (view.graph, *view.other_graphs) for graph in root.walk()]
    pending = [name for graph in graphs for name in graph.outputs]
    pending += [
        name
        for node in view.nodes
        if view.follows_file_order and node.kind is Kind.STATEFUL
        for name in node.reads
    ]
    needed = set(pending)
    for name in pending:
        if producer := view.producers.get(name):
            fresh = [read for read in producer.reads if read not in needed]
            needed.update(fresh)
            pending += fresh
    shared = {
        tensor.constant.storage for name in needed if (tensor := view.tensors.get(name)) and tensor.constant
    } - {None}
    return [
        item
        for item in parameters
        if item.name not in needed and item.constant and item.constant.storage not in shared
    ]


def _is_quantized_on_use(tensor: Tensor, view: View) -> bool:
    readers = view.readers(tensor.name)
    if len(readers) == 1 and readers[0].kind is Kind.IDENTITY and readers[0].outputs:
        readers = view.readers(readers[0].outputs[0])
    ops = [node.op.lower().replace("_", "") for node in readers]
    rounds = any(node.kind is Kind.QUANTIZE for node in readers) or any(
        op.startswith(("fakequant", "quantizeanddequantize")) for op in ops
    )
    return rounds and len(tensor.shape or ()) > 1


def _int8_saving(tensor: Tensor, owners: Mapping[str, Node]) -> int:
    """One byte per value and a scale per output channel; vectors stay as they are."""
    sizes = [size or 0 for size in tensor.shape or () if size != 1]
    if len(sizes) < 2:
        return 0
    layer = owners[tensor.name].layer if tensor.name in owners else None
    fits_layout = layer is not None and len(layer.layout) == len(tensor.shape or ())
    fan_in = layer.fan_in(tensor.shape or ()) if layer and fits_layout else sizes[-1]
    size = tensor.size or 0
    return max(stored_bytes([tensor]) - size - _SCALE_BYTES * size // max(fan_in, 1), 0)


def _integer_layers(view: View) -> Iterator[tuple[Tensor, Node]]:
    """Layers that multiply 8-bit activations by a stored int8 weight. Depthwise kernels never saturate."""

    def stored(name: str) -> Tensor:
        producer = view.producers.get(name)
        is_fused = view.qdq_ops and producer and producer.kind is Kind.DEQUANTIZE
        return view.tensors[producer.inputs[0] if producer and is_fused else name]

    for node in view.nodes:
        if node.layer and node.kind is not Kind.TRANSPOSED_CONV:
            weight, source = stored(node.layer.weight), stored(node.layer.input)
            is_depthwise = node.layer.groups > 1 and (weight.shape or ())[1:2] == (1,)
            if weight.dtype == "int8" and source.dtype in ("int8", "uint8") and not is_depthwise:
                yield weight, node


def _counted(tensors: Sequence[Tensor]) -> str:
    return f"{len(tensors):,} weight tensor{'s' * (len(tensors) > 1)}"


def _names(tensors: Sequence[Tensor]) -> tuple[str, ...]:
    largest = sorted(tensors, key=lambda tensor: -stored_bytes([tensor]))
    return tuple(tensor.name for tensor in largest[:_NAMED_TENSORS])
