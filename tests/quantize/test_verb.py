import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given, settings

import slim
from slim.cli.main import run
from slim.formats.tflite import micro
from slim.samples.records import Samples
from slim.transformer.quantize import holdout
from tests.builders import random_graphs, tflite_models

MODELS = Path(__file__).parents[2] / "models"
DATA = {name: values[:200] for name, values in np.load(MODELS / "samples.npz").items()}
UNSEEN = {name: values[200:500] for name, values in np.load(MODELS / "samples.npz").items()}


@pytest.fixture
def sample(tmp_path):
    return lambda suffix: Path(shutil.copy(MODELS / f"fashion.{suffix}", tmp_path))


@pytest.mark.parametrize("suffix", ["onnx", "tflite", "pb"])
def test_each_format_comes_back_as_itself_a_quarter_the_size(sample, suffix):
    model = sample(suffix)
    result = slim.quantize(model, data=DATA)
    assert result.output == str(model.with_name(f"fashion.int8.{suffix}"))
    assert Path(result.output).stat().st_size == result.after.file_bytes < 0.28 * model.stat().st_size
    checked = slim.verify(model, result.output, data=UNSEEN, seconds=0)
    assert checked.before.format == checked.after.format
    assert checked.accuracy.sqnr_db > 35
    assert model.read_bytes() == (MODELS / model.name).read_bytes()


def test_a_frozen_graph_becomes_firmware(sample):
    result = slim.quantize(sample("pb"), data=DATA, target="mcu", io="int8", c_array=True)
    interpreter = Interpreter(result.output)
    types = {tensor["dtype"] for tensor in interpreter.get_tensor_details()}
    assert types == {np.int8, np.int32}
    assert f"[{result.after.file_bytes}]" in Path(result.c_array).read_text()
    assert any("checked in TFLite Micro" in note for note in result.notes) == micro.is_installed()
    assert slim.verify(sample("pb"), result.output, data=UNSEEN, seconds=0).accuracy.top1_agreement > 0.97


def test_every_signature_survives(tmp_path):
    model = tflite_models.two_signatures().save(tmp_path / "model.tflite")
    result = slim.quantize(model)
    assert Interpreter(result.output).get_signature_list() == Interpreter(str(model)).get_signature_list()
    assert any("Other signatures" in note for note in result.notes)


def test_a_failed_guard_writes_nothing_unless_forced(sample, tmp_path, capsys):
    command = ["quantize", str(sample("onnx")), "--int8", "--min-sqnr", "150", "--json"]
    assert run(command) == 1
    printed = capsys.readouterr()
    assert (json.loads(printed.out)["passed"], json.loads(printed.out)["output"]) == (False, None)
    assert "under 150 dB" in printed.err and "--force" in printed.err
    assert [path.name for path in tmp_path.iterdir()] == ["fashion.onnx"]
    assert run([*command, "--force"]) == 0
    assert json.loads(capsys.readouterr().out)["passed"] is False
    assert (tmp_path / "fashion.int8.onnx").exists()


def test_the_users_metric_decides(sample):
    exact = {}

    def unchanged(outputs, labels):
        assert len(labels) == len(outputs["probabilities"]) == 50
        return float(
            np.array_equal(exact.setdefault("first", outputs["probabilities"]), outputs["probabilities"])
        )

    with pytest.raises(slim.GuardError, match="the metric falls from 1 to 0"):
        slim.quantize(sample("onnx"), data=DATA, metric=unchanged)


def test_configured_models_are_quantized_with_their_data(sample, tmp_path, monkeypatch):
    sample("onnx"), sample("tflite")
    np.savez(tmp_path / "data.npz", **DATA)
    (tmp_path / "slim.toml").write_text('[[models]]\npath = "fashion.*"\ndata = "data.npz"\n')
    monkeypatch.chdir(tmp_path)
    found = [(result.output, result.calibration_samples) for result in slim.quantize()]
    assert found == [("fashion.int8.onnx", 150), ("fashion.int8.tflite", 150)]


@pytest.mark.parametrize(
    ("suffix", "options", "message"),
    [
        ("onnx", {"out": "fashion.onnx"}, "never overwrites"),
        ("onnx", {"out": "data.npz", "data": "data.npz"}, "never overwrites"),
        ("onnx", {"out": "x.tflite"}, "does not convert"),
        ("onnx", {"io": "int8", "data": DATA}, "need a .tflite output"),
        ("onnx", {"target": "mcu"}, "no target 'mcu'"),
        ("onnx", {"data": DATA["image"][:3]}, "too few"),
        ("onnx", {"max_drop": 1}, "give --data"),
        ("onnx", {"min_sqnr": float("nan")}, "finite"),
        ("tflite", {"target": "mcu"}, "give --data"),
        ("tflite", {"precision": "int4"}, "no int4"),
    ],
)
def test_impossible_requests_name_the_remedy(sample, tmp_path, monkeypatch, suffix, options, message):
    monkeypatch.chdir(tmp_path)
    np.savez("data.npz", **DATA)
    with pytest.raises(slim.InputError, match=message):
        slim.quantize(sample(suffix), **options)
    assert len(list(tmp_path.iterdir())) == 2


def test_a_quantized_model_is_refused(sample):
    once = slim.quantize(sample("tflite"), data=DATA, target="mcu").output
    with pytest.raises(slim.InputError, match="already quantized"):
        slim.quantize(once, data=DATA)


@pytest.mark.parametrize("count", [8, 128, 5000])
def test_no_sample_both_calibrates_and_verifies(count):
    calibrating, held_out = holdout.split(Samples("data", dict, range(count)))
    assert set(calibrating.indices).isdisjoint(held_out.indices)
    assert (len(calibrating), len(held_out)) == {8: (6, 2), 128: (96, 32), 5000: (2048, 256)}[count]


@pytest.mark.parametrize(
    ("format", "target"), [("onnx", "mobile"), ("tflite", "mobile"), ("tensorflow", "gpu")]
)
@settings(max_examples=10)
@given(recipe=random_graphs.recipes())
def test_random_graphs_pass_their_guard_and_keep_it_on_new_samples(tmp_path_factory, format, target, recipe):
    model = random_graphs.write(recipe, format, tmp_path_factory.mktemp("graph"))
    ends = {"outputs": ("y", "z")[: 1 + recipe.has_second_output]} if format == "tensorflow" else {}
    try:
        # Such small graphs are mostly overhead, so the result is often no smaller.
        result = slim.quantize(model, data=random_graphs.samples(32), target=target, force=True, **ends)
    except slim.InputError as error:
        assert "no float weights" in str(error)
        return
    assert all("no smaller" in failure for failure in result.failures)
    unseen = random_graphs.samples(16, seed=1)
    assert slim.verify(model, result.output, data=unseen, seconds=0, **ends).accuracy.sqnr_db > 18
