import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import slim
from slim.cli.main import run
from slim.formats.open import open_model
from slim.transformer.prune import passes
from tests.builders import onnx_models, tflite_models
from tests.prune.graphs import ended, ops, started


@pytest.fixture
def model(tmp_path):
    return onnx_models.convnet().save(tmp_path / "net.onnx")


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_the_command_writes_a_verified_model_beside_the_input(model, capsys, isolation):
    assert run(["prune", str(model), "--json"]) == 0
    result, out = json.loads(capsys.readouterr().out), model.with_name("net.pruned.onnx")
    assert result["bytes_saved"] == model.stat().st_size - out.stat().st_size > 0
    assert result["kernels_removed"] == ["BatchNormalization"]
    assert [step["count"] for step in result["steps"]] == [1]
    (check,) = result["checks"]
    assert check["synthetic"] and check["second_shapes"] == {"image": [2, 3, 16, 16]}


def test_the_report_says_which_input_was_used(model, capsys, noise):
    np.savez(model.with_name("data.npz"), image=noise(40, 3, 16, 16))
    assert run(["prune", str(model)]) == 0
    assert "on synthetic input" in capsys.readouterr().out
    assert run(["prune", str(model), "--data", str(model.with_name("data.npz"))]) == 0
    assert "on your data" in capsys.readouterr().out


def test_a_cut_drops_the_kernels_after_it(model):
    result = slim.prune(model, outputs=["depthwise"])
    assert ops(onnx.load(result.output).graph) == ["Conv", "Relu", "Conv"]
    assert result.kernels_removed == ("Add", "BatchNormalization", "Flatten", "Gemm", "GlobalAveragePool")


def test_a_model_with_nothing_to_remove_is_copied(tmp_path):
    path = onnx_models.mlp().save(tmp_path / "net.onnx")
    assert slim.prune(path, tmp_path / "out.onnx").bytes_saved == 0
    assert (tmp_path / "out.onnx").read_bytes() == path.read_bytes()


def test_the_input_is_never_overwritten(model):
    with pytest.raises(slim.InputError, match="never overwrites"):
        slim.prune(model, model)


def test_side_files_are_written_from_any_working_directory(tmp_path, monkeypatch):
    path = onnx_models.transformer().save(tmp_path / "net.onnx", external=True)
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    result = slim.prune(path, "out.onnx")
    assert names(tmp_path / "elsewhere") == ["out.onnx", "out.onnx.data"]
    assert result.after.file_bytes == sum(file.stat().st_size for file in (tmp_path / "elsewhere").iterdir())
    onnx.checker.check_model("out.onnx", full_check=True)


def test_configured_models_are_pruned(model, monkeypatch):
    tflite_models.convnet().save(model.with_suffix(".tflite"))
    model.with_name("slim.toml").write_text(
        '[[models]]\npath = "net.onnx"\n[[models]]\npath = "net.tflite"\n'
    )
    monkeypatch.chdir(model.parent)
    assert [result.output for result in slim.prune()] == ["net.pruned.onnx", "net.pruned.tflite"]
    with pytest.raises(slim.InputError, match="2 models"):
        slim.prune(out="one.onnx")


def test_every_signature_survives_and_is_checked(tmp_path):
    net = tflite_models.two_signatures()
    net.op("NEG", "dead", net.graph.inputs)
    result = slim.prune(net.save(tmp_path / "net.tflite"))
    assert [check.signature for check in result.checks] == ["encode", "decode"]
    assert (open_model(result.output).signatures, result.kernels_removed) == (("encode", "decode"), ("NEG",))


def test_what_cannot_be_verified_is_written_only_by_force(tmp_path, capsys):
    net, x = started()
    path = ended(net, net.node("Secret", net.node("Identity", x), domain="acme")).save(tmp_path / "net.onnx")
    assert run(["prune", str(path)]) == 2
    assert "cannot load" in capsys.readouterr().err
    assert names(tmp_path) == ["net.onnx"]
    result = slim.prune(path, force=True)
    assert "cannot load" in result.failure and ops(onnx.load(result.output).graph) == ["Secret", "Tanh"]


def test_a_model_that_draws_noise_is_verified_and_stays_random(tmp_path):
    net, x = started()
    path = ended(net, net.node("RandomUniformLike", net.node("Identity", x))).save(tmp_path / "net.onnx")
    draw, _ = onnx.load(slim.prune(path).output).graph.node
    assert (draw.op_type, list(draw.attribute)) == ("RandomUniformLike", [])


def test_a_pass_that_fails_blames_the_model_only_if_the_runtime_does(tmp_path, model, monkeypatch):
    net, x = started()
    x = net.node("BatchNormalization", net.node("Conv", x, net.random(4, 4, 1, 1)), net.random(4))
    with pytest.raises(slim.InputError, match="seems to be damaged"):
        slim.prune(ended(net, x).save(tmp_path / "damaged.onnx"))
    monkeypatch.setattr(passes, "remove_dead", lambda view: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        slim.prune(model)


def test_the_output_is_neither_the_data_nor_named_like_another_format(model, tmp_path, noise):
    np.savez(data := tmp_path / "samples.npz", x=noise(2, 4, 4, 4))
    with pytest.raises(slim.InputError, match="never overwrites"):
        slim.prune(model, data, data=data)
    with pytest.raises(slim.InputError, match=r"end the output's name in \.onnx"):
        slim.prune(model, tmp_path / "net.tflite")


def test_a_size_that_is_declared_free_but_is_not_is_found(tmp_path):
    net, x = started(["batch", 5])
    path = ended(net, net.node("MatMul", net.random(2, 3), net.node("Identity", x))).save(
        tmp_path / "net.onnx"
    )
    (check,) = slim.prune(path).checks
    assert (check.failure, check.second_shapes) == (None, None)


def test_sizes_that_must_differ_are_found(tmp_path):
    net, x = started(["rows", 4])
    both = net.node("Concat", net.node("Identity", x), net.input("more", ["others", 4]), axis=0)
    path = ended(net, net.node("MatMul", net.random(2, 7), both)).save(tmp_path / "net.onnx")
    (check,) = slim.prune(path).checks
    assert check.failure is None


def test_a_change_that_shows_only_at_another_size_is_caught(tmp_path, monkeypatch):
    net, x = started(["batch", 4])
    path = ended(net, net.node("ReduceMean", x, axes=[0], name="mean")).save(tmp_path / "net.onnx")

    def wrong(view):
        means = [node for node in view.nodes if node.name == "mean"]
        return passes.Edits(frozenset(node.name for node in means), {node.outputs[0]: x for node in means})

    monkeypatch.setattr(passes, "remove_identities", wrong)
    with pytest.raises(slim.GuardError, match=r"has shape \[2, 4\], not \[1, 4\]"):
        slim.prune(path)
    assert names(tmp_path) == ["net.onnx"]


def test_scales_stay_unfolded_if_folding_changes_the_outputs(tmp_path, monkeypatch):
    def coarse(view, fold=passes.fold_scales):
        edits = fold(view)
        return replace(
            edits, layers={n: replace(e, weight=e.weight * 1.001) for n, e in edits.layers.items()}
        )

    net, x = started()
    x = net.node("Mul", net.node("Conv", net.node("Identity", x), net.random(4, 4, 1, 1)), 0.3)
    monkeypatch.setattr(passes, "fold_scales", coarse)
    result = slim.prune(ended(net, x).save(tmp_path / "net.onnx"))
    assert ops(onnx.load(result.output).graph) == ["Conv", "Mul", "Tanh"]
    assert "left unfolded" in result.notes[-1]
