"""Quantizing changes bytes, but never what a model computes or how many weights it has."""

from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import slim
from tests.builders import onnx_models, tensorflow_models, tflite_models

SAMPLES = Path(__file__).parents[2] / "models"
SIZES = (256, 128, 64)
WRITERS = {
    "mlp.onnx": lambda path: onnx_models.mlp(SIZES).save(path),
    "text.onnx": lambda path: onnx_models.transformer(width=64).save(path),
    "mlp.tflite": lambda path: tflite_models.mlp(SIZES).save(path),
    "mlp.pb": lambda path: tensorflow_models.save(tensorflow_models.mlp(SIZES), path),
}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {"target": "gpu"}) for name in ("mlp.onnx", "text.onnx")),  # widened weights
        *((name, {"target": "mobile"}) for name in ("mlp.onnx", "text.onnx")),  # dynamic int8
        *((name, {"precision": "int4"}) for name in ("mlp.onnx", "text.onnx")),
        ("mlp.tflite", {}),
        ("mlp.pb", {}),
    ],
)
def test_scales_are_no_parameters_and_packed_weights_all_are(name, options, tmp_path):
    path, sizes = WRITERS[name](tmp_path / name), {"dims": {"seq": 8}} if name == "text.onnx" else {}
    out = slim.quantize(path, force=True, min_sqnr=0, **options, **sizes).output
    before, after = slim.analyze(path, **sizes), slim.analyze(out, **sizes)
    assert (after.parameters, after.macs) == (before.parameters, before.macs)
    assert after.parameter_bytes < before.parameter_bytes / 2.5
    assert after.findings == ()


@pytest.mark.parametrize("name", ["fashion.onnx", "fashion.tflite", "fashion.pb"])
def test_the_predicted_int8_size_is_near_the_real_one(name, tmp_path):
    before = slim.analyze(SAMPLES / name)
    (saving,) = [finding.bytes for finding in before.findings if finding.kind == "int8_size"]
    out = slim.quantize(SAMPLES / name, tmp_path / name, force=True).output
    assert before.file_bytes - saving == pytest.approx(Path(out).stat().st_size, rel=0.08)


def test_a_qdq_model_has_the_figures_of_the_graph_that_onnx_runtime_makes_of_it(tmp_path):
    net = onnx_models.Builder()
    x = net.input("x", [1, 4, 16, 16])
    for inputs, outputs in ((4, 32), (32, 64), (64, 4)):
        x = net.node("Conv", x, net.random(outputs, inputs, 3, 3), net.random(outputs), pads=[1] * 4)
        x = net.node("Relu", x)
    net.output(x)
    np.savez(tmp_path / "data.npz", x=net.rng.random((16, 4, 16, 16)))
    path = net.save(tmp_path / "model.onnx")
    qdq = slim.quantize(path, data=tmp_path / "data.npz", target="mobile", min_sqnr=0).output
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(tmp_path / "fused.onnx")
    onnxruntime.InferenceSession(qdq, options)

    written, fused = slim.analyze(qdq), slim.analyze(tmp_path / "fused.onnx")
    assert "QLinearConv" in fused.ops and "QLinearConv" not in written.ops
    assert written.activation_peak_bytes == fused.activation_peak_bytes == 16 * 16 * (32 + 64)
    assert (written.macs, written.parameters) == (fused.macs, fused.parameters)
    assert written.weight_ram_bytes == pytest.approx(fused.weight_ram_bytes, rel=0.05)
