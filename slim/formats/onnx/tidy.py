"""What only ONNX knows to be needless: decided branches, shape arithmetic, transposed copies and notes."""

from collections import defaultdict
from collections.abc import Hashable
from functools import partial

import numpy as np

from slim.formats.onnx import tensors, tidy_fusions, tidy_shapes
from slim.formats.onnx.draft import Draft
from slim.formats.onnx.model import OnnxModel
from slim.formats.onnx.proto import domain_of, pb, retain
from slim.formats.onnx.steps import Step
from slim.formats.onnx.tidy_sweep import Sweep
from slim.graph import Kind

_SAMPLED_ELEMENTS = 16


def tidy(model: OnnxModel) -> OnnxModel:
    sweep = Sweep(model)
    if _inline_decided_branches(sweep):
        return tidy(sweep.draft.finish())
    rules = (
        tidy_shapes.fold_known_values,
        partial(tidy_shapes.reuse_sizes, {}),
        tidy_shapes.remove_same_shape,
        tidy_shapes.undo_reshapes,
        tidy_shapes.store_reshape_target,
        tidy_shapes.skip_earlier_reshapes,
        tidy_shapes.merge_unsqueezes,
        tidy_fusions.fuse_gemm,
        tidy_fusions.fuse_padding,
        tidy_fusions.merge_transposes,
        tidy_fusions.merge_concats,
        tidy_fusions.merge_slices,
        tidy_fusions.keep_reduced_axes,
        tidy_fusions.rename_to_output,
    )
    for step in sweep.steps:
        if len(step.outputs) == 1 and step.outputs[0] and step.proto.name not in sweep.shapes.misfits:
            any(rule(step, sweep) for rule in rules)
    _share_transposed_copies(sweep)
    _lift_copies(sweep.draft)
    _drop_notes(sweep)
    tidied = sweep.finish()
    return model if tidied.proto == model.proto and not model.constant_nodes else tidied


def _inline_decided_branches(sweep: Sweep) -> bool:
    """Inner ones come first, so that an outer branch is copied with them already resolved."""
    decided = []
    for step in sweep.steps:
        condition = sweep.shapes.value(step.inputs[0]) if step.op == "If" else None
        if condition is None or condition.size != 1:
            continue
        node, graph = sweep.node(step), sweep.graph(step)
        label = "then_branch" if condition.item() else "else_branch"
        branch = next(attribute.g for attribute in node.attribute if attribute.name == label)
        for field in ("node", "initializer", "sparse_initializer", "value_info"):
            getattr(graph, field).extend(getattr(branch, field))
        for result, name in zip(branch.output, step.outputs, strict=True):
            if name:
                sweep.draft.add_node("Identity", [result.name], [name], graph=graph)
        sweep.draft.remove_nodes([node.name])
        decided.append(step)
    return bool(decided)


def _lift_copies(draft: Draft) -> None:
    """Weights that look alike in several graphs move to the main one, where equal ones can be merged."""
    graphs = list(draft.graphs())
    alike: dict[Hashable, list[tuple[int, str]]] = defaultdict(list)
    for place, graph in enumerate(graphs if len(graphs) > 1 else ()):
        ends = {value.name for value in (*graph.input, *graph.output)}
        for tensor in graph.initializer:
            if tensors.payload_index(tensor) is not None and tensor.name not in ends:
                start = draft.constant(tensor.name).flat[:_SAMPLED_ELEMENTS].tobytes()
                alike[tensor.data_type, *tensor.dims, start].append((place, tensor.name))
    lifted = {name for group in alike.values() if group[0][0] != group[-1][0] for _, name in group}
    for graph in graphs[1:]:
        draft.graph.initializer.extend(tensor for tensor in graph.initializer if tensor.name in lifted)
        retain(graph.initializer, lambda tensor: tensor.name not in lifted)


def _share_transposed_copies(sweep: Sweep) -> None:
    """A matrix that is another one transposed, as a tied embedding is exported, is computed from it."""
    draft = sweep.draft
    tables = {step.inputs[0] for step in sweep.steps if step.op == "Gather"}
    matrices = [
        tensor
        for tensor in draft.graph.initializer
        if len(tensor.dims) == 2
        and tensor.data_type in (tensor.FLOAT, tensor.FLOAT16)
        and tensors.payload_index(tensor) is not None
        and tensor.name in sweep.stored
        and tensor.name not in sweep.ends
        and sweep.uses[tensor.name]
    ]
    originals: dict[Hashable, str] = {}
    copies = set()
    # A table stays stored, since looking up a few of its rows should not need all of it transposed.
    for tensor in sorted(matrices, key=lambda tensor: tensor.name not in tables):
        values = draft.constant(tensor.name)
        key = (values.dtype, *sorted(values.shape), values.diagonal()[:_SAMPLED_ELEMENTS].tobytes())
        name = originals.setdefault(key, tensor.name)
        if name == tensor.name:
            continue
        original = draft.constant(name)
        is_transposed = np.array_equal(values[0], original[:, 0]) and np.array_equal(values, original.T)
        if is_transposed and not np.array_equal(values, original):
            copies.add(tensor.name)
            draft.add_node("Transpose", [name], [tensor.name], perm=(1, 0))
    retain(draft.graph.initializer, lambda tensor: tensor.name not in copies)


def _drop_notes(sweep: Sweep) -> None:
    """Exporters' stack traces, types that a runtime infers anyway, training steps and unused opsets."""
    proto = sweep.draft.proto
    proto.ClearField("training_info")
    hard = {name for step in sweep.steps if _needs_declared_types(step, sweep) for name in step.outputs}
    for graph in sweep.draft.graphs():
        retain(graph.value_info, lambda value: value.name in hard)
        for item in (*graph.node, *graph.initializer, *graph.value_info):
            item.ClearField("doc_string")
            retain(item.metadata_props, lambda entry: not _is_exporters(entry))
        retain(graph.metadata_props, lambda entry: not _is_exporters(entry))
    nodes = [step.proto for step in sweep.steps] + [node for f in proto.functions for node in f.node]
    domains = {"", *map(domain_of, nodes)}
    retain(proto.opset_import, lambda entry: domain_of(entry) in domains)


def _needs_declared_types(step: Step, sweep: Sweep) -> bool:
    """Its outputs' shapes do not follow from its inputs' shapes, and a runtime's fusions may need them."""
    if step.facts.kind is Kind.OPAQUE or domain_of(step.proto) or step.bodies:
        return True
    data = step.facts.data_inputs
    settings = [name for at, name in enumerate(step.inputs) if name and data is not None and at not in data]
    return step.facts.kind not in (Kind.GATHER, Kind.SHAPE) and not sweep.stored.issuperset(settings)


def _is_exporters(entry: pb.StringStringEntryProto) -> bool:
    return entry.key == "namespace" or entry.key.startswith(("pkg.torch.", "pkg.onnxscript."))
