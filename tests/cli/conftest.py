import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@dataclass
class Shell:
    """Runs slim as a user does, in a folder with the sample models and a temporary folder of its own."""

    home: Path

    def __post_init__(self):
        self.folder, self.temporary, self.hooks = (self.home / name for name in ("work", "tmp", "hooks"))
        shutil.copytree(ROOT / "models", self.folder)
        self.temporary.mkdir()
        self.hooks.mkdir()

    def at_start(self, code):
        """Has every Python process run this first."""
        (self.hooks / "sitecustomize.py").write_text(code)

    def start(self, line, under=(), **settings):
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("SLIM_", "ORT_"))
        }
        own = {"TMPDIR": str(self.temporary), "PYTHONPATH": f"{self.hooks}{os.pathsep}{ROOT}"}
        return subprocess.Popen(
            [*under, sys.executable, "-m", "slim", *line.split()],
            cwd=self.folder,
            env=inherited | own,
            text=True,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | settings,
        )

    def run(self, line, under=(), **settings):
        process = self.start(line, under, **settings)
        out, errors = process.communicate()
        return subprocess.CompletedProcess(line, process.returncode, out, errors)

    def refusal(self, line, under=(), **settings):
        """The one line with which the command exits 2."""
        done = self.run(line, under, **settings)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
        assert "internal error" not in done.stderr
        return done.stderr

    def files(self):
        found = (path for folder in (self.folder, self.temporary) for path in folder.rglob("*"))
        return {path: path.is_file() and path.read_bytes() for path in found}


@pytest.fixture
def shell(tmp_path):
    return Shell(tmp_path)


@pytest.fixture(scope="module")
def shared_shell(tmp_path_factory):
    return Shell(tmp_path_factory.mktemp("shell"))


@pytest.fixture(scope="session")
def has_namespaces():
    trial = ["unshare", "--map-root-user", "--net", "--mount", "true"]
    return bool(shutil.which("unshare")) and subprocess.run(trial, capture_output=True).returncode == 0
