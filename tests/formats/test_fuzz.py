from collections import Counter
from pathlib import Path

import pytest

from scripts.fuzz import ENDINGS, attempt, write_mutant
from tests.builders.onnx_models import branching, transformer

MODELS = Path(__file__).parents[2] / "models"


def endings(model, count, folder):
    counts = Counter(attempt(["analyze", str(write_mutant(model, seed, folder))]) for seed in range(count))
    assert set(counts) <= set(ENDINGS.values())
    return counts


@pytest.fixture(autouse=True)
def tracebacks(monkeypatch):
    monkeypatch.setenv("SLIM_DEBUG", "1")


@pytest.mark.parametrize("name", ["fashion.onnx", "fashion.tflite", "fashion.pb"])
def test_damaged_models_give_a_result_or_a_message(tmp_path, name):
    counts = endings(MODELS / name, 60, tmp_path)
    assert counts["result"] and counts["refused"]


@pytest.mark.parametrize("build", [transformer, branching])
def test_damaged_shape_arithmetic_and_subgraphs(tmp_path, build):
    counts = endings(build(8).save(tmp_path / "model.onnx"), 150, tmp_path)
    assert counts["result"] and counts["refused"]
