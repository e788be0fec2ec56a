"""A Keras file names the Python objects to build. Only Keras's own layers and plain tensor functions pass."""

import builtins
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from slim.errors import InputError
from slim.formats.tensorflow.program import Op, Program
from slim.formats.tensorflow.safety import reaches_outside

REMEDY = "load it in Python and give slim the SavedModel that model.export(folder) writes"
_PACKAGE = r"(tf_)?keras(\.src)?"
_CLASS_MODULES = re.compile(
    rf"{_PACKAGE}(\.(legacy\.)?(layers|models|engine|ops|initializers|regularizers|constraints|dtype_policies"
    r"|mixed_precision|quantizers|optimizers|losses|metrics|backend\.common\.keras_tensor)(\.\w+)*)?"
)
APPLICATION_LAYERS = {
    "LayerScale": "convnext",
    "StochasticDepth": "convnext",
    "CustomScaleLayer": "inception_resnet_v2",
}
"""Layers of keras.applications that its loader does not know, with their modules."""
_FUNCTION_MODULES = re.compile(rf"builtins|{_PACKAGE}\.(activations|losses|metrics)(\.\w+)*")
# These run stored bytecode, call any function by name, or load another model from a path.
_CODE_CLASSES = re.compile(
    r"Lambda|__lambda__|(Class|Instance)(Method|Property)|TFSMLayer|TorchModuleWrapper|JaxLayer|FlaxLayer"
)
# Keras 2 records arithmetic between layers as the name of a TensorFlow function.
_TENSOR_FUNCTIONS = re.compile(
    r"(compat\.v1\.)?((math|nn|linalg|image|signal|strings|__operators__)\.[a-z]\w*"
    r"|argsort|batch_to_space|boolean_mask|broadcast_to|cast|clip_by_value|concat|convert_to_tensor|einsum"
    r"|expand_dims|fill|gather|gather_nd|identity|norm|one_hot|ones|ones_like|pad|range|rank|realdiv|repeat"
    r"|reshape|reverse|roll|shape|size|slice|sort|space_to_batch|split|squeeze|stack|stop_gradient|strided_slice"
    r"|tensordot|tile|transpose|unstack|where|zeros|zeros_like|floor_div)"
)


def check_config(config: dict[str, Any], path: Path) -> None:
    """The optimizer, loss and metrics of the outermost model are never built, and so not checked."""
    for entry in _entries({**config, "compile_config": None}):
        if reason := _code_in(entry):
            raise InputError(f"{path} holds {reason}, and slim runs no code that a model names; {REMEDY}")


def _entries(value: Any) -> Iterator[dict[str, Any]]:
    if isinstance(value, dict) and "class_name" in value:
        yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _entries(item)


def _code_in(entry: dict[str, Any]) -> str | None:
    kind, module, config = str(entry["class_name"]), entry.get("module"), entry.get("config")
    if kind == "function":
        is_known = _FUNCTION_MODULES.fullmatch(module or "builtins") and not hasattr(builtins, str(config))
        return None if is_known else f"the custom function {config!r}"
    settings = config if isinstance(config, dict) else {}
    name = f"{kind} {settings['name']!r}" if "name" in settings else kind
    if any(
        _CODE_CLASSES.fullmatch(str(each).rpartition(">")[2]) for each in (kind, entry.get("registered_name"))
    ):
        return f"the {name}, which is Python code"
    is_application = kind in APPLICATION_LAYERS and re.fullmatch(
        rf"{_PACKAGE}\.applications\.{APPLICATION_LAYERS[kind]}", module or ""
    )
    if module is not None and not _CLASS_MODULES.fullmatch(module) and not is_application:
        return f"the custom {name} from module {module!r}"
    if "function" in settings and not _TENSOR_FUNCTIONS.fullmatch(str(settings["function"])):
        return f"the {name}, which calls tf.{settings['function']}"
    if "node_def" in settings and reaches_outside(Op("", settings["node_def"]["op"]), Program({}, None)):
        return f"the {name}, whose op can reach files or the network"
    if isinstance(settings.get("vocabulary"), str):
        return f"the {name}, which reads its vocabulary from another file"
    return None
