"""Writes a `Plan` into an ONNX model, in the forms that ONNX Runtime turns into integer kernels."""

import numpy as np

from slim.formats.onnx.draft import Draft
from slim.formats.onnx.lower_dynamic import lower_dynamic
from slim.formats.onnx.lower_static import lower_static
from slim.formats.onnx.lower_weights import StoredWeights
from slim.formats.onnx.model import OnnxModel
from slim.graph import Array, Mode, Node, Plan, Target

_PER_CHANNEL_OPSET = 13
_DYNAMIC_OPSET = 11
_BROADCASTING_OPSET = 7


def lower(model: OnnxModel, plan: Plan, target: Target) -> OnnxModel:
    view = model.symbolic_view()
    static, dynamic = (
        [node for node in view.graph.nodes if plan.modes.get(node.name) is mode]
        for mode in (Mode.STATIC, Mode.DYNAMIC)
    )
    draft = Draft(model)
    draft.raise_opset(_PER_CHANNEL_OPSET if static else _DYNAMIC_OPSET if dynamic else _BROADCASTING_OPSET)
    for name, values in plan.constants.items():
        draft.set_constant(name, values.astype(view.tensors[name].dtype))
    for node in view.graph.nodes:
        if node.name in plan.biases and node.layer is not None:
            _set_bias(draft, node, plan.biases[node.name].astype(view.tensors[node.outputs[0]].dtype))
    weights = StoredWeights(draft, view, plan)
    lower_static(draft, view, plan, static, weights)
    lower_dynamic(draft, view, plan, dynamic, weights)
    weights.serve_float_readers()
    return draft.finish()


def _set_bias(draft: Draft, node: Node, values: Array) -> None:
    """As the third input. Plans give one to a MatMul only if it is about to be replaced."""
    draft.node(node.name).input[2:] = [draft.add_constant("b", np.ravel(values))]
