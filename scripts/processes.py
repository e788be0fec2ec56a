"""Wall time and peak memory of a command, for the benchmarks. Linux only."""

import contextlib
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

QUIET = {"ORT_DISABLE_TELEMETRY": "1", "NNCF_CI": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}


@dataclass(frozen=True)
class Measured:
    seconds: float
    peak_megabytes: float
    """The most that the command and its children held together, by each one's own high-water mark."""
    output: str


def run_measured(command: Sequence[object], check: bool = True) -> Measured:
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            [str(part) for part in command], stdout=log, stderr=log, env=os.environ | QUIET
        )
        peaks, done = [0], threading.Event()

        def watch() -> None:
            while not done.wait(0.02):
                peaks[0] = max(peaks[0], _tree_kibibytes(process.pid))

        threading.Thread(target=watch, daemon=True).start()
        process.wait()
        seconds = time.perf_counter() - start
        done.set()
        log.seek(0)
        output = log.read()
    if check and process.returncode:
        raise RuntimeError(f"{command} ended with status {process.returncode}:\n{output[-2000:]}")
    return Measured(seconds, peaks[0] * 1024 / 1e6, output)


def _tree_kibibytes(pid: int) -> int:
    with contextlib.suppress(OSError, StopIteration):
        status = Path(f"/proc/{pid}/status").read_text().splitlines()
        own = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        children = Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
        return own + sum(_tree_kibibytes(int(child)) for child in children)
    return 0
