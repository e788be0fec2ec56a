"""The gate as docs/check.md leads a new user through it."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

from slim.cli.main import run
from tests.builders import onnx_models, tensorflow_models, tflite_models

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
