import csv
import itertools
import json
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter

import slim
from slim.cli.main import run
from slim.errors import InputError, NativeError
from slim.formats.open import open_model
from slim.graph.trace import Kernel, Trace, own_times
from slim.verifier.attribution import layer_times
from slim.verifier.latency import summarize
from slim.verifier.profiling import recommend
from tests.builders import onnx_models, tensorflow_models, tflite_models
from tests.verifier.streaming import running_sum

MODELS = Path(__file__).parents[2] / "models"
# Output elements times products per element, from the sample model's architecture.
FASHION_MACS = {
    "conv1": 14 * 14 * 16 * 9,
    "conv2": 14 * 14 * 32 * 9 * 16,
    "depthwise": 7 * 7 * 32 * 9,
    "pointwise": 7 * 7 * 32 * 32,
    "hidden": 7 * 7 * 32 * 60,
    "logits": 60 * 10,
}


def measured(path, **options):
    return slim.profile(path, seconds=0, **options).models[0].measurements


@pytest.mark.parametrize("suffix", ["onnx", "tflite", "pb"])
def test_fused_kernels_are_traced_to_the_models_own_layers(suffix):
    path = MODELS / f"fashion.{suffix}"
    parts = measured(path)[0].breakdown
    products = [(layer.name.split("/")[0], layer.macs) for layer in parts.layers if layer.macs]
    assert products == list(FASHION_MACS.items())
    named = [name for layer in parts.layers for name in layer.nodes]
    assert len(named) == len(set(named))
    assert set(named) <= {node.name for node in open_model(path).view().nodes}
    assert sum(op.ms for op in parts.ops) == pytest.approx(parts.total_ms)
    assert parts.call_ms is not None


def test_a_layer_lists_what_was_fused_into_it_and_the_bytes_it_touches():
    layers = measured(onnx_models.convnet().save(Path("model.onnx")))[0].breakdown.layers
    by_name = {layer.name: layer for layer in layers}
    assert by_name["stem"].nodes == ("stem", "batchnormalization1", "relu2")
    assert by_name["head"].bytes == 4 * (16 + 16 * 10 + 10 + 10)


def test_a_lookup_touches_only_the_rows_that_it_takes():
    layers = measured(onnx_models.transformer().save(Path("model.onnx")), dims={"seq": 5})[0].breakdown.layers
    assert next(layer.bytes for layer in layers if layer.name == "embedding") == 5 * (8 + 2 * 32 * 4)


def test_a_reshape_is_not_named_after_the_shape_sums_that_it_absorbed():
    layers = measured(onnx_models.transformer().save(Path("model.onnx")))[0].breakdown.layers
    assert {layer.op for layer in layers if layer.kernels == ("Reshape",)} == {"Reshape"}


def test_a_quantized_graph_is_reported_by_its_layers():
    with np.load(MODELS / "samples.npz") as samples:
        slim.quantize(MODELS / "fashion.onnx", "int8.onnx", data=samples["image"][:32], force=True)
    layers = measured("int8.onnx")[0].breakdown.layers
    assert [layer.macs for layer in layers if layer.macs] == list(FASHION_MACS.values())


def test_only_the_branch_that_runs_is_reported():
    path = onnx_models.branching().save(Path("model.onnx"))
    ops = {op.op: op.count for op in measured(path)[0].breakdown.ops}
    assert ops == {"If": 1, "MatMul": 1}


@pytest.mark.parametrize("v1_control_flow", [False, True])
def test_a_tensorflow_loop_shows_its_body(v1_control_flow):
    path = tensorflow_models.save(
        tensorflow_models.looping(v1_control_flow=v1_control_flow), Path("model.pb")
    )
    assert {op.op: op.count for op in measured(path)[0].breakdown.ops}["MatMul"] == 1


def test_a_tflite_model_that_litert_cannot_explain_is_timed_node_by_node():
    parts = measured(tflite_models.looping().save(Path("model.tflite")))[0].breakdown
    assert [layer.op for layer in parts.layers] == ["WHILE"]
    assert "timed alone" in parts.notes[0]


@pytest.mark.parametrize("node_by_node", [False, True])
def test_a_streaming_model_is_profiled_without_loading_it_for_each_run(node_by_node, monkeypatch):
    def refuse(*_):
        raise NativeError("no profiler")

    if node_by_node:
        monkeypatch.setattr("slim.formats.tflite.profile.ProfiledModel", refuse)
    loads = Mock(wraps=Interpreter)
    monkeypatch.setattr("slim.formats.tflite.run.Interpreter", loads)
    found = measured(running_sum().save(Path("model.tflite")))[0]
    assert "ADD" in [layer.op for layer in found.breakdown.layers]
    assert ("timed alone" in found.breakdown.notes[0]) == node_by_node
    assert loads.call_count <= 3 < found.latency.runs


def test_tflite_micro_is_timed_as_a_whole():
    pytest.importorskip("tflite_micro")
    micro = measured(MODELS / "fashion.tflite", providers="micro")[1]
    assert (micro.breakdown, "no profiler" in micro.no_breakdown_reason) == (None, True)
    assert micro.sqnr_db > 90


def test_a_kernels_time_leaves_out_the_kernels_it_calls_and_the_profilers_cost():
    loop, step, last = (Kernel(name, name, ()) for name in "abc")
    spans = [(step, 10, 20), (step, 40, 20), (loop, 0, 100), (last, 100, 5)]
    assert own_times(spans) == {loop: 60, step: 40, last: 5}
    assert own_times(spans, inside=1, between=2) == {loop: 55, step: 38, last: 4}


def test_kernels_of_one_node_add_up_and_an_interruption_does_not_count():
    view = open_model(onnx_models.mlp().save(Path("model.onnx"))).view()
    pack, first, second = (
        Kernel("p", "Pack", ("dense0",)),
        Kernel("a", "Gemm", ("dense0",)),
        Kernel("b", "Gemm", ("dense1",)),
    )
    runs = [{pack: 100, first: 200, second: time} for time in (50, 50, 9000, 50)]
    assert [(layer.name, layer.ms) for layer in layer_times(Trace(runs), view)] == [
        ("dense0", 0.3),
        ("dense1", 0.05),
    ]


@pytest.mark.parametrize(
    ("medians", "expected"),
    [
        ({("cpu", 1): 10, ("cpu", 2): 5.4, ("cpu", 4): 5}, ("cpu", 2)),
        ({("cpu", 1): 10, ("cpu", 2): 5.6, ("cpu", 4): 5}, ("cpu", 4)),
        ({("cpu", 1): 10, ("cuda", 1): 9.5}, ("cpu", 1)),
        ({("cpu", 1): 10, ("cpu", 4): 3, ("cuda", 1): 1, ("cuda", 4): 0.99}, ("cuda", 1)),
    ],
)
def test_the_leanest_setting_near_the_best_is_recommended(medians, expected):
    base = measured(MODELS / "fashion.tflite")[0]
    best = recommend(
        [
            replace(base, provider=name, threads=n, latency=summarize([ms]))
            for (name, n), ms in medians.items()
        ]
    )
    assert (best.provider, best.threads) == expected


def test_reports_hold_every_setting_layer_and_instance(capsys):
    paths = [str(MODELS / "fashion.onnx"), str(MODELS / "fashion.tflite")]
    options = "--seconds 0 --threads 1,2 --concurrency 2 --json --report r.csv --report r.html --trace t.json"
    assert run(["profile", *paths, *options.split()]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [[m["threads"] for m in model["measurements"]] for model in result["models"]] == [[1, 2], [1, 2]]
    assert [(row["path"], row["instances"]) for row in result["concurrency"]] == [(path, 2) for path in paths]

    layers = [
        layer for model in result["models"] for layer in model["measurements"][0]["breakdown"]["layers"]
    ]
    rows = list(csv.DictReader(Path("r.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["Layer"], float(row["Time (ms)"])) for row in rows] == [(x["name"], x["ms"]) for x in layers]

    slices = [event for event in json.loads(Path("t.json").read_text())["traceEvents"] if "cat" in event]
    assert [event["name"] for event in slices] == [layer["name"] for layer in layers]
    for first, second in itertools.pairwise(slices):
        assert first["pid"] != second["pid"] or first["ts"] + first["dur"] <= second["ts"]


def test_layers_that_a_provider_leaves_to_the_cpu_are_named():
    # The stock wheel's second provider takes no ordinary op.
    cpu, other = measured(onnx_models.mlp().save(Path("model.onnx")), providers="AzureExecutionProvider")
    assert (cpu.provider, cpu.breakdown.cpu_fallbacks, cpu.breakdown.copy_ms) == ("cpu", (), None)
    assert (other.provider, other.breakdown.cpu_fallbacks, other.sqnr_db) == (
        "azure",
        ("dense0", "dense1"),
        200,
    )


@pytest.mark.parametrize("suffix", ["onnx", "tflite", "pb"])
def test_a_missing_provider_is_an_error(suffix):
    with pytest.raises(InputError, match="abacus"):
        measured(MODELS / f"fashion.{suffix}", providers="abacus")


@pytest.mark.parametrize(
    "option", ["--threads=0", "--threads=two", "--threads=", "--concurrency=0", "--seconds=nan"]
)
def test_unusable_options_get_one_line(option, capsys):
    assert run(["profile", str(MODELS / "fashion.onnx"), option]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert option.split("=")[0] in line


def test_the_trace_never_replaces_the_model():
    path = onnx_models.mlp().save(Path("model.onnx"))
    content = path.read_bytes()
    with pytest.raises(InputError):
        measured(path, trace=path)
    assert path.read_bytes() == content


def test_peak_memory_holds_the_largest_activation(isolation):
    net = onnx_models.Builder()
    wide = net.node("Expand", net.input("x", [1, 32]), [1_000_000, 32])
    net.output(net.node("ReduceMax", wide, axes=[0]), [1, 32])
    found = measured(net.save(Path("model.onnx")))[0]
    # The runtime's arena may hold the tensor of the first run beside the planned block of later ones.
    assert 128e6 < found.model_peak_bytes < 290e6
    assert found.process_peak_bytes > found.model_peak_bytes
