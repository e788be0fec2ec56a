"""Every command meets every kind of bad model with one line and exit status 2, and writes nothing."""

from pathlib import Path

import pytest

from slim.cli.main import run
from tests.builders.onnx_models import Builder, chain, mlp

GOOD = Path(__file__).parents[2] / "models" / "fashion.onnx"
COMMANDS = [
    ["analyze", "{}"],
    ["quantize", "{}", "--int8"],
    ["prune", "{}"],
    ["kernels", "{}", "--runtime", "onnxruntime"],
    ["verify", "{}", str(GOOD)],
    ["verify", str(GOOD), "{}"],
    ["profile", "{}"],
    ["check", "{}", "--max-size", "5MB", "--max-memory", "5MB"],
]


def cyclic(path):
    net = chain(4)
    net.nodes[0].input[0] = "y"
    net.save(path)


def absurd(path):
    net = Builder()
    net.output(net.node("Relu", net.input("x", [1 << 31, 1 << 31])))
    net.save(path)


def without_side_file(path):
    mlp().save(path, external=True)
    path.with_name(f"{path.name}.weights").unlink()


BAD = {
    "git lfs pull": lambda path: path.write_text("version https://git-lfs.github.com/spec/v1\n"),
    "HTML": lambda path: path.write_text("<!DOCTYPE html><title>404</title>"),
    "torch.onnx.export": lambda path: path.write_bytes(b"\x80\x02}q\0."),
    "truncated": lambda path: path.write_bytes(GOOD.read_bytes()[:5000]),
    "cycle": cyclic,
    "past slim's limit": absurd,
    "missing": without_side_file,
}


@pytest.mark.parametrize("cause", BAD)
def test_every_command_names_the_file_and_the_cause(tmp_path, monkeypatch, capsys, cause):
    monkeypatch.chdir(tmp_path)
    BAD[cause](Path("bad.onnx"))
    for command in COMMANDS:
        assert run([word.format("bad.onnx") for word in command]) == 2, command
        out, error = capsys.readouterr()
        assert (out, error.count("\n")) == ("", 1) and "bad.onnx" in error and cause in error, command
        assert [file.name for file in tmp_path.iterdir()] == ["bad.onnx"], command
