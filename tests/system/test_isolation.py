import ctypes
import os
import signal
import subprocess
import sys
import time

import pytest

from slim.errors import GuardError, NativeError
from slim.system import output
from slim.system.isolation import isolated, native, scratch_folder

pytestmark = pytest.mark.usefixtures("isolation")


@pytest.fixture
def temporary_root(tmp_path, monkeypatch):
    root = tmp_path / "tmp"
    root.mkdir()
    monkeypatch.setenv("TMPDIR", str(root))
    monkeypatch.setattr("tempfile.tempdir", str(root))
    return root


def test_the_call_runs_in_another_process_and_its_noise_is_hidden(capfd):
    def noisy(value):
        os.write(1, b"noise")
        os.write(2, b"noise")
        return os.getpid(), value + 1

    process, value = isolated(noisy, value=1)
    assert (process != os.getpid(), value) == (True, 2)
    assert capfd.readouterr() == ("", "")


def test_an_error_arrives_whole():
    def failing():
        raise GuardError("too lossy", result={"sqnr": 3})

    with pytest.raises(GuardError, match="too lossy") as caught:
        isolated(failing)
    assert caught.value.result == {"sqnr": 3}


def test_a_crash_in_mid_write_keeps_the_earlier_output_and_leaves_nothing(tmp_path, temporary_root):
    target = tmp_path / "out" / "model.onnx"
    output.write_bytes(target, b"earlier")

    def crashing():
        (scratch_folder() / "work").write_bytes(b"x")
        with output.staged(target) as temporary, native("running m.tflite in LiteRT"):
            temporary.write_bytes(b"half")
            ctypes.string_at(0)

    with pytest.raises(NativeError, match=r"SIGSEGV.*running m\.tflite in LiteRT"):
        isolated(crashing)
    assert [path.read_bytes() for path in target.parent.iterdir()] == [b"earlier"]
    assert not list(temporary_root.iterdir())


def test_a_hang_is_stopped(monkeypatch):
    monkeypatch.setenv("SLIM_TIMEOUT_SECONDS", "0.2")

    def hanging():
        with native("running loop.onnx"):
            time.sleep(600)

    with pytest.raises(NativeError, match=r"gave up .* running loop\.onnx"):
        isolated(hanging)


WRITER = """
import sys, time
from pathlib import Path
from slim.system import isolation, output

def write(folder):
    with output.staged(folder / "model.onnx") as temporary:
        temporary.write_bytes(b"half")
        time.sleep(600)

isolation.isolated(write, Path(sys.argv[1]))
"""


def wait_until(condition):
    for _ in range(1200):
        if condition():
            return True
        time.sleep(0.05)
    return False


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_stopping_the_command_leaves_no_file_and_no_process(tmp_path, temporary_root, stop):
    folder = tmp_path / "out"
    command = subprocess.Popen([sys.executable, "-c", WRITER, folder], stderr=subprocess.PIPE)
    assert wait_until(lambda: list(folder.glob("*/model.onnx")))
    command.send_signal(stop)
    command.communicate(timeout=60)  # returns only once the child has let go of stderr too
    assert not list(folder.iterdir())
    assert not list(temporary_root.iterdir())
