"""Runs a model in ONNX Runtime."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from slim.errors import InputError, NativeError, first_line
from slim.formats.onnx import tensors
from slim.formats.onnx.proto import copy_of
from slim.formats.onnx.save import embed
from slim.graph import Array, Feeds, RunOptions
from slim.system.isolation import native

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort

if TYPE_CHECKING:
    from slim.formats.onnx.model import OnnxModel


class OnnxRunner:
    runtime = f"ONNX Runtime {ort.__version__}"

    def __init__(
        self, model: "OnnxModel", options: RunOptions, configure: Callable[[Any], None] | None = None
    ) -> None:
        """`configure` may change the SessionOptions, to profile for example."""
        self._name = model.path.name
        proto = copy_of(model.proto)
        self._outputs = list(dict.fromkeys([*(port.name for port in model.outputs), *options.taps]))
        for name in self._outputs[len({port.name for port in model.outputs}) :]:
            proto.graph.output.add(name=name)
        settings = ort.SessionOptions()
        settings.intra_op_num_threads = options.threads
        settings.log_severity_level = 4
        names, self._buffers = [], []
        for tensor in proto.graph.initializer:
            if (index := tensors.payload_index(tensor)) is not None:
                payload = model.payloads[index]
                names.append(f"w{len(names)}")
                self._buffers.append(payload.read())
                tensors.point_to(tensor, {"location": names[-1], "offset": 0, "length": len(payload)})
        if names:
            settings.add_external_initializers_from_files_in_memory(
                names, self._buffers, list(map(len, self._buffers))
            )
        if configure:
            configure(settings)
        data = b"".join(p if isinstance(p, bytes) else p.read().data for p in embed(proto, model.payloads))
        try:
            with native(f"loading {self._name} in ONNX Runtime"):
                self.session = ort.InferenceSession(
                    data, settings, providers=[options.provider or "CPUExecutionProvider"]
                )
        except Exception as error:
            raise NativeError(f"ONNX Runtime cannot load {self._name}: {first_line(error)}") from error
        self._buffers = []

    def run(self, feeds: Feeds) -> dict[str, Array]:
        try:
            with native(f"running {self._name} in ONNX Runtime"):
                results = self.session.run(self._outputs, dict(feeds))
        except Exception as error:
            raise InputError(f"ONNX Runtime cannot run {self._name}: {first_line(error)}") from error
        return dict(zip(self._outputs, results, strict=True))
