import shutil
from pathlib import Path

import pytest

from slim.budget.config import ConfiguredModel, Limits, configured_models, find_config
from slim.budget.limits import Limit
from slim.errors import InputError
from slim.graph import Selection
from slim.samples.preprocessing import Preprocessing

VERSION_1 = Path(__file__).parent / "version1"


def test_version_1_keeps_its_meaning(project):
    shutil.copy(VERSION_1 / "slim.toml", ".")
    shutil.copy("model.onnx", "float.onnx")
    config = find_config()
    static = (
        Limit("size", 5_000_000),
        Limit("size", 10_000, "added"),
        Limit("compressed_size", 1_572_864),
        Limit("parameters", 300_000),
        Limit("macs", 4_100_000_000),
        Limit("memory", 262_144),
        Limit("ram", 5, "percent"),
    )
    first = ConfiguredModel(
        Path("model.onnx"),
        Selection(("x",), ("y",), "serve", {"x": (1, 32)}, {"batch": 1}),
        Path("calibration.npz"),
        Path("test.npz"),
        Preprocessing(None, (0.5,), (0.25,), True, 0.875, Path("tokenizer.json"), ("text",), "class", 1),
        "cpu",
        Limits(static, 2, 20, 90, 10, 2, 90, 0.5, 20, Path("float.onnx"), ("Gemm", "Relu"), Path("kernels")),
    )
    second = ConfiguredModel(
        first.path, preprocessing=Preprocessing("imagenet"), target="cpu", limits=Limits(max_growth=0)
    )
    assert config.models == (first, second)
    assert config.total == Limits((Limit("size", 10_000_000),))
    assert config.runtimes == ((Path("build/libruntime.so"), 2_000_000),)


def test_pyproject_is_found_from_a_subfolder_and_paths_stay_relative_to_it(project, monkeypatch):
    Path("pyproject.toml").write_text('[[tool.slim.models]]\npath = "**/*.onnx"\ndata = "data.py:load"\n')
    Path("src").mkdir()
    Path("src/pyproject.toml").write_text('[project]\nname = "other"\n')
    monkeypatch.chdir("src")
    assert [(model.path, model.data) for model in configured_models()] == [
        (Path("../model.onnx"), Path("../data.py:load"))
    ]


def test_a_file_from_windows_reads_the_same(project):
    Path("a [1]").mkdir()
    shutil.move("model.onnx", "a [1]")
    project("\ufeff[[models]]\r\npath = 'a [1]\\model.onnx'\r\nMax-Size = '5 mb'\r\n")
    expected = ConfiguredModel(Path("a [1]/model.onnx"), limits=Limits((Limit("size", 5_000_000),)))
    assert configured_models() == (expected,)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('max_sise = "1MB"', "no key 'max_sise'; did you mean 'max_size'"),
        ('size = "1MB"', "did you mean 'max_size'"),
        ("[totals]", "did you mean 'total'"),
        ("max_size = 5MB", "not valid TOML.*line 3"),
        ('max_size = "5ms"', "max_size: cannot read '5ms'"),
        ("max_size = true", "cannot read"),
        ("max_size = []", "empty"),
        ("max_size = 1\nmax-size = 2", "twice"),
        ("max_growth = 0.02", "not a growth"),
        ('max_growth = "102%"', "not a growth"),
        ('min_accuracy = 0.9\neval = "x.npz"', "not clearly a percentage"),
        ("min_accuracy = 90", "names no samples"),
        ('max_drop = 1\neval = "x.npz"', "add reference"),
        ("latency_percentile = 100", "percentile"),
        ("shapes = [1, 32]", "expected names with values"),
        ('target = "phone"', "cpu, mobile, mcu, gpu"),
        ('[runtime]\npath = "x.so"', "needs both"),
        ('[[models]]\npath = "gone/*.onnx"', "matches no file"),
        ('exclude = "*.onnx"', "matches no file"),
    ],
)
def test_mistakes_are_errors_that_name_the_file(project, line, message):
    project(f'[[models]]\npath = "model.onnx"\n{line}\n')
    with pytest.raises(InputError, match=f"^slim.toml.*{message}"):
        configured_models()


def test_a_later_version_asks_for_an_upgrade(project):
    project("version = 2\nnew_key = 1\n")
    with pytest.raises(InputError, match="upgrade slim"):
        configured_models()
