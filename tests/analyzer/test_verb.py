import csv
import json
import shlex
from pathlib import Path

import numpy as np
import pytest

import slim
from slim.cli.main import run
from tests.builders import tflite_models
from tests.builders.onnx_models import Builder, branching, mlp, transformer


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def findings(net, name="model.onnx"):
    return {finding.kind: finding for finding in slim.analyze(net.save(Path(name))).findings}


def test_json_has_the_fixed_keys_and_counts_ops_in_subgraphs(capsys):
    path = branching().save(Path("model.onnx"))
    assert run(["analyze", "model.onnx", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    expected = {
        "format": "onnx",
        "file_bytes": path.stat().st_size,
        "parameters": 2048,
        "parameter_bytes": 8192,
        "macs": 1024,
        "activation_peak_bytes": 257,
        "arena_bytes": 320,
        "ops": {"MatMul": 2, "If": 1},
    }
    assert {key: result[key] for key in expected} == expected


def test_free_sizes_are_unknown_and_asked_for_by_name(capsys):
    transformer().save(Path("model.onnx"))
    result = slim.analyze("model.onnx")
    assert (result.macs, result.activation_peak_bytes, result.arena_bytes, result.ram_bytes) == (None,) * 4
    assert all("--dim seq=N" in result.unknown[name] for name in ("macs", "arena_bytes", "ram_bytes"))
    assert run(["analyze", "model.onnx"]) == 0
    assert "--dim seq=N" in capsys.readouterr().out
    assert slim.analyze("model.onnx", dims={"seq": 8}).macs == 4 * 8 * 32 * 32 + 2 * 8 * 8 * 32


def test_layers_are_listed_on_request_and_in_reports(capsys):
    mlp().save(Path("model.onnx"))
    assert run(["analyze", "model.onnx", "--report", "layers.csv"]) == 0
    assert "dense1" not in capsys.readouterr().out
    rows = list(csv.DictReader(Path("layers.csv").read_text(encoding="utf-8-sig").splitlines()))
    assert [(row["Op"], int(row["MACs"]), int(row["Live"])) for row in rows] == [
        ("Gemm", 2048, 384),
        ("Relu", 0, 256),
        ("Gemm", 640, 296),
    ]
    assert run(["analyze", "model.onnx", "--layers"]) == 0
    assert "dense1" in capsys.readouterr().out


def test_models_in_turn_share_one_arena():
    paths = mlp().save(Path("a.onnx")), tflite_models.mlp().save(Path("b.tflite"))
    weights, arenas = 4 * (2762 + 1738), (384, 320)
    result = slim.analyze(*paths, memory=weights + max(arenas))
    assert (result.ram_in_turn_bytes, result.ram_concurrent_bytes) == (
        weights + max(arenas),
        weights + sum(arenas),
    )
    assert (result.fits_in_turn, result.fits_concurrently) == (True, False)
    assert [(model.fit.instances, model.fit.largest_batch is None) for model in result.models] == [
        (1, False),
        (2, True),
    ]


def test_without_a_model_the_configured_one_is_analyzed():
    transformer().save(Path("model.onnx"))
    Path("slim.toml").write_text('[[models]]\npath = "*.onnx"\ndims = { seq = 8 }')
    assert slim.analyze().macs == slim.analyze("model.onnx", dims={"seq": 8}).macs > 0


def test_pruning_saves_what_the_findings_promise():
    net = Builder()
    weight = net.random(64, 64)
    net.constant(net.random(64, 32), "orphan")
    x = net.node("Relu", net.node("MatMul", net.input("x", [1, 64]), weight))
    net.output(net.node("MatMul", x, weight), [1, 64])
    found = findings(net, "my model.onnx")
    assert (found["unused_weights"].bytes, found["unused_weights"].tensors) == (8192, ("orphan",))
    assert found["duplicate_weights"].bytes == 16384
    assert run([*shlex.split(found["unused_weights"].command)[1:], "-o", "pruned.onnx"]) == 0
    assert slim.analyze("pruned.onnx").parameter_bytes == 16384


def test_simulated_quantization_is_found():
    net = Builder()
    weight = net.node(
        "DequantizeLinear", net.node("QuantizeLinear", net.random(64, 64), 0.01, np.int8(0)), 0.01, np.int8(0)
    )
    net.output(net.node("MatMul", net.input("x", [1, 64]), weight), [1, 64])
    assert findings(net)["simulated_quantization"].bytes == 3 * 4096 - 4 * 64


@pytest.mark.parametrize(("largest", "is_risky"), [(127, True), (64, False)])
def test_full_range_int8_weights_risk_saturation(largest, is_risky):
    net = Builder()
    stored = net.rng.integers(-largest, largest, (64, 64), np.int8, endpoint=True)
    x = net.node(
        "DequantizeLinear",
        net.node("QuantizeLinear", net.input("x", [1, 64]), 0.1, np.uint8(128)),
        0.1,
        np.uint8(128),
    )
    x = net.node("MatMul", x, net.node("DequantizeLinear", stored, 0.01, np.int8(0)))
    net.output(net.node("MatMul", x, net.random(64, 64)), [1, 64])
    found = findings(net)
    assert ("avx2_saturation" in found) is is_risky
    assert found["float_weights"].bytes == 3 * 4096 - 4 * 64
