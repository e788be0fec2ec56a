"""The gate as docs/check.md leads a new user through it."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest

import slim
from slim.budget.limits import QUANTITIES
from slim.cli.main import run
from tests.builders import onnx_models, tensorflow_models, tflite_models

SAMPLES = Path(__file__).parents[2] / "models"
WRITERS = {
    "model.onnx": lambda path, sizes: onnx_models.mlp(sizes).save(path),
    "model.tflite": lambda path, sizes: tflite_models.mlp(sizes).save(path),
    "model.pb": lambda path, sizes: tensorflow_models.save(tensorflow_models.mlp(sizes), path),
}


@pytest.mark.parametrize(
    ("name", "layer"), [("model.onnx", "dense2"), ("model.tflite", "y"), ("model.pb", "dense2/matmul")]
)
def test_a_grown_layer_is_named_and_the_advice_passes_the_gate_again(project, capsys, name, layer):
    for other, write in WRITERS.items():
        write(Path(other), (256, 256, 128, 10))
    assert run(["check", "--init"]) == run(["check"]) == 0

    WRITERS[name](Path(name), (256, 256, 128, 200))
    capsys.readouterr()
    assert run(["check"]) == 1
    printed = capsys.readouterr().out
    assert re.findall(r"FAIL +(\S+)", printed) == [name]
    assert re.findall(r"layer (\S+) \(", printed)[0] == layer

    assert run(shlex.split(re.search(r"run: slim (.*)", printed)[1])) == 0
    shutil.move(*re.search(r"ship (\S+) in place of (\S+)\.", printed).groups())
    assert run(["check"]) == 0


@pytest.mark.parametrize(
    ("name", "shares"),
    [
        ("fashion.onnx", {"size": 0.27}),
        ("fashion.onnx", {"size": 0.2}),
        ("fashion.onnx", {"size": 0.5, "memory": 0.5, "ram": 0.5}),
        ("fashion.tflite", {"size": 0.5, "compressed_size": 0.5, "memory": 0.5}),
    ],
)
def test_one_command_mends_every_failure_of_a_model(project, name, shares):
    shutil.copy(SAMPLES / name, name)
    with np.load(SAMPLES / "samples.npz") as samples:
        np.savez("data.npz", **{key: values[:200] for key, values in samples.items()})
    today = slim.analyze(name)
    limits = [
        f"max_{key} = {int(share * getattr(today, QUANTITIES[key].field))}" for key, share in shares.items()
    ]
    project("\n".join(["[[models]]", f'path = "{name}"', 'data = "data.npz"', *limits]))

    (command,) = {verdict.commands[0] for verdict in slim.check().verdicts}
    words = shlex.split(command)
    assert run(words[1:]) == 0
    shutil.move(words[words.index("-o") + 1], name)
    assert slim.check().passed
