"""TensorFlow's stable C API, from the wheel's own library, which loads far faster than the package."""

import contextlib
import ctypes
import functools
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from ctypes import POINTER, byref, c_char_p, c_int, c_int64, c_size_t, c_ubyte, c_void_p
from typing import Any

import numpy as np

from slim.errors import InputError, NativeError, first_line
from slim.formats.tensorflow.protos import Message, message, package_folder
from slim.formats.tensorflow.values import STRING, encoded, has_values, numpy_type, type_name
from slim.graph import Array, Shape

_STRING_BYTES = 24  # sizeof(TF_TString)


class Output(ctypes.Structure):
    _fields_ = (("operation", c_void_p), ("index", c_int))


class _Buffer(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p))


_P, _BUFFER = c_void_p, POINTER(_Buffer)
# The result and the arguments of each function, from c_api.h and the headers that it includes.
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "Version": (c_char_p,),
    "NewStatus": (_P,),
    "DeleteStatus": (None, _P),
    "GetCode": (c_int, _P),
    "Message": (c_char_p, _P),
    "NewBufferFromString": (_BUFFER, c_char_p, c_size_t),
    "NewBuffer": (_BUFFER,),
    "DeleteBuffer": (None, _BUFFER),
    "GetAllOpList": (_BUFFER,),
    "NewGraph": (_P,),
    "DeleteGraph": (None, _P),
    "NewImportGraphDefOptions": (_P,),
    "DeleteImportGraphDefOptions": (None, _P),
    "GraphImportGraphDef": (None, _P, _BUFFER, _P, _P),
    "GraphOperationByName": (_P, _P, c_char_p),
    "NewOperation": (_P, _P, c_char_p, c_char_p),
    "AddInput": (None, _P, Output),
    "AddInputList": (None, _P, _P, c_int),
    "SetAttrValueProto": (None, _P, c_char_p, c_char_p, c_size_t, _P),
    "FinishOperation": (_P, _P, _P),
    "OperationOutputType": (c_int, Output),
    "GraphGetTensorNumDims": (c_int, _P, Output, _P),
    "GraphGetTensorShape": (None, _P, Output, _P, c_int, _P),
    "GraphSetTensorShape": (None, _P, Output, _P, c_int, _P),
    "TryEvaluateConstant": (c_ubyte, _P, Output, _P, _P),
    "AllocateTensor": (_P, c_int, _P, c_int, c_size_t),
    "DeleteTensor": (None, _P),
    "TensorType": (c_int, _P),
    "NumDims": (c_int, _P),
    "Dim": (c_int64, _P, c_int),
    "TensorData": (_P, _P),
    "StringInit": (None, _P),
    "StringCopy": (None, _P, c_char_p, c_size_t),
    "StringDealloc": (None, _P),
    "StringGetDataPointer": (_P, _P),
    "StringGetSize": (c_size_t, _P),
    "NewSessionOptions": (_P,),
    "DeleteSessionOptions": (None, _P),
    "SetConfig": (None, _P, c_char_p, c_size_t, _P),
    "NewSession": (_P, _P, _P, _P),
    "DeleteSession": (None, _P, _P),
    "SessionRun": (None, _P, _BUFFER, _P, _P, c_int, _P, _P, c_int, _P, c_int, _BUFFER, _P),
}


@functools.cache
def library() -> ctypes.CDLL:
    # Otherwise the first session's thread count holds for all later ones.
    os.environ.setdefault("TF_OVERRIDE_GLOBAL_THREADPOOL", "1")
    path = min(package_folder().glob("libtensorflow_cc.*"), default="libtensorflow_cc")
    try:
        loaded = ctypes.CDLL(str(path), os.RTLD_LAZY)
    except OSError as error:
        raise InputError(f"cannot load TensorFlow: {first_line(error)}; reinstall tensorflow") from error
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(loaded, f"TF_{name}")
        function.restype, function.argtypes = result, arguments
    return loaded


@functools.cache
def op_definitions() -> Mapping[str, Message]:
    """The OpDef of every op that this TensorFlow has."""
    with _buffer(library().TF_GetAllOpList()) as buffer:
        return {op.name: op for op in message("OpList").FromString(_content(buffer)).op}


class NativeGraph:
    """A graph that TensorFlow has checked, and whose shapes it infers as ops are added."""

    def __init__(self, graph_def: Message) -> None:
        tf = library()
        self.handle, self._count = tf.TF_NewGraph(), 0
        weakref.finalize(self, tf.TF_DeleteGraph, self.handle).atexit = False
        options = tf.TF_NewImportGraphDefOptions()
        try:
            with _serialized(graph_def) as buffer:
                _call(tf.TF_GraphImportGraphDef, self.handle, buffer, options)
        finally:
            tf.TF_DeleteImportGraphDefOptions(options)

    def operation(self, name: str) -> int:
        return library().TF_GraphOperationByName(self.handle, name.encode())

    def add(self, op: str, inputs: Sequence[Output | list[Output]], attrs: Mapping[str, Message]) -> int:
        tf = library()
        self._count += 1
        description = tf.TF_NewOperation(self.handle, op.encode(), b"%d" % self._count)
        for operand in inputs:
            if isinstance(operand, list):
                tf.TF_AddInputList(description, _c_array(Output, operand), len(operand))
            else:
                tf.TF_AddInput(description, operand)
        for name, value in attrs.items():
            data = value.SerializeToString()
            _call(tf.TF_SetAttrValueProto, description, name.encode(), data, len(data))
        return _call(tf.TF_FinishOperation, description)

    def shape(self, output: Output) -> Shape | None:
        rank = _call(library().TF_GraphGetTensorNumDims, self.handle, output)
        if rank < 0:
            return None
        sizes = (c_int64 * rank)()
        _call(library().TF_GraphGetTensorShape, self.handle, output, sizes, rank)
        return tuple(size if size >= 0 else None for size in sizes)

    def refine(self, output: Output, shape: Shape | None) -> None:
        """Adds what `shape` says to what is known, unless the two contradict each other."""
        if shape is not None:
            sizes = _c_array(c_int64, [-1 if size is None else size for size in shape])
            with contextlib.suppress(NativeError):
                _call(library().TF_GraphSetTensorShape, self.handle, output, sizes, len(shape))

    def value(self, output: Output) -> Array | None:
        """The value, if it follows from constants and known shapes."""
        tensor = c_void_p()
        with contextlib.suppress(NativeError):
            if _call(library().TF_TryEvaluateConstant, self.handle, output, byref(tensor)):
                return _take_array(tensor)
        return None


class Session:
    def __init__(self, graph: NativeGraph, config: Message) -> None:
        tf = library()
        options, data = tf.TF_NewSessionOptions(), config.SerializeToString()
        try:
            _call(tf.TF_SetConfig, options, data, len(data))
            self._handle = _call(tf.TF_NewSession, graph.handle, options)
        finally:
            tf.TF_DeleteSessionOptions(options)
        weakref.finalize(self, _call, tf.TF_DeleteSession, self._handle).atexit = False

    def run(
        self,
        feeds: Sequence[tuple[Output, Array]],
        fetches: Sequence[Output],
        targets: Sequence[int] = (),
        trace: Message | None = None,
    ) -> list[Array]:
        """Fills `trace`, a RunMetadata, if there is one."""
        tf = library()
        results = (c_void_p * len(fetches))()
        with contextlib.ExitStack() as stack:
            tensors = [stack.enter_context(_tensor(x, tf.TF_OperationOutputType(at))) for at, x in feeds]
            options = metadata = None
            if trace is not None:
                wishes = message("RunOptions")(trace_level="FULL_TRACE", output_partition_graphs=True)
                options = stack.enter_context(_serialized(wishes))
                metadata = stack.enter_context(_buffer(tf.TF_NewBuffer()))
            fed = (_c_array(Output, [at for at, _ in feeds]), _c_array(c_void_p, tensors), len(feeds))
            fetched = (_c_array(Output, fetches), results, len(fetches))
            run = (_c_array(c_void_p, targets), len(targets))
            _call(tf.TF_SessionRun, self._handle, options, *fed, *fetched, *run, metadata)
            if trace is not None:
                trace.ParseFromString(_content(metadata))
            return [_take_array(tensor) for tensor in results]


def _call(function: Any, *arguments: Any) -> Any:
    """Calls a function whose last argument is a status."""
    tf = library()
    status = tf.TF_NewStatus()
    try:
        result = function(*arguments, status)
        if tf.TF_GetCode(status):
            raise NativeError(first_line(ValueError(tf.TF_Message(status).decode(errors="replace"))))
        return result
    finally:
        tf.TF_DeleteStatus(status)


def _c_array(element: Any, values: Sequence[Any]) -> Any:
    return (element * len(values))(*values)


@contextlib.contextmanager
def _buffer(buffer: Any) -> Iterator[Any]:
    try:
        yield buffer
    finally:
        library().TF_DeleteBuffer(buffer)


def _serialized(content: Message) -> contextlib.AbstractContextManager[Any]:
    data = content.SerializeToString()
    return _buffer(library().TF_NewBufferFromString(data, len(data)))


def _content(buffer: Any) -> bytes:
    return ctypes.string_at(buffer.contents.data, buffer.contents.length)


@contextlib.contextmanager
def _tensor(values: Array, code: int) -> Iterator[int]:
    tf = library()
    values = np.asarray(values, numpy_type(code), order="C")
    size = values.size * _STRING_BYTES if code == STRING else values.nbytes
    tensor = tf.TF_AllocateTensor(code, _c_array(c_int64, values.shape), values.ndim, size)
    start = tf.TF_TensorData(tensor) or 0
    strings = range(start, start + size, _STRING_BYTES) if code == STRING else ()
    for address, text in zip(strings, map(encoded, values.flat), strict=False):
        tf.TF_StringInit(address)
        tf.TF_StringCopy(address, text, len(text))
    if code != STRING:
        ctypes.memmove(start, values.ctypes.data, size)
    try:
        yield tensor
    finally:
        for address in strings:
            tf.TF_StringDealloc(address)
        tf.TF_DeleteTensor(tensor)


def _take_array(tensor: Any) -> Array:
    """Copies a tensor and frees it."""
    tf = library()
    try:
        code, start = tf.TF_TensorType(tensor), tf.TF_TensorData(tensor)
        if not has_values(code):
            raise NativeError(f"a tensor of type {type_name(code)} cannot be read; choose another --output")
        values = np.empty(
            [tf.TF_Dim(tensor, axis) for axis in range(tf.TF_NumDims(tensor))], numpy_type(code)
        )
        if code != STRING:
            ctypes.memmove(values.ctypes.data, start, values.nbytes)
            return values
        for index in range(values.size):
            at = start + index * _STRING_BYTES
            values.flat[index] = ctypes.string_at(tf.TF_StringGetDataPointer(at), tf.TF_StringGetSize(at))
        return values
    finally:
        tf.TF_DeleteTensor(tensor)
