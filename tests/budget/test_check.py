import json
import shlex
import shutil
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnxruntime
import pytest
from onnx import numpy_helper

import slim
from slim.budget.config import configured_models
from slim.cli.main import run
from tests.builders import tflite_models
from tests.builders.onnx_models import Builder, mlp, transformer

MODEL = '[[models]]\npath = "model.onnx"\n'
GROWN = (32, 128, 10)


def statuses(**options):
    return {verdict.limit: verdict.status for verdict in slim.check(**options).verdicts}


def test_limits_on_the_command_line_hold_to_the_byte(project):
    size, arena = Path("model.onnx").stat().st_size, 4 * (32 + 64)
    for limits, status in [((size, arena), 0), ((size - 1, arena), 1), ((size, arena - 1), 1)]:
        assert run(["check", "model.onnx", f"--max-size={limits[0]}", f"--max-memory={limits[1]}"]) == status


@pytest.mark.parametrize(("key", "figure"), [("parameters", 2762), ("macs", 2688), ("ram", 4 * 2762 + 384)])
def test_each_figure_can_be_limited(project, key, figure):
    for limit, status in ((figure, "pass"), (figure - 1, "fail")):
        project(f"{MODEL}max_{key} = {limit}")
        assert statuses() == {f"max_{key}": status}


def test_side_files_count_toward_size_and_must_exist(project, capsys):
    mlp().save(Path("split.onnx"), external=True)
    assert Path("split.onnx").stat().st_size < 5000
    project('[[models]]\npath = "split.onnx"\nmax_size = "5kB"\nmax_compressed_size = "5kB"')
    assert statuses() == {"max_size": "fail", "max_compressed_size": "fail"}
    Path("split.onnx.weights").unlink()
    assert run(["check"]) == 2
    assert "split.onnx.weights" in capsys.readouterr().err


@pytest.mark.parametrize("path", ["gone/*.onnx", "pointer.onnx"])
def test_a_model_that_is_not_there_fails_in_the_reports_too(project, path):
    Path("pointer.onnx").write_text(
        "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9000000\n"
    )
    project(f'[defaults]\nmax_size = "1MB"\n{MODEL}[[models]]\npath = "{path}"')
    assert run(["check", "--report", "junit.xml"]) == 2
    cases = list(ElementTree.parse("junit.xml").iter("testcase"))
    assert sorted(case.find("failure") is not None for case in cases) == [False, True]


def test_an_unknown_figure_fails_until_sizes_are_given(project):
    transformer().save(Path("model.onnx"))
    project(f'{MODEL}max_memory = "1GB"')
    (verdict,) = slim.check().verdicts
    assert (verdict.status, "--dim seq=N" in verdict.message) == ("unknown", True)
    project(f'{MODEL}max_memory = "1GB"\ndims = {{ seq = 8 }}')
    assert slim.check().passed


@pytest.mark.parametrize("arguments", [[], ["model.onnx"]])
def test_a_check_without_limits_is_an_error(project, arguments):
    assert run(["check", *arguments]) == 2
    project(MODEL)
    assert run(["check", *arguments]) == 2


def test_growth_needs_a_baseline_and_names_what_grew(project):
    project(f'{MODEL}max_size = "+2%"')
    assert statuses() == {"max_size": "unknown"}
    assert slim.check(update_baseline=True).passed
    before = Path("slim-baseline.json").read_text()

    grown = mlp(GROWN)
    grown.nodes[1].op_type = "Tanh"
    grown.save(Path("model.onnx"))
    (verdict,) = slim.check().verdicts
    assert verdict.status == "fail"
    assert verdict.causes[0] == "layer dense0 (Gemm), weights: 8.45 kB to 16.9 kB (+8.45 kB)"
    assert "new ops: Tanh" in verdict.causes
    assert Path("slim-baseline.json").read_text() == before
    assert run(shlex.split(verdict.commands[-1])[1:]) == 0
    assert slim.check().passed


def test_a_version_1_baseline_still_measures_growth(project):
    shutil.copy(Path(__file__).parent / "version1" / "slim-baseline.json", ".")
    project(f'{MODEL}max_parameters = "+100"')
    assert slim.check().passed
    mlp(GROWN).save(Path("model.onnx"))
    (verdict,) = slim.check().verdicts
    assert (verdict.status, verdict.baseline, verdict.allowed) == ("fail", 2762, 2862)
    assert "dense0" in verdict.causes[0]


@pytest.mark.parametrize(
    "text", ["<<<<<<< HEAD", "[]", '{"version": 2}', '{"version": 1, "models": {"a": 1}}']
)
def test_an_unreadable_baseline_is_an_error(project, text):
    project(f'{MODEL}max_growth = "+2%"')
    Path("slim-baseline.json").write_text(text)
    with pytest.raises(slim.InputError, match=r"slim-baseline\.json"):
        slim.check()


def test_updating_one_model_keeps_the_others_baseline(project):
    shutil.copy("model.onnx", "other.onnx")
    project('[[models]]\npath = "*.onnx"\nmax_growth = "+2%"')
    slim.check(update_baseline=True)
    for name in ("model.onnx", "other.onnx"):
        mlp(GROWN).save(Path(name))
    slim.check("model.onnx", update_baseline=True)
    assert {verdict.subject for verdict in slim.check().verdicts if verdict.status != "pass"} == {
        "other.onnx"
    }


def test_totals_count_each_model_once_and_a_new_model_as_growth(project):
    project(f'{MODEL}[[models]]\npath = "*.onnx"\n[total]\nmax_parameters = 2762\nmax_size = "+2%"')
    assert slim.check(update_baseline=True).passed
    shutil.copy("model.onnx", "second.onnx")
    verdicts = slim.check().verdicts
    assert [(verdict.subject, verdict.status) for verdict in verdicts] == [("total", "fail")] * 2
    assert verdicts[0].causes[0].startswith("second.onnx")


def test_allowed_ops_and_the_runtimes_size(project):
    Path("runtime.so").write_bytes(bytes(1001))
    project(f'{MODEL}allowed_ops = ["Gemm"]\n[runtime]\npath = "runtime.so"\nmax_size = "1kB"')
    assert [verdict.message for verdict in slim.check().verdicts] == [
        "not allowed: Relu",
        "1.00 kB is 1 B over 1.00 kB",
    ]
    project(f'{MODEL}allowed_ops = ["Gemm", "Re*"]\n[runtime]\npath = "runtime.so"\nmax_size = "1KiB"')
    assert statuses() == {"allowed_ops": "pass", "max_size": "pass"}
    Path("runtime.so").unlink()
    assert not slim.check().passed


def test_accuracy_limits(project):
    x = np.random.default_rng(0).standard_normal((200, 32), np.float32)
    labels = onnxruntime.InferenceSession("model.onnx").run(None, {"x": x})[0].argmax(1)
    labels[:20] = (labels[:20] + 1) % 10
    np.savez("test.npz", x=x, labels=labels)
    shutil.copy("model.onnx", "float.onnx")
    for least, status in ((90, "pass"), (90.5, "fail")):
        project(f'{MODEL}eval = "test.npz"\nmin_accuracy = {least}')
        assert statuses() == {"min_accuracy": status}
    project(f'{MODEL}eval = "test.npz"\nreference = "float.onnx"\nmax_drop = 1\nmin_sqnr = 20')
    assert statuses() == {"max_drop": "pass", "min_sqnr": "pass"}
    mlp(GROWN).save(Path("model.onnx"))
    assert statuses() == {"max_drop": "fail", "min_sqnr": "fail"}
    np.savez("test.npz", x=x)
    project(f'{MODEL}eval = "test.npz"\nmin_accuracy = 5')
    assert statuses() == {"min_accuracy": "unknown"}


@pytest.mark.parametrize(("limit", "status"), [("1000s", "pass"), ("1ns", "fail")])
def test_latency_limits_run_the_model(project, limit, status):
    keys = f'max_latency = "{limit}"\nlatency_seconds = 0\n'
    project(f"{MODEL}{keys}[total]\n{keys}")
    assert [verdict.status for verdict in slim.check().verdicts] == [status, status]


def test_init_skips_what_is_not_the_projects_and_never_overwrites(project, capsys):
    Path("env").mkdir()
    Path("env/pyvenv.cfg").touch()
    shutil.copy("model.onnx", "env")
    Path("input_0.pb").write_text("not a model")
    transformer().save(Path('free "sizes".onnx'))
    assert run(["check", "--init", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert {verdict["subject"] for verdict in result["verdicts"]} == {"model.onnx", 'free "sizes".onnx'}
    assert "input_0.pb" in result["notes"][0]
    assert all(1.05 <= verdict["allowed"] / verdict["value"] < 1.16 for verdict in result["verdicts"])
    assert run(["check", "--init"]) == 2


def test_a_kernel_selection_must_cover_the_model(project):
    tflite_models.mlp().save(Path("model.tflite"))
    assert run(["kernels", "model.tflite", "--runtime", "tflite-micro", "-o", "kernels"]) == 0
    project('[[models]]\npath = "model.tflite"\nkernels = "kernels"')
    assert statuses() == {"kernels": "pass"}
    tflite_models.convnet().save(Path("model.tflite"))
    (verdict,) = slim.check().verdicts
    assert verdict.status == "fail"
    assert "DEPTHWISE_CONV_2D" in verdict.causes


def test_a_refused_op_that_only_holds_a_constant_is_named(project):
    net = Builder()
    weight = net.node("Constant", value=numpy_helper.from_array(net.random(8, 4)))
    net.output(net.node("MatMul", net.input("x", [1, 8]), weight))
    net.save(Path("model.onnx"))
    project(f'{MODEL}allowed_ops = ["MatMul"]')
    assert slim.check().verdicts[0].causes == ("Constant: 1 node(s)",)


def test_growth_of_an_unknown_figure_does_not_pass(project):
    transformer().save(Path("model.onnx"))
    project(f'{MODEL}max_growth = "+2%"')
    unknown = [limit for limit, status in statuses(update_baseline=True).items() if status == "unknown"]
    assert unknown == ["max_growth (macs)", "max_growth (memory)"]


def test_a_size_goes_to_the_models_that_have_its_name(project):
    transformer().save(Path("text.onnx"))
    assert slim.check(init=True, dims={"seq": 8}).passed
    assert [(model.path.name, model.selection.dims) for model in configured_models()] == [
        ("model.onnx", {}),
        ("text.onnx", {"seq": 8}),
    ]
    longer = slim.check(dims={"seq": 64}).verdicts
    assert [(item.subject, item.limit) for item in longer if item.status != "pass"] == [
        ("text.onnx", "max_memory")
    ]
    assert slim.analyze(dims={"seq": 64}).models[1].macs == slim.analyze("text.onnx", dims={"seq": 64}).macs
    assert run(["check", "--dim", "sq=8"]) == run(["analyze", "--dim", "sq=8"]) == 2


def test_layers_that_an_insertion_renumbers_are_not_blamed(project):
    mlp((32, 500, 400, 300, 20, 10)).save(Path("model.onnx"))
    project(f'{MODEL}max_parameters = "+0%"')
    slim.check(update_baseline=True)
    mlp((32, 32, 500, 400, 300, 20, 10)).save(Path("model.onnx"))
    blamed = [cause for cause in slim.check().verdicts[0].causes if cause.startswith("layer")]
    assert [cause.split()[1] for cause in blamed] == ["dense0"]
