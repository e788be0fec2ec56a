"""What could be done about a model, with the bytes at stake."""

import heapq
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace

from slim.analyzer.commands import slim_command
from slim.analyzer.parameters import all_outputs, buffer_of, stored_bytes
from slim.analyzer.records import Finding
from slim.analyzer.weights import duplicates, may_saturate
from slim.graph import Kind, Layer, Model, Node, Selection, Tensor, View
from slim.system.units import format_bytes

_NAMED_TENSORS = 10
_SMALLEST_SHARE = 0.02
"""Of the file: a smaller saving is not worth a change of precision."""
_SCALE_BYTES = 4
_CONVERTED_FORMATS = ("keras", "savedmodel")
"""They are quantized into TFLite files, which keep no training state and need about this much per layer:"""
_TFLITE_LAYER_BYTES = 500
_SIMULATING_OP = re.compile("fake_?quant|quantizeanddequantize", re.IGNORECASE)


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
    is_needed = _needed(view)
    used = [tensor for tensor in parameters if is_needed(tensor)]
    unused = [tensor for tensor in parameters if not is_needed(tensor)]
    groups, is_estimate = duplicates(used, exact)
    copies = [tensor for group in groups for tensor in group[1:]]
    spare = {tensor.name for tensor in unused + copies}
    found = [
        _finding("unused_weights", "{} that no output depends on", unused, prune),
        _finding("duplicate_weights", "{} with the same values as another", copies, prune, is_estimate),
        *_precision_findings(model, view, parameters, spare, owners, quantize),
        _saturation(model, view, exact),
    ]
    return tuple(sorted((finding for finding in found if finding.bytes), key=lambda finding: -finding.bytes))


def _finding(
    kind: str, message: str, tensors: Sequence[Tensor], command: str, is_estimate: bool = False
) -> Finding:
    """With the tensors' stored bytes at stake. `message` has a place for their count."""
    counted = f"{len(tensors):,} weight tensor{'s' * (len(tensors) > 1)}"
    largest = heapq.nlargest(_NAMED_TENSORS, tensors, lambda tensor: stored_bytes([tensor]))
    names = tuple(tensor.name for tensor in largest)
    return Finding(kind, message.format(counted), stored_bytes(tensors), command, names, is_estimate)


def _precision_findings(
    model: Model,
    view: View,
    parameters: Sequence[Tensor],
    spare: set[str],
    owners: Mapping[str, Node],
    command: str,
) -> Iterator[Finding]:
    """`spare` names the unused and repeated weights."""
    used = [tensor for tensor in parameters if tensor.name not in spare]
    is_quantized = any("int" in tensor.dtype for tensor in used)
    # Beside integer weights, half precision is a choice that was made for accuracy.
    candidates = [
        tensor for tensor in used if tensor.is_float and not (is_quantized and "16" in tensor.dtype)
    ]
    savings = {tensor.name: _int8_saving(tensor, owners) for tensor in candidates}
    floats = [tensor for tensor in used if savings.get(tensor.name)]
    simulated = [tensor for tensor in floats if _is_quantized_on_use(tensor, view)]
    message = "{} rounded while running, but stored in float"
    finding = _finding("simulated_quantization", message, simulated, command)
    yield replace(finding, bytes=sum(savings[tensor.name] for tensor in simulated))

    saving, file_bytes = sum(savings.values()), sum(file.stat().st_size for file in model.files)
    if not floats or (saving < _SMALLEST_SHARE * file_bytes and model.format not in _CONVERTED_FORMATS):
        return
    if is_quantized:
        kind, message = "float_weights", "{} still in float"
    else:
        size = _simplified_bytes(model, view, parameters, used, owners, file_bytes) - saving
        kind, message = "int8_size", f"With int8 weights it would take about {format_bytes(size)}"
        saving = max(file_bytes - size, 0)
    yield replace(_finding(kind, message, floats, command, is_estimate=True), bytes=saving)


def _simplified_bytes(
    model: Model,
    view: View,
    parameters: Sequence[Tensor],
    used: Sequence[Tensor],
    owners: Mapping[str, Node],
    file_bytes: int,
) -> int:
    """The size that quantizing starts from: no spare weights, and each batch norm folded into one bias."""
    norms = [
        tensor for tensor in used if tensor.name in owners and owners[tensor.name].kind is Kind.BATCH_NORM
    ]
    weights = stored_bytes(used) - stored_bytes(norms) * 3 // 4
    if model.format in _CONVERTED_FORMATS:
        return weights + _TFLITE_LAYER_BYTES * sum(node.layer is not None for node in view.nodes)
    return weights + file_bytes - stored_bytes(parameters)


def _saturation(model: Model, view: View, exact: bool) -> Finding:
    layers = list(_integer_layers(view))
    limit = model.target(None).pair_limit if layers else None
    risky = [weight for weight, layer in layers if limit and may_saturate(weight, layer, limit, exact)]
    message = "{} whose products can saturate on x86 CPUs without VNNI"
    command = "slim quantize FLOAT_MODEL --int8 --data SAMPLES"
    return _finding("avx2_saturation", message, risky, command, is_estimate=not exact)


def _needed(view: View) -> Callable[[Tensor], bool]:
    """Tells whether an output of any signature depends on a tensor's stored buffer."""
    pending = all_outputs(view)
    if view.follows_file_order:  # such a runtime also runs the nodes that only have effects
        pending += [name for node in view.nodes if node.kind is Kind.STATEFUL for name in node.reads]
    needed = set(pending)
    for name in pending:
        if producer := view.producers.get(name):
            fresh = [read for read in producer.reads if read not in needed]
            needed.update(fresh)
            pending += fresh
    buffers = {buffer_of(view.tensors[name]) for name in needed if view.is_constant(name)}
    return lambda tensor: buffer_of(tensor) in buffers


def _is_quantized_on_use(tensor: Tensor, view: View) -> bool:
    readers = view.readers(tensor.name)
    if len(readers) == 1 and readers[0].kind is Kind.IDENTITY and readers[0].outputs:
        readers = view.readers(readers[0].outputs[0])
    return any(node.kind is Kind.QUANTIZE or _SIMULATING_OP.match(node.op) for node in readers)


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


def _integer_layers(view: View) -> Iterator[tuple[Tensor, Layer]]:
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
                yield weight, node.layer
