"""Runs a model in ONNX Runtime, which gets the skeleton and maps the weights from where they already are."""

import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from slim.errors import InputError, NativeError, SlimError, first_line
from slim.formats.onnx import tensors
from slim.formats.onnx.ops import RANDOM_OPS
from slim.formats.onnx.proto import attributes, copy_of, pb, set_attribute, walk
from slim.formats.onnx.providers import open_session
from slim.formats.onnx.save import embed
from slim.formats.onnx.tensors import Payloads
from slim.graph import Array, Feeds, RunOptions
from slim.graph.tensor import BITS
from slim.system.isolation import native

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort

if TYPE_CHECKING:
    from slim.formats.onnx.model import OnnxModel

# These repack or copy their weights, so they are as fast on weights that the file does not align.
_ANY_ALIGNMENT = frozenset({"Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "Gather", "Transpose"})
# The runtime's stock phrases, and the place in its source with the C++ signature, crowd out the cause.
_NOISE = re.compile(
    r"Non-zero status code returned while running |Status Message: "
    r"|\S+\.(cc|h):\d+ ([^(.]*onnxruntime::[^(]*\([^)]*\)( const)?( \[with [^]]*\])? )?"
)


class OnnxRunner:
    runtime = f"ONNX Runtime {ort.__version__}"

    def __init__(
        self, model: "OnnxModel", options: RunOptions, configure: Callable[[Any], None] | None = None
    ) -> None:
        """`configure` may change the SessionOptions, to profile for example."""
        self._name = model.path.name
        proto = copy_of(model.proto)
        ports = dict.fromkeys(port.name for port in model.outputs)
        self._outputs = list(ports | dict.fromkeys(options.taps))
        for name in self._outputs[len(ports) :]:
            proto.graph.output.add(name=name)

        settings = ort.SessionOptions()
        settings.intra_op_num_threads = options.threads
        settings.log_severity_level = 4
        # A planned block would come on top of the buffers that the taps keep.
        settings.enable_mem_pattern = not options.taps
        # Workers that spin after a run would slow down the session that is timed next.
        settings.add_session_config_entry("session.force_spinning_stop", "1")
        _seed_random_ops(proto)
        _point_to_files(proto, model.payloads, settings)
        self._lent = _lend_arrays(proto, model.payloads, settings)
        pieces = embed(proto, model.payloads)
        data = b"".join(piece if isinstance(piece, bytes) else piece.read().data for piece in pieces)
        if configure:
            configure(settings)
        try:
            with native(f"loading {self._name} in ONNX Runtime"):
                self.session = open_session(ort, data, settings, options.provider)
        except SlimError:
            raise
        except Exception as error:
            raise NativeError(
                f"ONNX Runtime cannot load {self._name} ({_reason(error)}); "
                "export it again with ops and an opset that this runtime has"
            ) from error

    def run(self, feeds: Feeds) -> dict[str, Array]:
        try:
            with native(f"running {self._name} in ONNX Runtime"):
                results = self.session.run(self._outputs, {k: np.asarray(v) for k, v in feeds.items()})
        except Exception as error:
            is_misfit = isinstance(error, ValueError) or type(error).__name__ == "InvalidArgument"
            raise (InputError if is_misfit else NativeError)(
                f"ONNX Runtime cannot run {self._name} on these inputs ({_reason(error)}); "
                "check their names, shapes, types and values"
            ) from error
        return {name: _as_array(result) for name, result in zip(self._outputs, results, strict=True)}


def _reason(error: Exception) -> str:
    """ONNX Runtime puts a status code before the cause, and spreads the cause over several lines."""
    text = " ".join(str(error).split(" : ", 3)[-1].split())
    return first_line(Exception(_NOISE.sub("", text)))


def _seed_random_ops(proto: pb.ModelProto) -> None:
    """So that a model and its changed copy draw the same numbers: the runtime seeds by position."""
    for node in (node for graph in walk(proto.graph) for node in graph.node if node.op_type in RANDOM_OPS):
        if not node.domain and node.output and "seed" not in attributes(node):
            # The attribute is a float32, which holds whole numbers of up to 24 bits.
            set_attribute(node, "seed", float(zlib.crc32(node.output[0].encode()) >> 8))


def _point_to_files(proto: pb.ModelProto, payloads: Payloads, settings: Any) -> None:
    """Turns initializers into external data, whose file may be the model file itself."""
    files = {file: file.resolve() for file in {payload.file for payload in payloads} if file}
    # The runtime takes paths as UTF-8.
    files = {file: real for file, real in files.items() if str(real).isprintable()}
    if not files:
        return
    folder = Path(os.path.commonpath([real.parent for real in files.values()]))
    settings.add_session_config_entry("session.model_external_initializers_file_folder_path", str(folder))
    locations: dict[Path | None, Path] = {file: real.relative_to(folder) for file, real in files.items()}
    graphs = list(walk(proto.graph))
    fussy = {name for g in graphs for n in g.node if n.op_type not in _ANY_ALIGNMENT for name in n.input}
    for tensor in (tensor for graph in graphs for tensor in graph.initializer):
        index = tensors.payload_index(tensor)
        if index is None or (payload := payloads[index]).file not in locations:
            continue
        if tensor.name not in fussy or payload.offset * 8 % BITS[tensors.DTYPES[tensor.data_type]] == 0:
            tensors.point_to(tensor, payload.place(locations[payload.file], payload.offset))


def _lend_arrays(proto: pb.ModelProto, payloads: Payloads, settings: Any) -> list[Any]:
    """Lets the runtime read the main graph's other payloads in place. The result must outlive the session."""
    lent = {}
    for tensor in proto.graph.initializer:
        if (index := tensors.payload_index(tensor)) is None:
            continue
        if tensor.data_type < tensors.FIRST_NON_NUMPY_TYPE:
            value = ort.OrtValue.ortvalue_from_numpy(tensors.to_array(tensor, payloads))
        else:
            # The shape is taken from the array, so packed values fill only the start of it.
            holder = np.empty(tuple(tensor.dims), f"uint{max(BITS[tensors.DTYPES[tensor.data_type]], 8)}")
            holder.reshape(-1).view(np.uint8)[: len(payloads[index])] = payloads[index].read()
            value = ort.OrtValue.ortvalue_from_numpy_with_onnx_type(holder, tensor.data_type)
        lent[tensor.name] = value
        tensors.point_to(tensor, payloads[index].place("lent", 0))
    if lent:
        settings.add_session_config_entry("session.use_external_initializer_file_buffers_directly", "1")
        settings.add_external_initializers(list(lent), list(lent.values()))
    return list(lent.values())


def _as_array(result: Any) -> Array:
    """A sequence of maps (a ZipMap's scores) becomes rows; one of tensors is stacked, or else flattened."""
    if isinstance(result, np.ndarray):
        return result
    if not result:
        return np.zeros(0, np.float32)
    if isinstance(result, dict):
        return np.array(list(result.values()))
    parts = [_as_array(part) for part in result]
    if len({part.shape for part in parts}) == 1:
        return np.stack(parts)
    return np.concatenate([part.reshape(-1) for part in parts])
