"""Rules that make one standard op of two. Patterns that ONNX Runtime fuses by itself are left whole."""

from slim.formats.onnx.proto import attributes, pb, retain, set_attribute
from slim.formats.onnx.steps import Step
from slim.formats.onnx.tidy_sweep import Sweep

_REDUCTIONS = ("ReduceMean", "ReduceSum", "ReduceMax", "ReduceMin", "ReduceProd", "ReduceL1", "ReduceL2")


def fuse_gemm(step: Step, sweep: Sweep) -> bool:
    """A product of two matrices and a bias. More axes would need reshapes, which hide other patterns."""
    if step.op != "Add" or sweep.draft.opset < 7:
        return False
    for at in (0, 1):
        product, bias = sweep.feeder(step, at, "MatMul"), step.inputs[1 - at]
        if product is None or not {product.inputs[1], bias} <= sweep.stored:
            continue
        rows, weight = (sweep.shapes.types[name] for name in product.inputs)
        if weight.element != pb.TensorProto.FLOAT or len(rows.dims or ()) != 2 or len(weight.dims or ()) != 2:
            continue
        width = (weight.dims or ())[1:]
        if sweep.shapes.types[bias].dims not in (width, (1, *width)):
            continue
        if sweep.shapes.types[bias].dims != width:
            bias = sweep.draft.add_constant(bias, sweep.draft.constant(bias)[0], graph=sweep.graph(step))
        node = sweep.node(product)
        node.op_type, node.output[0] = "Gemm", step.outputs[0]
        node.input.append(bias)
        sweep.remove(step, {})
        return True
    return False


def fuse_padding(step: Step, sweep: Sweep) -> bool:
    pad = sweep.feeder(step, 0, "Pad") if step.op == "Conv" else None
    if pad is None or step.attributes.get("auto_pad", b"NOTSET") not in (b"NOTSET", b"VALID"):
        return False
    operands = sweep.shapes.operands(pad)
    amounts = operands.integers(1, "pads")
    fill = operands.entries(2, "value") if operands.has(2, "value") else (0,)
    if (
        not amounts
        or fill != (0,)
        or operands.has(3)
        or pad.attributes.get("mode", b"constant") != b"constant"
    ):
        return False
    before, after = amounts[: len(amounts) // 2], amounts[len(amounts) // 2 :]
    if any(before[:2] + after[:2]) or min(amounts) < 0:
        return False
    added = before[2:] + after[2:]
    own = step.attributes.get("pads", (0,) * len(added))
    node = sweep.node(step)
    node.input[0] = pad.inputs[0]
    retain(node.attribute, lambda attribute: attribute.name != "auto_pad")
    set_attribute(node, "pads", [a + b for a, b in zip(own, added, strict=True)])
    return True


def merge_transposes(step: Step, sweep: Sweep) -> bool:
    earlier = sweep.feeder(step, 0, "Transpose") if step.op == "Transpose" else None
    if earlier is None or "perm" not in step.attributes or "perm" not in earlier.attributes:
        return False
    node, first = sweep.node(step), sweep.node(earlier)
    order = attributes(first)["perm"]
    node.input[0] = first.input[0]
    set_attribute(node, "perm", [order[axis] for axis in step.attributes["perm"]])
    return True


def merge_concats(step: Step, sweep: Sweep) -> bool:
    if step.op != "Concat":
        return False
    node, parts = sweep.node(step), list[str]()
    for at, name in enumerate(step.inputs):
        inner = sweep.feeder(step, at, "Concat")
        is_alike = inner and inner.attributes == step.attributes
        parts += sweep.node(inner).input if inner and is_alike else [name]
    node.input[:] = parts
    return tuple(parts) != step.inputs


def merge_slices(step: Step, sweep: Sweep) -> bool:
    """PyTorch exports x[:, ::2, ::2] as one Slice for each axis."""
    earlier = sweep.feeder(step, 0, "Slice") if step.op == "Slice" else None
    if earlier is None or not (rank := len(sweep.shapes.types[step.outputs[0]].dims or ())):
        return False
    first, second = (_slice_rows(sweep.node(each), sweep) for each in (earlier, step))
    if not first or not second or {row[2] % rank for row in first} & {row[2] % rank for row in second}:
        return False
    bounds = [sweep.add_integers(step, column) for column in zip(*first, *second, strict=True)]
    sweep.node(step).input[:] = [sweep.node(earlier).input[0], *bounds]
    return True


def _slice_rows(node: pb.NodeProto, sweep: Sweep) -> list[tuple[int, ...]]:
    """(start, end, axis, step) for each axis, if they are stored inputs."""
    names = [*node.input[1:], "", ""][:4]
    if len(node.input) < 3 or not sweep.stored.issuperset(filter(None, names)):
        return []
    bounds: list[list[int]] = [sweep.draft.constant(name).tolist() if name else [] for name in names]
    starts, ends, axes, steps = bounds
    return list(zip(starts, ends, axes or range(len(starts)), steps or [1] * len(starts), strict=True))


def keep_reduced_axes(step: Step, sweep: Sweep) -> bool:
    """An Unsqueeze that puts back the axes that a reduction has dropped."""
    reduction = sweep.feeder(step, 0, *_REDUCTIONS) if step.op == "Unsqueeze" else None
    if reduction is None or reduction.attributes.get("keepdims", 1):
        return False
    rank = len(sweep.shapes.types[reduction.inputs[0]].dims or ())
    dropped, added = (sweep.shapes.operands(each).integers(1, "axes") for each in (reduction, step))
    if not (rank and dropped and added) or len(dropped) != len(added):
        return False
    if {axis % rank for axis in dropped} != {axis % rank for axis in added}:
        return False
    set_attribute(sweep.node(reduction), "keepdims", 1)
    sweep.node(reduction).output[0] = step.outputs[0]
    sweep.remove(step, {})
    return True


def rename_to_output(step: Step, sweep: Sweep) -> bool:
    """An identity that only gives a graph's output its name."""
    is_identity = step.op == "Identity" or (step.op == "Dropout" and not step.input(2))
    if not is_identity or step.outputs[0] not in sweep.ends:
        return False
    source, producer = step.inputs[0], sweep.producers.get(step.inputs[0])
    if producer is None or producer.proto.name in sweep.removed or source in sweep.ends:
        return False
    outputs = sweep.node(producer).output
    if source not in outputs or sweep.graph(producer) is not sweep.graph(step):
        return False
    outputs[list(outputs).index(source)] = step.outputs[0]
    sweep.remove(step, {source: step.outputs[0]})
    return True
