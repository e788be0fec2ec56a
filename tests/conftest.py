import os

import pytest
from hypothesis import settings

# One TensorFlow import for the whole run. Tests of isolation itself use the `isolation` fixture.
os.environ["SLIM_IN_PROCESS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def isolation(monkeypatch):
    """Run verbs in child processes, as they do for users."""
    monkeypatch.delenv("SLIM_IN_PROCESS")
