"""Quantize one ONNX model with one peer tool. benchmark_onnx.py runs this in the peers' environment.

python scripts/run_onnx_peer.py PEER MODEL CALIBRATION.npz OUTPUT
"""

import os
import sys
from functools import partial
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["NNCF_CI"] = "1"

import numpy as np

Samples = list[dict[str, np.ndarray]]


def is_transformer(model: str) -> bool:
    """Its attention has a softmax in every block, where a classifier has at most one."""
    with Path(model).open("rb") as file:
        # Nodes are stored before the weights, and each has its op in field 4.
        return file.read(4_000_000).count(b"\x22\x07Softmax") > 1


def onnxruntime(model: str, samples: Samples, output: str, tuned: bool) -> None:
    """Tuned is per-channel with reduce_range: static with uint8 activations, or dynamic for transformers."""
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        remaining = iter(samples)

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.remaining, None)

    options = {"per_channel": True, "reduce_range": True}
    if not tuned:
        quantization.quantize_static(model, output, Reader())
    elif is_transformer(model):
        quantization.quantize_dynamic(model, output, **options)
    else:
        unsigned = quantization.QuantType.QUInt8
        quantization.quantize_static(model, output, Reader(), activation_type=unsigned, **options)


def onnxruntime_int4(model: str, samples: Samples, output: str, whole: bool) -> None:
    """Symmetric blocks of 32. It skips Gemm, so each becomes a MatMul and an Add first."""
    import onnx
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    proto, nodes = onnx.load(model), []
    for node in proto.graph.node:
        if node.op_type == "Gemm" and not any(a.i for a in node.attribute):
            product = f"{node.name}/product"
            nodes.append(onnx.helper.make_node("MatMul", node.input[:2], [product], node.name))
            nodes.append(onnx.helper.make_node("Add", [product, node.input[2]], node.output))
        else:
            nodes.append(node)
    proto.graph.ClearField("node")
    proto.graph.node.extend(nodes)
    proto = onnx.version_converter.convert_version(proto, 21)
    head = next(node.name for node in reversed(proto.graph.node) if node.op_type == "MatMul")
    options = {"block_size": 32, "is_symmetric": True}
    options |= {"op_types_to_quantize": ("MatMul", "Gather")} if whole else {"nodes_to_exclude": [head]}
    quantizer = MatMulNBitsQuantizer(proto, **options)
    quantizer.process()
    quantizer.model.save_model_to_file(output)


def nncf(model: str, samples: Samples, output: str, tuned: bool) -> None:
    """Tuned is the mixed preset with the overflow fix, and transformer mode for transformers."""
    import nncf
    import onnx

    options = {}
    if tuned:
        options = {
            "preset": nncf.QuantizationPreset.MIXED,
            "model_type": nncf.ModelType.TRANSFORMER if is_transformer(model) else None,
            "advanced_parameters": nncf.AdvancedQuantizationParameters(overflow_fix=nncf.OverflowFix.ENABLE),
        }
    data = nncf.Dataset(samples)
    onnx.save(nncf.quantize(onnx.load(model), data, subset_size=len(samples), **options), output)


PEERS = {
    "ort": partial(onnxruntime, tuned=False),
    "ort-tuned": partial(onnxruntime, tuned=True),
    "nncf": partial(nncf, tuned=False),
    "nncf-tuned": partial(nncf, tuned=True),
}
INT4_PEERS = {
    "ort-int4": partial(onnxruntime_int4, whole=True),
    "ort-int4-blocks": partial(onnxruntime_int4, whole=False),
}


def read_samples(path: str) -> Samples:
    arrays = {name: array for name, array in np.load(path).items() if name != "labels"}
    count = len(next(iter(arrays.values())))
    return [{name: array[at : at + 1] for name, array in arrays.items()} for at in range(count)]


if __name__ == "__main__":
    peer, model, calibration, output = sys.argv[1:]
    (PEERS | INT4_PEERS)[peer](model, read_samples(calibration), output)
