"""Full disks, read-only folders and signals: a message, and inputs and earlier output stay whole."""

import os
import signal
import sys
import time

import pytest

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's mounts and devices")

MODEL = "prune fashion.onnx -o out/earlier.onnx"
REPORT = "analyze fashion.tflite --report out/earlier.html"


@pytest.fixture
def mounted(shell, has_namespaces):
    """A command prefix that mounts a small disk with earlier output, and afterwards lists what it holds."""
    if not has_namespaces:
        pytest.skip("needs unprivileged namespaces")

    def prefix(folder, then="true"):
        script = (
            f"mkdir -p {folder} && mount -t tmpfs -o size=64k none {folder}"
            f" && echo old > {folder}/earlier.onnx && echo old > {folder}/earlier.html"
            f' && {then} && "$@"; status=$?;'
            f" (cd {folder}; ls -A; cat *) > disk.txt; exit $status"
        )
        return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]

    yield prefix
    assert (shell.folder / "disk.txt").read_text().split() == ["earlier.html", "earlier.onnx", "old", "old"]


@pytest.mark.parametrize("line", [MODEL, REPORT, "quantize fashion.tflite -o out/earlier.onnx.tflite"])
def test_a_full_disk(shell, mounted, line):
    assert "No space left on device; free some space" in shell.refusal(line, mounted("out"))


def test_a_full_temporary_folder(shell, mounted):
    refusal = shell.refusal("quantize fashion.onnx --data samples.npz", mounted(shell.temporary))
    assert "TMPDIR" in refusal


@pytest.mark.parametrize("line", [MODEL, REPORT, "kernels fashion.tflite --runtime tflite -o out"])
def test_a_read_only_folder(shell, mounted, line):
    assert "read-only" in shell.refusal(line, mounted("out", "mount -o remount,ro out")).lower()


def test_a_full_or_closed_standard_output_still_gets_the_report_written(shell):
    with open("/dev/full", "w") as full:  # noqa: PTH123
        assert "No space left" in shell.refusal("analyze fashion.tflite --report full.md", stdout=full)
    reader, writer = os.pipe()
    os.close(reader)
    done = shell.run("analyze fashion.tflite --report closed.md", stdout=writer)
    os.close(writer)
    assert done.returncode == 141 and "Traceback" not in done.stderr
    assert (shell.folder / "full.md").read_text() == (shell.folder / "closed.md").read_text()


def paused_in_mid_write(shell, line):
    """The process, and the files as they were before it started."""
    (shell.folder / "out").mkdir()
    (shell.folder / line.split()[-1]).write_text("old")
    paused, before = shell.home / "paused", shell.files()
    # The new file is written, but not yet in place, when slim flushes it to the disk.
    shell.at_start(f"import os, time\nos.fsync = lambda _: (os.mkdir({str(paused)!r}), time.sleep(600))")
    # A shell starts background jobs with SIGINT ignored, which a test run would hand down.
    defaults = ["env", "--default-signal=INT,HUP"]
    process = shell.start(line, defaults, process_group=0)
    while not paused.exists():
        assert process.poll() is None, process.communicate()
        time.sleep(0.02)
    return process, before


@pytest.mark.parametrize(
    ("line", "number", "message"),
    [
        (MODEL, signal.SIGINT, "interrupted"),
        (MODEL, signal.SIGTERM, "terminated"),
        (MODEL, signal.SIGHUP, "terminated"),
        (REPORT, signal.SIGINT, "interrupted"),
        (REPORT, signal.SIGHUP, "terminated"),
    ],
)
def test_a_signal_in_mid_write_leaves_no_trace(shell, line, number, message):
    process, before = paused_in_mid_write(shell, line)
    os.killpg(process.pid, number)  # as a terminal does
    assert (process.communicate()[1], process.returncode) == (f"slim: {message}\n", 128 + number)
    assert shell.files() == before
    with pytest.raises(ProcessLookupError):
        os.killpg(process.pid, 0)


def test_the_worker_cleans_up_when_slim_is_killed(shell):
    process, before = paused_in_mid_write(shell, MODEL)
    process.kill()
    process.communicate()  # the worker holds standard error until it ends
    assert shell.files() == before


def test_a_kill_of_every_process_leaves_the_earlier_output_whole(shell):
    process, before = paused_in_mid_write(shell, MODEL)
    os.killpg(process.pid, signal.SIGKILL)
    process.communicate()
    assert before.items() <= shell.files().items()
