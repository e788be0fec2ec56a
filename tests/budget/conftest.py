import pytest

from tests.builders.onnx_models import mlp


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A repository that holds model.onnx, as the working directory. Call it to write slim.toml."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()
    mlp().save(tmp_path / "model.onnx")
    return lambda text: (tmp_path / "slim.toml").write_text(text, encoding="utf-8")
