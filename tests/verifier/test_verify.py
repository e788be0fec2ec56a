import json
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from onnxruntime import quantization

import slim
from slim.cli.main import run
from slim.errors import GuardError, InputError
from slim.verifier import comparison
from tests.builders import tensorflow_models, tflite_models
from tests.builders.onnx_models import Builder, mlp
from tests.verifier.streaming import running_sum

MODELS = Path(__file__).parents[2] / "models"
SAMPLES = dict(np.load(MODELS / "samples.npz"))
ROWS = np.random.default_rng(0).standard_normal((20, 32), np.float32)


def verified(*models, **options):
    return slim.verify(*models, seconds=0, **options)


def scaling(name, factor, dims=("batch", 32)):
    net = Builder()
    net.output(net.node("Mul", net.input("x", dims), factor, output="features"), dims)
    return net.save(Path(name))


def changed_mlp(name, change):
    """Four dense layers, with `change` applied to the list of their weights."""
    net = Builder()
    weights = [net.random(32, 32) for _ in range(4)]
    change(weights)
    x = net.input("x", ["batch", 32])
    for at, weight in enumerate(weights):
        x = net.node("MatMul", net.node("Relu", x) if at else x, weight, name=f"dense{at}")
    net.output(x, ["batch", 32])
    return net.save(Path(name), external=True)


def unchanged(weights):
    pass


@pytest.mark.parametrize(("before", "after"), [("pb", "tflite"), ("onnx", "pb"), ("tflite", "onnx")])
def test_one_model_in_two_formats_scores_as_in_training(before, after):
    paths = [MODELS / f"fashion.{suffix}" for suffix in (before, after)]
    found = verified(*paths, data=MODELS / "samples.npz", layers=True, max_drop=0, min_sqnr=90)
    score = found.accuracy.labelled
    assert (score.before.value, score.after.value, found.samples) == pytest.approx((91.5, 91.5, 1000))
    assert [found.before.file_bytes, found.after.file_bytes] == [path.stat().st_size for path in paths]
    assert len(found.layers) >= 5
    assert min(layer.sqnr_db for layer in found.layers) > 90


def test_another_tools_int8_model_gives_the_figures_of_running_it_directly():
    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"image": SAMPLES["image"][:32]}])

        def get_next(self):
            return next(self.batches, None)

    Path("float.onnx").write_bytes((MODELS / "fashion.onnx").read_bytes())
    quantization.quantize_static("float.onnx", "int8.onnx", Reader(), reduce_range=True)
    data = {name: values[-200:] for name, values in SAMPLES.items()}
    before, after = (
        ort.InferenceSession(path).run(None, {"image": data["image"]})[0]
        for path in ("float.onnx", "int8.onnx")
    )
    found = verified("float.onnx", "int8.onnx", data=data, layers=True)
    expected = 20 * np.log10(np.linalg.norm(before) / np.linalg.norm(after - before))
    assert found.accuracy.sqnr_db == pytest.approx(expected, abs=0.01)
    assert found.accuracy.top1_agreement == np.mean(before.argmax(1) == after.argmax(1))
    assert found.accuracy.labelled.after.value == pytest.approx(
        100 * np.mean(after.argmax(1) == data["labels"])
    )
    assert min(layer.sqnr_db for layer in found.layers) > 10


def test_int8_ports_are_fed_and_read_in_real_values():
    net = tflite_models.Builder()
    x = net.input("serving_default_x:0", (1, 32), "int8")
    y = net.op("QUANTIZE", "StatefulPartitionedCall:0", [x], dtype="uint8")
    for tensor, zero_point in zip(net.graph.tensors, (10, 138), strict=True):
        tensor.quantization = tflite_models.schema.QuantizationParametersT()
        tensor.quantization.scale, tensor.quantization.zeroPoint = [1 / 16], [zero_point]
    net.outputs(y).save(Path("int8.tflite"))
    found = verified(scaling("float.onnx", 1.0), "int8.tflite", data=ROWS)
    assert found.accuracy.outputs[0].max_error == np.abs(np.rint(ROWS * 16) / 16 - ROWS).max()
    assert not any("outside" in note for note in found.notes)
    unscaled = verified("float.onnx", "int8.tflite", data=np.float32([[0] * 24 + [255] * 8]))
    assert "25% of the first sample lies outside -8.62 to 7.31" in unscaled.notes[-1]


def test_channels_first_pairs_with_channels_last():
    net = tflite_models.Builder()
    x, factors = net.input("image", (1, 4, 5, 3)), np.float32([1, 2, 3])
    net.outputs(net.op("MUL", "y", [x, net.constant("factors", factors)])).save(Path("last.tflite"))
    first = scaling("first.onnx", factors.reshape(3, 1, 1), [1, 3, 4, 5])
    assert verified(first, "last.tflite").accuracy.outputs[0].max_error == 0


@pytest.mark.parametrize("batches", [(8, 3), (3, "batch"), ("batch", 8)])
def test_fixed_batches_count_each_sample_once(batches):
    models = [scaling(f"{at}.onnx", 1 + at / 10, [batch, 32]) for at, batch in enumerate(batches)]
    found = verified(*models, data=ROWS, metric=lambda outputs, _: outputs["features"].sum())
    assert (found.metric.before, found.metric.after) == pytest.approx((ROWS.sum(), 1.1 * ROWS.sum()), 1e-4)
    assert found.accuracy.sqnr_db == pytest.approx(20, abs=1e-3)


def test_outputs_in_another_order_are_paired_by_name():
    for name, order in (("a.onnx", ("Sin", "Cos")), ("b.onnx", ("Cos", "Sin"))):
        net = Builder()
        net.input("x", [1, 4])
        for op in order:
            net.output(net.node(op, "x", output=op), [1, 4])
        net.save(Path(name))
    assert [output.max_error for output in verified("a.onnx", "b.onnx").accuracy.outputs] == [0, 0]


@pytest.mark.parametrize("damaged", range(4))
def test_layers_rank_the_damaged_one_first(damaged):
    def round_coarsely(weights):
        weights[damaged] = np.rint(weights[damaged] * 8) / 8

    found = verified(changed_mlp("a.onnx", unchanged), changed_mlp("b.onnx", round_coarsely), layers=True)
    assert found.layers[0].node == f"dense{damaged}"
    assert found.layers[0].input_sqnr_db == 200


def test_layers_blame_the_cause_and_not_the_softmax_that_magnifies_it():
    for name, step in (("a.onnx", 1e-9), ("b.onnx", 0.1)):
        net = Builder()
        weight = np.rint(net.random(32, 32, scale=0.5) / step) * step
        x = net.node("MatMul", net.input("x", ["batch", 32]), weight, name="dense")
        net.output(net.node("Softmax", x), ["batch", 32])
        net.save(Path(name))
    cause, softmax = verified("a.onnx", "b.onnx", data=ROWS, layers=True).layers
    assert softmax.sqnr_db < cause.sqnr_db - 3
    assert (cause.node, softmax.added_noise) == ("dense", 0)
    assert cause.added_noise == pytest.approx(10 ** (-softmax.sqnr_db / 10))


def test_layers_do_not_blame_channel_scales_that_are_undone():
    def equalize(weights):
        scales = np.geomspace(0.1, 10, 32, dtype=np.float32)
        weights[0], weights[1] = weights[0] * scales, weights[1] / scales[:, None]
        weights[3] = weights[3] * 1.01

    models = changed_mlp("a.onnx", unchanged), changed_mlp("b.onnx", equalize)
    layers = verified(*models, data=ROWS, layers=True).layers
    assert (layers[0].node, layers[0].sqnr_db) == ("dense3", pytest.approx(40, abs=0.01))
    assert {layer.node for layer in layers if layer.rescaled} == {"dense0", "relu1"}


def test_large_models_are_loaded_in_turn_with_the_same_result(monkeypatch):
    def shrink(weights):
        weights[0] = weights[0] * 0.9

    models = changed_mlp("a.onnx", unchanged), changed_mlp("b.onnx", shrink)
    together = verified(*models, data=ROWS, layers=True)
    monkeypatch.setattr(comparison, "LARGE_BYTES", 0)
    in_turn = verified(*models, data=ROWS, layers=True)
    assert (in_turn.accuracy, in_turn.layers) == (together.accuracy, together.layers)
    assert "one after the other" in in_turn.notes[-1]
    assert in_turn.before.file_bytes == sum(path.stat().st_size for path in Path().glob("a.onnx*"))


def decoder(name, share):
    """With a key-value cache. It gives the token after its input the probability `share`."""
    net = Builder()
    ids = net.input("input_ids", ["batch", "length"], "int64")
    net.input("attention_mask", ["batch", "total"], "int64")
    past = net.input("past_key_values.0.key", ["batch", 1, "past", 8])
    table = np.where(np.roll(np.eye(32), 1, axis=1), share, (1 - share) / 31)
    net.output(net.node("Gather", np.log(table, dtype=np.float32), ids, output="logits"))
    keys = net.node("Unsqueeze", net.node("Gather", net.random(32, 8), ids), [1])
    net.output(net.node("Concat", past, keys, axis=2, output="present.0.key"))
    return net.save(Path(name))


def test_a_decoder_with_a_cache_is_judged_by_perplexity():
    data = {
        "input_ids": np.array([[1, 2, 3, 4], [7, 8, 0, 0]]),
        "attention_mask": np.array([[1] * 4, [1, 1, 0, 0]]),
    }
    with pytest.raises(GuardError, match=r"perplexity rises by 25\.00%") as failure:
        verified(decoder("a.onnx", 0.5), decoder("b.onnx", 0.4), data=data, max_drop=1)
    logits, cache = failure.value.result.accuracy.outputs
    assert (logits.perplexity.before, logits.perplexity.after, logits.perplexity.tokens) == pytest.approx(
        (2, 2.5, 4)
    )
    assert (cache.name, cache.max_error, cache.top1_agreement) == ("present.0.key", 0, None)


def detector(name, threshold):
    net = Builder()
    x = net.node("Reshape", net.input("x", [1, 32]), [32])
    net.output(net.node("Compress", x, net.node("Greater", x, threshold), output="scores"), ["found"])
    return net.save(Path(name))


def test_a_metric_judges_detectors_that_find_different_numbers():
    def counted_right(outputs, labels):
        return np.mean([len(found) == count for found, count in zip(outputs["scores"], labels, strict=True)])

    models, data = (
        (detector("a.onnx", 1.0), detector("b.onnx", 1.02)),
        {"x": ROWS, "labels": (ROWS > 1).sum(1)},
    )
    lost = 100 * ((ROWS > 1) != (ROWS > 1.02)).any(1).mean()
    assert verified(*models, data=data, metric=counted_right, max_drop=lost).metric.drop == pytest.approx(
        lost
    )
    with pytest.raises(GuardError, match="the metric drops"):
        verified(*models, data=data, metric=counted_right, max_drop=lost - 1)
    with pytest.raises(GuardError, match="judge it with --metric"):
        verified(*models, data=data)


def test_outputs_without_a_batch_axis_reach_a_metric_sample_by_sample():
    model, data = detector("all.onnx", -100.0), {"x": ROWS, "labels": np.zeros(20, int)}
    assert (
        verified(model, model, data=data, metric=lambda outputs, _: len(outputs["scores"])).metric.before
        == 20
    )


def test_a_failed_limit_exits_1_and_still_reports(capsys):
    models = [str(scaling("a.onnx", 1.0)), str(scaling("b.onnx", 1.1))]
    command = ["verify", *models, "--seconds", "0", "--json", "--report", "r.xml", "--report", "r.html"]
    assert run([*command, "--min-sqnr", "19"]) == 0
    capsys.readouterr()
    assert run([*command, "--min-sqnr", "21"]) == 1
    result = json.loads(capsys.readouterr().out)
    assert result["failures"] == ["output 'features' reaches 20.0 dB, under 21 dB"]
    assert (result["passed"], result["synthetic"]) == (False, True)
    assert "<failure" in Path("r.xml").read_text()


def test_nan_fails_without_any_limit():
    with pytest.raises(GuardError, match="NaN or infinity in the second model"):
        verified(scaling("a.onnx", 1.0), scaling("b.onnx", np.nan))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_drop": 1}, "give --data"),
        ({"min_sqnr": np.nan}, "must be numbers"),
        ({"threads": 0}, "--threads must be 1 or more"),
        ({"data": ROWS, "max_drop": 1}, "use --min-sqnr"),
        ({"data": ROWS, "metric": lambda outputs, labels: np.nan}, "return a finite number"),
        ({"data": ROWS, "metric": lambda outputs, labels: outputs["other"]}, "KeyError"),
    ],
)
def test_unusable_options_name_the_remedy(options, message):
    with pytest.raises(InputError, match=message):
        verified(scaling("a.onnx", 1.0), "a.onnx", **options)


def test_models_for_other_inputs_are_refused():
    with pytest.raises(InputError, match=r"b\.onnx takes 'x' float32\[batch, 16\]"):
        verified(mlp().save(Path("a.onnx")), mlp((16, 10)).save(Path("b.onnx")))


def test_each_model_gets_its_own_peak_memory_and_a_metric_comes_from_a_file(isolation):
    net = Builder()
    wide = net.node("Expand", net.input("x", [1, 32]), [1_000_000, 32])
    net.output(net.node("ReduceMax", wide, axes=[0], output="features"), [1, 32])
    Path("score.py").write_text("def top(outputs, labels):\n    return outputs['features'].max()\n")
    found = verified(net.save(Path("a.onnx")), scaling("b.onnx", 1.0), data=ROWS[:1], metric="score.py:top")
    assert found.metric.before == found.metric.after == ROWS[0].max()
    assert found.before.activation_peak_bytes == 128_000_128
    assert 120e6 < found.before.process_peak_bytes - found.after.process_peak_bytes < 280e6


@pytest.mark.parametrize("build", [tensorflow_models.branching, tensorflow_models.looping])
def test_layers_go_on_behind_tensorflow_1_control_flow(build):
    path = tensorflow_models.save(build(v1_control_flow=True), Path("model.pb"))
    layers = verified(path, path, layers=True).layers
    assert "output" in {layer.node for layer in layers}
    assert {layer.sqnr_db for layer in layers} == {200}


def test_a_streaming_model_starts_each_sample_afresh():
    found = verified(scaling("a.onnx", 1.0), running_sum().save(Path("running_sum.tflite")), data=ROWS)
    assert found.accuracy.outputs[0].max_error == 0
