import pytest

from slim.system import isolation


@pytest.fixture(autouse=True)
def _in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True)
def _one_process(request, monkeypatch):
    """Only memory figures need a fresh process each, and their tests ask for `isolation`."""
    if "isolation" not in request.fixturenames:
        monkeypatch.setattr(isolation, "in_fresh_process", lambda function, *arguments: function(*arguments))
