import importlib
import os
import re
import shlex
import shutil
from pathlib import Path

import pytest
import typer

import slim
from slim.cli import main, options
from slim.errors import InputError

FRAMEWORKS = {
    "onnx",
    "onnxruntime",
    "tensorflow",
    "keras",
    "ai_edge_litert",
    "plotly",
    "scipy",
    "PIL",
    "rich",
}
MODELS = Path(__file__).parents[2] / "models"


@pytest.mark.parametrize(
    ("line", "also"), [("--help", {"numpy"}), ("--version", {"numpy"}), ("quantize -h", set())]
)
def test_help_imports_no_framework(shell, line, also):
    shell.at_start("import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))")
    done = shell.run(line)
    imported = {name.partition(".")[0] for name in done.stderr.split()}
    assert done.returncode == 0 and "typer" in imported
    assert not imported & (FRAMEWORKS | also)


def test_without_tensorflow_only_its_models_are_refused(shell):
    shell.at_start("import sys; sys.modules.update(tensorflow=None, keras=None, tf_keras=None)")
    for line in ("analyze fashion.pb", "quantize fashion.pb --int8", "quantize fashion.pb -o f.tflite"):
        assert "pip install tensorflow" in shell.refusal(line)
    shutil.copy(shell.folder / "fashion.onnx", shell.folder / "onnx.pb")
    assert shell.run("verify onnx.pb fashion.tflite --seconds 0").returncode == 0
    assert shell.run("quantize fashion.tflite --int8").returncode == 0


@pytest.mark.parametrize("name", main.COMMANDS)
def test_the_examples_in_help_parse(name, capsys):
    assert main.run([name, "--help"]) == 0
    shown = capsys.readouterr().out
    command = typer.main.get_command(main._command_app(name))
    for example in importlib.import_module(f"slim.cli.{name}").EXAMPLES:
        assert example in shown
        command.make_context(name, shlex.split(example)[2:])


def test_version(capsys):
    assert (main.run(["--version"]), capsys.readouterr().out) == (0, f"slim {slim.__version__}\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("analyse x", "analyze"),
        ("analyze x --layer", "--layers"),
        ("verify x", "AFTER"),
        ("analyze x --shape 1,3", "--shape input=1,3,224,224"),
        ("analyze x --dim seq=1,2", "--dim seq=128"),
        ("analyze x --memory lots", "--memory"),
        ("analyze x --report r.pdf", ".html"),
        ("verify x y --preset imagnet", "imagenet"),
        ("verify x y --mean red", "--mean 0.5"),
        ("analyze \x1b[2Jgone.onnx", r"\x1b[2Jgone.onnx"),
    ],
)
def test_bad_usage_gets_one_line(line, message, capsys):
    assert main.run(line.split()) == 2
    out, errors = capsys.readouterr()
    assert (out, errors.count("\n")) == ("", 1)
    assert message in errors


@pytest.mark.parametrize("sizes", ["1,3,8", "1x3x8", "[1, 3, 8]", "(1,3,8,)", "1 3 8"])
def test_shapes_as_people_type_them(sizes):
    assert options._selection(shapes=[f"a=b:0={sizes}"]) == {"shapes": {"a=b:0": (1, 3, 8)}}


@pytest.mark.parametrize(
    "line",
    [
        "verify a b --data data/rows.csv --report data/rows.csv",
        "verify a b --data data/rows.csv --report link.csv",
        "verify a b --data data --report data/rows.csv",
        "quantize a --eval data --report data/rows.csv",
        "verify a b --tokenizer data --report data/tokenizer.json",
        "profile a --trace new.json --report new.json",
    ],
)
def test_a_report_never_replaces_another_argument(line, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("data").mkdir()
    for name in ("data/rows.csv", "data/tokenizer.json"):
        Path(name).touch()
    os.link("data/rows.csv", "link.csv")
    assert main.run(line.split()) == 2
    assert "choose another" in capsys.readouterr().err


def test_a_bug_is_one_line_unless_debugging(monkeypatch, capsys):
    monkeypatch.setattr("slim.cli.analyze.analyze", lambda *_, **__: 1 / 0)
    assert main.run(["analyze", "x"]) == 2
    assert "internal error (ZeroDivisionError" in capsys.readouterr().err
    monkeypatch.setenv("SLIM_DEBUG", "1")
    with pytest.raises(ZeroDivisionError):
        main.run(["analyze", "x"])


def test_python_has_the_same_verbs():
    assert set(main.COMMANDS) <= set(dir(slim))
    assert all(getattr(slim, name).__name__ == name for name in main.COMMANDS)
    with pytest.raises(TypeError, match="shape"):
        slim.analyze(MODELS / "fashion.onnx", shape={})


def test_one_name_may_stand_for_a_list_in_python():
    path = MODELS / "fashion.onnx"
    assert slim.analyze(path, outputs="logits") == slim.analyze(path, outputs=["logits"])
    for wrong in ({"shapes": {"image": "1,28,28,1"}}, {"dims": {"batch": 1.5}}):
        with pytest.raises(InputError, match="whole numbers"):
            slim.analyze(path, **wrong)


def test_the_python_examples_run(shell, monkeypatch, capsys):
    page = (MODELS.parent / "docs" / "python.md").read_text()
    monkeypatch.chdir(shell.home)
    shell.folder.rename("models")
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    assert "120" in capsys.readouterr().out.splitlines()[-1]
    assert slim.Preprocessing(preset="unit").pixel_scale.std == (255,)
