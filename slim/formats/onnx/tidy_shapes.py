"""Rules for the arithmetic that exporters leave behind to compute shapes. Each holds for all input sizes."""

from collections.abc import Hashable

from slim.formats.onnx.proto import retain, set_attribute
from slim.formats.onnx.steps import Step
from slim.formats.onnx.tidy_sweep import Sweep
from slim.formats.onnx.values import is_partial
from slim.graph import Kind

# About as many bytes as the node that computed them.
_MAX_FOLDED_ELEMENTS = 16
_RESHAPES = ("Reshape", "Flatten", "Squeeze", "Unsqueeze")


def fold_known_values(step: Step, sweep: Sweep) -> bool:
    value = sweep.shapes.value(step.outputs[0])
    if value is None or is_partial(value) or value.size > _MAX_FOLDED_ELEMENTS:
        return False
    widens_weight = (
        step.facts.kind is Kind.CAST and step.inputs[0] in sweep.stored and value.dtype.kind == "f"
    )
    return not (widens_weight and value.size > 1) and sweep.replace(step, value)


def reuse_sizes(first_tensors: dict[Hashable, str], step: Step, sweep: Sweep) -> bool:
    """A list of sizes that an earlier node has computed, from whichever tensor."""
    name = step.outputs[0]
    value = sweep.shapes.value(name)
    if value is None or not is_partial(value) or None in (entries := tuple(value.flat)):
        return False
    first = first_tensors.setdefault((id(sweep.graph(step)), sweep.shapes.types[name], entries), name)
    return first != name and sweep.replace(step, first)


def remove_same_shape(step: Step, sweep: Sweep) -> bool:
    """Ops that can only return their input if they return its shape."""
    node = sweep.shapes.operands(step)
    if step.op == "Slice":
        steps = node.integers(4) if node.has(4) else (1,)
        if steps is None or min(steps, default=1) < 1:
            return False
    elif step.op not in ("Expand", "Tile", "Split"):
        return False
    dims = node.dims(0)
    if dims is None or None in dims or dims != sweep.shapes.types[step.outputs[0]].dims:
        return False
    return sweep.replace(step, step.inputs[0])


def undo_reshapes(step: Step, sweep: Sweep) -> bool:
    """A run of reshapes that ends in a shape that it had before, as a Squeeze after an Unsqueeze does."""
    dims = sweep.shapes.types[step.outputs[0]].dims
    current: Step | None = step
    while dims is not None and current and current.op in _RESHAPES:
        if sweep.shapes.types[current.inputs[0]].dims == dims:
            return sweep.replace(step, current.inputs[0])
        current = sweep.feeder(current, 0, *_RESHAPES)
    return False


def store_reshape_target(step: Step, sweep: Sweep) -> bool:
    """A computed target becomes a constant, with 0 for a size that stays and -1 for one that follows."""
    if step.op != "Reshape" or len(step.inputs) < 2 or step.inputs[1] in sweep.stored:
        return False
    node = sweep.shapes.operands(step)
    entries, source = node.entries(1), node.dims(0) or ()
    if entries is None or (0 in entries and step.attributes.get("allowzero")):
        return False
    kept = [isinstance(size, str) and source[axis : axis + 1] == (size,) for axis, size in enumerate(entries)]
    target = [0 if is_kept else size for size, is_kept in zip(entries, kept, strict=True)]
    free = [size for size in target if not isinstance(size, int)]
    # Beside a size that can be zero, -1 would be ambiguous.
    if len(free) > 1 or (free and (0 in target or -1 in target)):
        return False
    changed = sweep.node(step)
    changed.input[1] = sweep.add_integers(step, [size if isinstance(size, int) else -1 for size in target])
    retain(changed.attribute, lambda attribute: attribute.name != "allowzero")
    return True


def skip_earlier_reshapes(step: Step, sweep: Sweep) -> bool:
    """A target without a 0 does not depend on the shape that it starts from."""
    target = sweep.shapes.operands(step).integers(1, "shape") if step.op == "Reshape" else None
    if target is None or 0 in target or not (earlier := sweep.feeder(step, 0, *_RESHAPES)):
        return False
    sweep.node(step).input[0] = sweep.node(earlier).input[0]
    return True


def merge_unsqueezes(step: Step, sweep: Sweep) -> bool:
    dims = sweep.shapes.types[step.outputs[0]].dims
    if step.op != "Unsqueeze" or dims is None:
        return False
    places, inserted = list(range(len(dims))), set()
    source, merged = "", 0
    current: Step | None = step
    while current and (axes := sweep.shapes.operands(current).integers(1, "axes")):
        inserted |= {places[axis] for axis in axes}
        places = [place for place in places if place not in inserted]
        source, merged = current.inputs[0], merged + 1
        current = sweep.feeder(current, 0, "Unsqueeze")
    if merged < 2:
        return False
    node = sweep.node(step)
    if "axes" in step.attributes:
        node.input[0] = source
        set_attribute(node, "axes", sorted(inserted))
    else:
        node.input[:] = [source, sweep.add_integers(step, sorted(inserted))]
    return True
