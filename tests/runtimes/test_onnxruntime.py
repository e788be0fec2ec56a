import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto
from onnxruntime.tools.convert_onnx_models_to_ort import OptimizationStyle, convert_onnx_models_to_ort

import slim
from slim.cli.main import run
from slim.formats.open import open_model
from slim.runtimes.coverage import missing_kernels
from tests.builders import onnx_models
from tests.builders.runtime_binaries import macho

LIBRARY = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.*"), None)


def one_op(path, op, dtype="float32", result=None, **attributes):
    net = onnx_models.Builder()
    net.output(net.node(op, net.input("x", [1, 8], dtype), **attributes), dtype=result or dtype)
    return net.save(path)


def rules(config):
    return [line for line in config.read_text().splitlines() if not line.startswith("#")]


@pytest.mark.parametrize("platform", ["arm", "amd64"])
def test_the_config_equals_that_of_onnx_runtimes_converter(tmp_path, platform):
    builders = (onnx_models.convnet, onnx_models.transformer, onnx_models.branching)
    models = [build().save(tmp_path / f"{build.__name__}.onnx", external=True) for build in builders]
    convert_onnx_models_to_ort(
        tmp_path,
        tmp_path / "theirs",
        [OptimizationStyle.Fixed],
        target_platform=platform,
        enable_type_reduction=True,
    )
    result = slim.kernels(*models, runtime="onnxruntime", platform=platform, out=tmp_path / "ours")
    assert rules(result.files[0]) == rules(tmp_path / "theirs" / result.files[0].name)
    assert all(missing_kernels(open_model(model), tmp_path / "ours") == () for model in models)


def test_models_of_one_name_get_an_ort_file_each_that_stands_alone(tmp_path):
    models, feeds = [], {"x": np.ones((2, 32), np.float32)}
    for width in (10, 20):
        (tmp_path / f"in/{width}").mkdir(parents=True)
        models.append(
            onnx_models.mlp((32, 64, width)).save(tmp_path / f"in/{width}/m.onnx", external=width == 10)
        )
    expected = [onnxruntime.InferenceSession(model).run(None, feeds) for model in models]
    _, *files = slim.kernels(*models, runtime="onnxruntime", out=tmp_path / "out").files
    shutil.rmtree(tmp_path / "in")
    assert [file.name for file in files] == ["1-m.ort", "2-m.ort"]
    for file, outputs in zip(files, expected, strict=True):
        np.testing.assert_allclose(onnxruntime.InferenceSession(file).run(None, feeds), outputs, atol=1e-6)


def test_ml_ops_are_disabled_only_if_unused(tmp_path):
    plain, scaler = one_op(tmp_path / "a", "Neg"), one_op(tmp_path / "b", "Binarizer", domain="ai.onnx.ml")
    assert "--disable_ml_ops" in slim.kernels(plain, runtime="onnxruntime", out=tmp_path).flags[0]
    assert "--disable_ml_ops" not in slim.kernels(plain, scaler, runtime="onnxruntime", out=tmp_path).flags[0]


def test_a_type_that_the_config_lacks_is_missing(tmp_path):
    old = one_op(tmp_path / "old", "Cast", result="int32", to=TensorProto.INT32)
    new = one_op(tmp_path / "new", "Cast", result="int64", to=TensorProto.INT64)
    config = slim.kernels(old, runtime="onnxruntime", out=tmp_path).files[0]
    assert missing_kernels(open_model(new), config) == ("Cast opset 13 with int64_t as output 0",)
    assert missing_kernels(open_model(one_op(tmp_path / "neg", "Neg")), config) == ("Neg opset 13",)
    config.write_bytes(b"\xef\xbb\xbfai.onnx;9, 13;Cast\r\n")
    assert missing_kernels(open_model(new), config) == ()


@pytest.mark.parametrize(
    ("op", "settings", "name"),
    [("Mine", {"domain": "org.example"}, "org.example.Mine"), ("Sinh", {"dtype": "float64"}, "Sinh")],
)
def test_an_op_that_the_runtime_lacks_is_named(tmp_path, op, settings, name):
    with pytest.raises(slim.GuardError) as raised:
        slim.kernels(one_op(tmp_path / "m", op, **settings), runtime="onnxruntime", out=tmp_path / "out")
    assert [gap.op for gap in raised.value.result.gaps] == [name]
    assert not (tmp_path / "out").exists()


def test_an_opset_beyond_the_users_source_is_an_error(tmp_path):
    (tmp_path / "cpu_contrib_kernels.cc").touch()
    (tmp_path / "cpu_execution_provider.cc").write_text("""
        class ONNX_OPERATOR_VERSIONED_TYPED_KERNEL_CLASS_NAME(kCpuExecutionProvider, kOnnxDomain, 6, 13,
                                                              float, Neg);
        class ONNX_OPERATOR_KERNEL_CLASS_NAME(kCpuExecutionProvider, kOnnxDomain, 6, Abs);""")
    models = [one_op(tmp_path / op, op) for op in ("Neg", "Abs", "Exp")]
    with pytest.raises(slim.GuardError) as raised:
        slim.kernels(*models, runtime="onnxruntime", source=tmp_path, out=tmp_path)
    assert [(gap.op, gap.kind) for gap in raised.value.result.gaps] == [
        ("Abs", "version"),
        ("Exp", "no_kernel"),
    ]


@pytest.mark.skipif(LIBRARY is None, reason="this wheel has no shared library")
def test_the_stock_library_runs_the_model_but_fails_the_audit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = slim.kernels(
        onnx_models.transformer().save(tmp_path / "m"), runtime="onnxruntime", audit=LIBRARY
    )
    [audit] = result.audits
    assert (result.passed, audit.missing, audit.causes[0].name) == (False, (), "all_kernels_linked")
    assert audit.runs[0].matches
    assert audit.unconfirmed == ()
    assert audit.runs[0].max_error < 1e-5
    assert [file.name for file in tmp_path.iterdir()] == ["m"]


@pytest.mark.parametrize(
    ("ops", "cause"),
    [
        (("Abs",), "wider_selection"),
        (("Abs", "Acosh", "MaxRoiPool", "TfIdfVectorizer"), "all_kernels_linked"),
    ],
)
def test_symbols_name_each_registered_op(tmp_path, ops, cause):
    name = "_ZN11onnxruntime21BuildKernelCreateInfoINS_49kCpuExecutionProvider_{}_kOnnxDomain_ver13_floatEEEv"
    symbols = [(name.format(op), 8, False) for op in ops]
    (tmp_path / "lib").write_bytes(macho(0x100000C, symbols, ["CPUExecutionProvider"]))
    [audit] = slim.kernels(
        one_op(tmp_path / "m", "Neg"), runtime="onnxruntime", audit=tmp_path / "lib"
    ).audits
    assert (audit.missing, audit.unneeded, audit.causes[0].name) == (("Neg",), ops, cause)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--runtime", "tvm"], "choose one of onnxruntime, tflite"),
        (["--runtime", "tflite"], "select kernels for onnxruntime"),
        (["--runtime", "onnxruntime", "--against", "m"], "--audit"),
        (["--runtime", "onnxruntime", "--audit", "absent"], "does not exist"),
        (["--runtime", "onnxruntime", "--source", "."], "has no onnxruntime/core"),
        (["--runtime", "onnxruntime", "--output", "x"], "slim prune"),
        (["--runtime", "onnxruntime", "-o", "m"], "not a folder"),
    ],
)
def test_bad_usage_gets_one_line_and_writes_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    one_op(tmp_path / "m", "Neg")
    assert run(["kernels", "m", *arguments]) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert [file.name for file in tmp_path.iterdir()] == ["m"]


def test_a_model_that_an_ort_file_would_replace_is_kept(tmp_path, isolation):
    model = one_op(tmp_path / "m.ort", "Neg")
    before = model.read_bytes()
    with pytest.raises(slim.InputError, match="never overwrites"):
        slim.kernels(model, runtime="onnxruntime", out=tmp_path)
    assert (model.read_bytes(), list(tmp_path.iterdir())) == (before, [model])


def test_a_config_from_onnx_runtimes_converter_is_checked_for_its_own_platform(tmp_path):
    model = onnx_models.convnet().save(tmp_path / "m.onnx")
    convert_onnx_models_to_ort(model, None, [OptimizationStyle.Fixed], target_platform="amd64")
    assert missing_kernels(open_model(model), tmp_path / "m.required_operators.config") == ()


def test_a_config_that_limits_types_globally_is_not_taken_to_allow_them_all(tmp_path):
    (tmp_path / "config").write_text("!globally_allowed_types;float\nai.onnx;13;Neg\n")
    with pytest.raises(slim.InputError, match="globally_allowed_types"):
        missing_kernels(open_model(one_op(tmp_path / "m", "Neg", "int32")), tmp_path / "config")
