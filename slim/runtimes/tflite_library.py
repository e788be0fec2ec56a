"""Runs a model through the C API of a TFLite library, which takes inputs and outputs by position."""

import ctypes
import os
from collections.abc import Sequence
from ctypes import c_char_p, c_int, c_size_t, c_void_p
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from slim.errors import NativeError
from slim.graph import Array, Feeds
from slim.runtimes.records import Loadable
from slim.system.isolation import scratch_folder

# TfLiteType
_TYPES = {1: "f4", 10: "f2", 11: "f8", 6: "bool", 9: "i1", 7: "i2", 2: "i4", 4: "i8"}
_TYPES |= {3: "u1", 17: "u2", 16: "u4", 13: "u8"}
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "ModelCreateFromFile": (c_void_p, c_char_p),
    "InterpreterCreate": (c_void_p, c_void_p, c_void_p),
    "InterpreterDelete": (None, c_void_p),
    "InterpreterResizeInputTensor": (c_int, c_void_p, c_int, c_void_p, c_int),
    "InterpreterAllocateTensors": (c_int, c_void_p),
    "InterpreterInvoke": (c_int, c_void_p),
    "InterpreterGetInputTensor": (c_void_p, c_void_p, c_int),
    "InterpreterGetOutputTensor": (c_void_p, c_void_p, c_int),
    "TensorCopyFromBuffer": (c_int, c_void_p, c_void_p, c_size_t),
    "TensorCopyToBuffer": (c_int, c_void_p, c_void_p, c_size_t),
    "TensorType": (c_int, c_void_p),
    "TensorNumDims": (c_int, c_void_p),
    "TensorDim": (c_int, c_void_p, c_int),
}


class _Api:
    def __init__(self, path: Path) -> None:
        self._library = ctypes.CDLL(os.fspath(path))
        # The reason for a failure goes to stderr, and nowhere else.
        self._log = scratch_folder() / "stderr"
        os.dup2(os.open(self._log, os.O_WRONLY | os.O_CREAT), 2)

    def call(self, name: str, *arguments: object) -> Any:
        try:
            function = self._library[f"TfLite{name}"]
        except AttributeError as error:
            raise OSError(f"the library does not export TfLite{name}") from error
        function.restype, *argument_types = _SIGNATURES[name]
        function.argtypes = argument_types
        return function(*arguments)

    def do(self, name: str, *arguments: object) -> None:
        if self.call(name, *arguments) != 0:
            self._fail(name)

    def get(self, name: str, *arguments: object) -> int:
        return self.call(name, *arguments) or self._fail(name)

    def _fail(self, name: str) -> NoReturn:
        lines = self._log.read_text(errors="replace").splitlines()
        errors = (line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR"))
        raise NativeError(next(errors, f"TfLite{name} failed"))


def run(path: Path, model: Loadable, feeds: Sequence[Feeds]) -> list[dict[str, Array]]:
    api = _Api(path)
    loaded = api.get("ModelCreateFromFile", os.fsencode(model.file))
    results = []
    for fed in feeds:
        # A new interpreter, so that every run starts from the initial state.
        interpreter = api.get("InterpreterCreate", loaded, None)
        inputs = {model.inputs[name]: np.asarray(values, order="C") for name, values in fed.items()}
        for position, values in inputs.items():
            shape = (c_int * values.ndim)(*values.shape)
            api.do("InterpreterResizeInputTensor", interpreter, position, shape, values.ndim)
        api.do("InterpreterAllocateTensors", interpreter)
        for position, values in inputs.items():
            tensor = api.get("InterpreterGetInputTensor", interpreter, position)
            api.do("TensorCopyFromBuffer", tensor, values.ctypes.data, values.nbytes)
        api.do("InterpreterInvoke", interpreter)
        tensors = {
            name: api.get("InterpreterGetOutputTensor", interpreter, at) for name, at in model.outputs.items()
        }
        results.append({name: _to_array(api, tensor) for name, tensor in tensors.items()})
        api.call("InterpreterDelete", interpreter)
    return results


def _to_array(api: _Api, tensor: int) -> Array:
    shape = [api.call("TensorDim", tensor, axis) for axis in range(api.call("TensorNumDims", tensor))]
    values = np.empty(shape, _TYPES[api.call("TensorType", tensor)])
    api.do("TensorCopyToBuffer", tensor, values.ctypes.data, values.nbytes)
    return values
