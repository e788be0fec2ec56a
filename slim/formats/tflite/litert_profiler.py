"""LiteRT's profiler, which only its C API offers."""

import ctypes
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import ai_edge_litert

from slim.errors import NativeError
from slim.graph import Array
from slim.system.isolation import native

_Handle, _Index = ctypes.c_void_p, ctypes.c_size_t
_CPU = 1
_WRITE_LOCK = 1
_OPERATOR, _DELEGATED = 1 << 1, 1 << 2 | 1 << 3  # LiteRtProfilerEventType
_KEEP_PAYLOAD = ctypes.CFUNCTYPE(None, _Handle)(lambda _: None)


class _ProfiledEventData(ctypes.Structure):
    _fields_ = (
        ("tag", ctypes.c_char_p),
        ("type", ctypes.c_int),
        ("start_us", ctypes.c_uint64),
        ("elapsed_us", ctypes.c_uint64),
        ("memory_before_and_after", ctypes.c_size_t * 6),
        ("node", ctypes.c_uint64),
        ("subgraph", ctypes.c_uint64),
        ("source", ctypes.c_int),
    )


class Event(NamedTuple):
    tag: str
    is_delegated: bool
    """Then `node` counts XNNPACK's own operators, not the model's."""
    node: int
    microseconds: int


@functools.cache
def _library() -> ctypes.CDLL:
    for path in Path(ai_edge_litert.__file__).parent.glob("libLiteRt.*"):
        return ctypes.CDLL(str(path))
    raise NativeError("this build of LiteRT has no C library")


def _call(name: str, *arguments: Any) -> None:
    with native("profiling in LiteRT"):
        status = getattr(_library(), f"LiteRt{name}")(*arguments)
    if status:
        raise NativeError(f"LiteRt{name} failed with status {status}")


def _get(name: str, *arguments: Any, kind: Any = _Handle) -> Any:
    result = kind()
    _call(name, *arguments, ctypes.byref(result))
    return result


class ProfiledModel:
    def __init__(self, path: Path, threads: int, inputs: Sequence[Array], outputs: int) -> None:
        """For a file without signatures. Raises NativeError where this API lags behind the interpreter."""
        self._environment = _get("CreateEnvironment", 0, None)
        model = _get("CreateModelFromFile", self._environment, bytes(path))
        options = _get("CreateOptions")
        _call("SetOptionsHardwareAccelerators", options, _CPU)
        # Options are TOML. Releases differ in what they call those of the CPU.
        self._payloads = {
            b"runtime_options_string": b"enable_profiling = true\n",
            **dict.fromkeys((b"cpu_options", b"xnnpack"), b"num_threads = %d\n" % threads),
        }
        for name, payload in self._payloads.items():
            _call("AddOpaqueOptions", options, _get("CreateOpaqueOptions", name, payload, _KEEP_PAYLOAD))
        self._compiled = _get("CreateCompiledModel", self._environment, model, options)
        self._signature = _get("GetModelSignature", model, _Index(0))
        self._inputs, self._outputs = self._buffers("Input", len(inputs)), self._buffers("Output", outputs)
        for buffer, values in zip(map(_Handle, self._inputs), inputs, strict=True):
            if _get("GetTensorBufferPackedSize", buffer, kind=_Index).value != values.nbytes:
                raise NativeError("the inputs are not of the size that the file states")
            memory = _Handle()
            _call("LockTensorBuffer", buffer, ctypes.byref(memory), _WRITE_LOCK)
            ctypes.memmove(memory, values.tobytes(), values.nbytes)
            _call("UnlockTensorBuffer", buffer)
        self._profiler = _get("CompiledModelGetProfiler", self._compiled)

    def _buffers(self, side: str, count: int) -> Any:
        buffers = []
        for index in map(_Index, range(count)):
            tensor = _get(f"GetSignature{side}TensorByIndex", self._signature, index)
            tensor_type = _get("GetRankedTensorType", tensor, kind=ctypes.c_int32 * 64)
            needs = _get(f"GetCompiledModel{side}BufferRequirements", self._compiled, _Index(0), index)
            buffers.append(
                _get("CreateManagedTensorBufferFromRequirements", self._environment, tensor_type, needs)
            )
        return (_Handle * count)(*buffers)

    def run(self) -> list[Event]:
        """The operators of one run, in the order in which they began."""
        _call("StartProfiler", self._profiler)
        inputs, outputs = ((_Index(len(buffers)), buffers) for buffers in (self._inputs, self._outputs))
        _call("RunCompiledModel", self._compiled, _Index(0), *inputs, *outputs)
        count = _get("GetNumProfilerEvents", self._profiler, kind=ctypes.c_int).value
        events = (_ProfiledEventData * count)()
        _call("GetProfilerEvents", self._profiler, count, events)
        return [
            Event(e.tag.decode(errors="replace"), e.type != _OPERATOR, e.node, e.elapsed_us)
            for e in events
            if e.type & (_OPERATOR | _DELEGATED)
        ]
