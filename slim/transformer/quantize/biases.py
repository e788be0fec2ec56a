"""Where a layer's mean output can be changed at no cost in time, to cancel the mean of its error."""

from slim.graph import Kind, View
from slim.transformer.quantize.groups import has_constant_bias
from slim.transformer.quantize.weights import Weight


def has_free_bias(weight: Weight, view: View, is_replaced: bool) -> bool:
    """The dynamic and int4 kernels by which a product `is_replaced` take a bias, even if it had none."""
    node, layer = weight.node, weight.layer
    if node is None or layer is None or not (layer.plain and has_constant_bias(node, view)):
        return False
    if is_replaced:
        return weight.products == (node,)
    return weight.is_private and (layer.bias is not None or following_bias(weight, view) is not None)


def following_bias(weight: Weight, view: View) -> str | None:
    """The constant of an addition that serves as the layer's bias."""
    assert weight.node is not None and weight.layer is not None
    output = weight.node.outputs[0]
    readers, shape = view.readers(output), view.tensors[output].shape
    if len(readers) != 1 or readers[0].kind is not Kind.ADD or weight.node.clamp or not shape:
        return None
    name = readers[0].inputs[readers[0].inputs[0] == output]
    if not view.is_constant(name) or len(view.readers(name)) > 1:
        return None
    axis, addend = weight.layer.channel_axis % len(shape), view.tensors[name]
    wanted = (shape[axis], *[1] * (len(shape) - axis - 1))
    fits = addend.size == shape[axis] and (addend.shape or ())[-len(wanted) :] == wanted
    return name if fits and output not in view.graph.outputs else None
