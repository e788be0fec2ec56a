"""Reads .keras and .h5 files with the Keras generation that wrote them, and freezes them for inference."""

import importlib
import json
import os
import re
import shutil
import warnings
import zipfile
from pathlib import Path
from typing import Any

from slim.errors import InputError, first_line
from slim.formats.tensorflow import saved_model
from slim.formats.tensorflow.keras_config import APPLICATION_LAYERS, REMEDY, check_config
from slim.formats.tensorflow.program import Program
from slim.graph.names import fresh_name
from slim.system.isolation import native, scratch_folder


def read(path: Path, is_zip: bool) -> Program:
    config, version = _zip_header(path) if is_zip else _hdf5_header(path)
    check_config(config, path)
    # Keras goes by the suffix, slim by the content.
    link = scratch_folder() / ("model.keras" if is_zip else "model.h5")
    link.symlink_to(path.absolute())
    folder = link.with_name("exported")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    keras = importlib.import_module("tf_keras" if version.startswith(("1.", "2.")) else "keras")
    layers = {
        name: getattr(importlib.import_module(f"{keras.__name__}.src.applications.{module}"), name)
        for name, module in APPLICATION_LAYERS.items()
    }
    with native(f"loading {path.name} in Keras"), warnings.catch_warnings(action="ignore"):
        try:
            model = keras.models.load_model(link, layers, compile=False, safe_mode=True)
            inputs, outputs = _export(model, folder)
        except Exception as error:
            # Keras wraps the cause in the config of each enclosing layer.
            causes = re.findall(
                r"(?:Unknown|Could not locate) (?:layer|class|activation function)[^.]*", str(error)
            )
            reason = causes[-1] if causes else first_line(error)
            raise InputError(f"Keras cannot load {path}: {reason}; {REMEDY}") from error
    (program,) = saved_model.read(folder / "saved_model.pb", all_variables=True).values()
    shutil.rmtree(folder)
    return program.changed(input_names=_distinct(inputs), output_names=_distinct(outputs))


def _zip_header(path: Path) -> tuple[dict[str, Any], str]:
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("config.json")), json.loads(archive.read("metadata.json"))[
            "keras_version"
        ]


def _hdf5_header(path: Path) -> tuple[dict[str, Any], str]:
    import h5py

    with native(f"reading {path.name}"):
        try:
            with h5py.File(path, "r") as file:
                config, version = file.attrs.get("model_config"), file.attrs.get("keras_version", "2.")
        except OSError as error:
            raise ValueError(first_line(error)) from error
    if config is None:
        raise InputError(f"{path} holds weights or other data but no model; save all of it with model.save")
    return json.loads(config), version.decode() if isinstance(version, bytes) else version


def _export(model: Any, folder: Path) -> tuple[list[str], list[str]]:
    """Writes a SavedModel whose ends sort in the model's order, and returns Keras's names for them."""
    import tensorflow as tf

    if not getattr(model, "inputs", None):
        raise ValueError("the model was never given an input shape")
    structure = getattr(model, "input", model.inputs[0])
    specs = [tf.TensorSpec(x.shape, x.dtype, f"x{at:04}") for at, x in enumerate(model.inputs)]

    @tf.function(input_signature=specs, autograph=False)
    def serve(*inputs: Any) -> dict[str, Any]:
        results = model(tf.nest.pack_sequence_as(structure, inputs), training=False)
        return {f"y{at:04}": result for at, result in enumerate(tf.nest.flatten(results))}

    function = serve.get_concrete_function()
    # Saving the model itself would trace every layer again, in both modes.
    holder = tf.Module()
    holder.weights = [
        *(w if isinstance(w, tf.Variable) else w.value for w in model.weights if hasattr(w, "value"))
    ]
    holder.state = list(function.variables)
    holder.tables = [
        layer.lookup_table for layer in model._flatten_layers() if hasattr(layer, "lookup_table")
    ]
    tf.saved_model.save(holder, str(folder), signatures=function)
    return _names(structure), _names(getattr(model, "output", model.outputs))


def _names(structure: Any) -> list[str]:
    """A dict's keys, or else the names of the layers that the tensors come from."""
    import tensorflow as tf

    tensors = tf.nest.flatten(structure)
    if isinstance(structure, dict) and len(structure) == len(tensors):
        return sorted(structure)
    return [tensor._keras_history[0].name for tensor in tensors]


def _distinct(names: list[str]) -> tuple[str, ...]:
    taken: set[str] = set()
    return tuple(fresh_name(name, taken) for name in names)
