"""Rules that make one standard op of two. Patterns that ONNX Runtime fuses by itself are left whole."""

from slim.formats.onnx.proto import attributes, pb, retain, set_attribute
from slim.formats.onnx.steps import Step
from slim.formats.onnx.tidy_sweep import Sweep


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
