"""TFLite Micro's arena: its planner shares no buffers, and its reference kernels ask for scratch space."""

from slim.analyzer.arena import aligned, pack
from slim.analyzer.execution import stored_tensors
from slim.analyzer.lifetimes import Buffer, Lifetimes, lifetimes
from slim.graph import Kind, Node, View

ALIGNMENT = 16
_ACCUMULATOR_BYTES = {"int8": 4, "int16": 8}

# Bookkeeping as Micro's allocation report shows it on a 64-bit host. A 32-bit device needs less.
_INTERPRETER_BYTES = 640
_TENSOR_BYTES = 24
_NODE_BYTES = 192
_CHANNEL_BYTES = 8
_LSTM_BYTES = 640


def micro_lifetimes(view: View, fixed: dict[str, str]) -> Lifetimes:
    """Tensors in the file's order and then scratch buffers, since that order breaks the planner's ties."""
    timeline = lifetimes(view, fixed, shares=False)
    index = {name: at for at, name in enumerate(view.tensors)}
    scratch = [
        Buffer(f"{node.name} (scratch)", size, step, step)
        for step, node in enumerate(timeline.steps)
        for size in _scratch_sizes(node, view)
    ]
    tensors = sorted(timeline.buffers, key=lambda buffer: index[buffer.name])
    return Lifetimes(timeline.steps, tensors + scratch, timeline.weights)


def tensor_arena(view: View) -> int:
    """Micro folds no constants, so it also plans room for weights that are widened in each run."""
    stored = stored_tensors(view)
    planned = pack(micro_lifetimes(view, stored).buffers, ALIGNMENT).bytes
    # It follows only the first signature, and takes the tensors of all others to be live together.
    others = {
        name for graph in view.other_graphs for node in graph.nodes for name in node.inputs + node.outputs
    }
    tensors = [view.tensors[name] for name in others if name and name not in stored]
    return max(planned, sum(aligned(tensor.bytes, ALIGNMENT) for tensor in tensors if not tensor.is_state))


def estimated_overhead(view: View) -> int:
    """What Micro keeps at the arena's other end, but for state: tensor and node records, and multipliers."""
    convolutions = [node for node in view.nodes if node.kind in (Kind.CONV, Kind.TRANSPOSED_CONV)]
    shapes = [view.tensors[name].shape for node in convolutions for name in node.outputs[:1] if name]
    channels = sum(shape[-1] or 0 for shape in shapes if shape)
    records = _TENSOR_BYTES * len(view.tensors) + _NODE_BYTES * len(view.nodes)
    records += _LSTM_BYTES * sum("LSTM" in node.op for node in view.nodes)
    return _INTERPRETER_BYTES + records + _CHANNEL_BYTES * channels


def _scratch_sizes(node: Node, view: View) -> list[int]:
    operands = [view.tensors.get(name) for name in node.inputs]
    output = view.tensors.get(node.outputs[0]) if node.outputs else None
    if output is None or output.size is None:
        return []
    # Two 4-bit weights share a byte, and are unpacked for each run.
    sizes = [tensor.size or 0 for tensor in operands if tensor and tensor.dtype == "int4" and node.layer]
    match node.op, operands:
        case "UNIDIRECTIONAL_SEQUENCE_LSTM", _ if len(operands) > 19 and (cell_state := operands[19]):
            sizes += [cell_state.bytes or 0] * 4
        case "SVDF", [_, features, *_] if features and features.shape and output.shape:
            sizes.append(4 * (output.shape[0] or 0) * (features.shape[0] or 0))
            sizes += [] if output.is_float else [4 * output.size]
        case "TRANSPOSE_CONV", _ if output.dtype in _ACCUMULATOR_BYTES:
            sizes.append(_ACCUMULATOR_BYTES[output.dtype] * output.size)
        case "MEAN" | "SUM" | "REDUCE_MAX" | "REDUCE_MIN", [source, axes] if source and axes:
            sizes += [4 * output.size] * (node.op in ("MEAN", "SUM") and output.dtype in _ACCUMULATOR_BYTES)
            sizes += [4 * len(source.shape or ()), 4 * (axes.size or 0)]
        case "MIRROR_PAD", _:
            sizes += [4 * len(output.shape or ())] * 2
    return sizes
