"""Runs a model through the C API of an ONNX Runtime library."""

import ctypes
import os
from collections.abc import Sequence
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_uint32, c_void_p
from pathlib import Path
from typing import Any

import numpy as np

from slim.errors import NativeError, first_line
from slim.graph import Array, Feeds
from slim.runtimes.records import Loadable

# Positions in the OrtApi table, which only ever grows at its end.
_SLOTS = {
    "GetErrorMessage": 2,
    "CreateEnv": 3,
    "DisableTelemetryEvents": 6,
    "CreateSession": 7,
    "Run": 9,
    "CreateSessionOptions": 10,
    "CreateTensorWithDataAsOrtValue": 49,
    "GetTensorMutableData": 51,
    "GetTensorElementType": 60,
    "GetDimensionsCount": 61,
    "GetDimensions": 62,
    "GetTensorTypeAndShape": 65,
    "CreateCpuMemoryInfo": 69,
}
# ONNXTensorElementDataType
_TYPES = {1: "f4", 10: "f2", 11: "f8", 9: "bool", 3: "i1", 5: "i2", 6: "i4", 7: "i8"}
_TYPES |= {2: "u1", 4: "u2", 12: "u4", 13: "u8"}
_CODES = {np.dtype(name): code for code, name in _TYPES.items()}
_LOG_FATAL = 4


class _Api:
    """Nothing is released, because the process ends with the runs."""

    def __init__(self, path: Path) -> None:
        get_base = ctypes.CDLL(os.fspath(path)).OrtGetApiBase
        get_base.restype = POINTER(c_void_p)
        self._table = CFUNCTYPE(POINTER(c_void_p), c_uint32)(get_base()[0])(1)

    def do(self, name: str, *arguments: object) -> None:
        if status := CFUNCTYPE(c_void_p)(self._table[_SLOTS[name]])(*arguments):
            message = CFUNCTYPE(c_char_p, c_void_p)(self._table[_SLOTS["GetErrorMessage"]])(status)
            raise NativeError(first_line(Exception(message.decode(errors="replace"))))

    def get(self, name: str, *arguments: object, result_type: Any = c_void_p) -> Any:
        """For functions whose last parameter receives the result."""
        result = result_type()
        self.do(name, *arguments, byref(result))
        return result


def run(path: Path, model: Loadable, feeds: Sequence[Feeds]) -> list[dict[str, Array]]:
    api = _Api(path)
    environment = api.get("CreateEnv", _LOG_FATAL, b"slim")
    api.do("DisableTelemetryEvents", environment)
    session = api.get("CreateSession", environment, os.fsencode(model.file), api.get("CreateSessionOptions"))
    memory = api.get("CreateCpuMemoryInfo", 0, 0)
    outputs, results = model.outputs, []
    for fed in feeds:
        arrays = [np.asarray(values, order="C") for values in fed.values()]
        given = (c_void_p * len(fed))(*(_to_value(api, memory, values) for values in arrays))
        taken = (c_void_p * len(outputs))()
        inputs = (_names([model.inputs[name] for name in fed]), given, c_size_t(len(fed)))
        api.do("Run", session, None, *inputs, _names(list(outputs.values())), c_size_t(len(outputs)), taken)
        results.append({name: _to_array(api, c_void_p(at)) for name, at in zip(outputs, taken, strict=True)})
    return results


def _names(names: Sequence[bytes]) -> Any:
    return (c_char_p * len(names))(*names)


def _to_value(api: _Api, memory: c_void_p, values: Array) -> c_void_p:
    data = (c_void_p(values.ctypes.data), c_size_t(values.nbytes))
    shape = ((c_int64 * values.ndim)(*values.shape), c_size_t(values.ndim))
    return api.get("CreateTensorWithDataAsOrtValue", memory, *data, *shape, _CODES[values.dtype])


def _to_array(api: _Api, value: c_void_p) -> Array:
    info = api.get("GetTensorTypeAndShape", value)
    rank = api.get("GetDimensionsCount", info, result_type=c_size_t)
    shape = (c_int64 * rank.value)()
    api.do("GetDimensions", info, shape, rank)
    values = np.empty(list(shape), _TYPES[api.get("GetTensorElementType", info, result_type=c_int).value])
    ctypes.memmove(values.ctypes.data, api.get("GetTensorMutableData", value), values.nbytes)
    return values
