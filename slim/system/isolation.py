"""Runs work in a child process, so that a native runtime's crash or hang reaches the user as a message.

Parent and child share one temporary folder. It holds the call, its outcome, the native
call in progress and the paths to remove, so whichever process outlives the other can clean up.
"""

import atexit
import contextlib
import functools
import mmap
import os
import pickle
import shutil
import signal
import struct
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import ParamSpec, TypeVar

from slim.errors import NativeError, SlimError
from slim.system import progress

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")

DEFAULT_TIMEOUT_SECONDS = 300
_ACTIVITY = struct.Struct("d500s")  # when the native call began (0 for none), and what it is
_START = "import sys; sys.path[:] = sys.argv[2:]; from slim.system.isolation import serve; serve(sys.argv[1])"
_CHILD_ENVIRONMENT = {
    "ORT_DISABLE_TELEMETRY": "1",
    "TF_CPP_MIN_LOG_LEVEL": "2",
    # Idle BLAS threads otherwise spin for long enough to slow the runtime that is being timed.
    "OPENBLAS_THREAD_TIMEOUT": "12",
}


@dataclass(frozen=True)
class _Link:
    folder: Path
    activity: mmap.mmap


_parent: _Link | None = None
_calls: list[tuple[float, bytes]] = []
"""The native calls in progress on all threads. The parent watches the oldest."""
_calls_lock = threading.Lock()


def isolated(
    function: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs
) -> Result:
    """Call `function` in a child process, unless this is one already or SLIM_IN_PROCESS is set."""
    if _parent is not None or os.environ.get("SLIM_IN_PROCESS"):
        return function(*args, **kwargs)
    return in_fresh_process(function, *args, **kwargs)


def in_fresh_process(
    function: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs
) -> Result:
    import cloudpickle

    folder = Path(tempfile.mkdtemp(prefix="slim-", dir=_parent.folder if _parent else None))
    try:
        (folder / "activity").write_bytes(bytes(_ACTIVITY.size))
        with (folder / "call").open("wb") as file:
            cloudpickle.dump((progress.is_enabled(), functools.partial(function, *args, **kwargs)), file)
        command = [sys.executable, "-c", _START, str(folder), *sys.path]
        with subprocess.Popen(command, stdin=subprocess.PIPE, env=_CHILD_ENVIRONMENT | os.environ) as child:
            try:
                _supervise(child, folder)
            finally:
                child.kill()
        with (folder / "outcome").open("rb") as file:
            result, error = pickle.load(file)
    finally:
        _clean_up(folder)
    if error is not None:
        raise error
    return result


@contextlib.contextmanager
def native(activity: str) -> Iterator[None]:
    """Names the native call in progress, such as "running x.tflite in LiteRT", and starts its time limit."""
    if _parent is None:
        yield
        return
    call = (time.monotonic(), activity.encode(errors="replace"))
    with _calls_lock:
        _calls.append(call)
        _ACTIVITY.pack_into(_parent.activity, 0, *min(_calls))
    try:
        yield
    finally:
        with _calls_lock:
            _calls.remove(call)
            _ACTIVITY.pack_into(_parent.activity, 0, *min(_calls, default=(0, b"")))


def scratch_folder() -> Path:
    """A new, empty folder that is removed when the command ends, however it ends."""
    folder = Path(tempfile.mkdtemp(prefix="slim-", dir=_parent.folder if _parent else None))
    if _parent is None:
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def remove_after_crash(folder: Path) -> None:
    """Have a folder outside the scratch space removed even if this process dies."""
    if _parent is not None:
        with (_parent.folder / "leftovers").open("ab") as file:
            file.write(os.fsencode(folder.absolute()) + b"\0")


def _supervise(child: "subprocess.Popen[bytes]", folder: Path) -> None:
    limit = float(os.environ.get("SLIM_TIMEOUT_SECONDS", DEFAULT_TIMEOUT_SECONDS))
    # Popen.wait(timeout) polls, which would add up to 50 ms to every command.
    waiter = threading.Thread(target=child.wait, daemon=True)
    waiter.start()
    while True:
        waiter.join(0.5)
        began, text = _ACTIVITY.unpack((folder / "activity").read_bytes())
        activity = text.rstrip(b"\0").decode(errors="replace") or "working on the model"
        if not waiter.is_alive():
            break
        if began and time.monotonic() - began > limit:
            raise NativeError(
                f"gave up after {limit:g} s of {activity}; the model may loop forever. "
                "If it really takes that long, set SLIM_TIMEOUT_SECONDS higher"
            )
    if child.returncode != 0:
        raise NativeError(_death_message(child.returncode, activity))


def _death_message(status: int, activity: str) -> str:
    cause = signal.Signals(-status).name if -status in signal.valid_signals() else f"exit status {status}"
    if cause == "SIGKILL":
        return f"killed while {activity}, most likely for lack of memory; free some or use smaller inputs"
    return (
        f"the runtime crashed ({cause}) while {activity}; nothing was written. "
        "Export the model again, or try another version of the runtime"
    )


def _clean_up(folder: Path) -> None:
    for listing in folder.rglob("leftovers"):
        for path in listing.read_bytes().split(b"\0")[:-1]:
            shutil.rmtree(os.fsdecode(path), ignore_errors=True)
    shutil.rmtree(folder, ignore_errors=True)


def serve(shared: str) -> None:
    """The child's main function."""
    global _parent
    folder = Path(shared)
    # The parent decides when to stop: it kills this process, or closes its input by dying.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    threading.Thread(target=_follow_parent, args=(folder,), daemon=True).start()
    terminal = os.fdopen(os.dup(2), "w")
    silence = os.open(os.devnull, os.O_WRONLY)
    os.dup2(silence, 1)
    os.dup2(silence, 2)
    with (folder / "activity").open("r+b") as file:
        _parent = _Link(folder, mmap.mmap(file.fileno(), 0))
    try:
        with (folder / "call").open("rb") as file:
            shows_progress, call = pickle.load(file)
        if shows_progress:
            progress.enable(terminal)
        outcome = pickle.dumps((call(), None))
    except BaseException as error:
        outcome = pickle.dumps((None, _portable(error)))
    (folder / "outcome").write_bytes(outcome)
    # Native runtimes can take seconds to shut down, or crash while they do.
    os._exit(0)


def _portable(error: BaseException) -> BaseException:
    """The error in a form that the parent can rebuild without importing any runtime."""
    if isinstance(error, SlimError | OSError):
        return error
    if isinstance(error, MemoryError):
        return NativeError("ran out of memory; free some or use smaller inputs")
    is_builtin = type(error).__module__ == "builtins"
    portable = error if is_builtin else RuntimeError(f"{type(error).__name__}: {error}")
    portable.add_note("".join(traceback.format_exception(error)))
    return portable


def _follow_parent(folder: Path) -> None:
    os.read(0, 1)
    _clean_up(folder)
    os._exit(1)
