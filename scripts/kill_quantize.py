"""Kills `slim quantize` and its worker at random moments, and checks what is under the output's name.

    python scripts/kill_quantize.py MODEL [--kills 20] [-- OPTIONS FOR QUANTIZE]

Writing takes a small part of a run, so every second kill waits until the output's folder is first touched.
Exits 1 if the output is ever anything but the earlier file or a model that loads and runs.
"""

import argparse
import contextlib
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import slim

EARLIER = b"the earlier output"


def run(
    model: Path, options: Sequence[str], delay: float | None, from_write: bool
) -> tuple[str, float, float]:
    """What became of the output, the run's seconds, and how many of them passed until it was replaced."""
    with tempfile.TemporaryDirectory() as home:
        out = Path(home, "out", model.name)
        out.parent.mkdir()
        out.write_bytes(EARLIER)

        def is_untouched() -> bool:
            return list(out.parent.iterdir()) == [out] and out.stat().st_size == len(EARLIER)

        command = [sys.executable, "-m", "slim", "quantize", model, "-o", out, *options]
        start = time.monotonic()
        process = subprocess.Popen(
            command, stdout=subprocess.DEVNULL, env=os.environ | {"TMPDIR": home}, process_group=0
        )
        while from_write and process.poll() is None and is_untouched():
            time.sleep(0.0002)
        touched = time.monotonic()
        if delay is None:
            while process.poll() is None and out.stat().st_size == len(EARLIER):
                time.sleep(0.0002)
        else:
            time.sleep(delay)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        writing = time.monotonic() - touched
        process.wait()
        seconds = time.monotonic() - start
        return state_of(out), seconds, writing


def state_of(out: Path) -> str:
    if out.is_file() and out.read_bytes() == EARLIER:
        return "the earlier file"
    try:
        slim.verify(out, out, seconds=0)
    except slim.SlimError:
        return "BROKEN"
    return "the new model"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path)
    parser.add_argument("options", nargs="*")
    parser.add_argument("--kills", type=int, default=20)
    arguments = parser.parse_intermixed_args()
    state, seconds, writing = run(arguments.model, arguments.options, None, from_write=True)
    if state != "the new model":
        sys.exit("quantize wrote no model even when left alone")
    rng, counts = random.Random(0), Counter[tuple[str, str]]()
    for kill in range(arguments.kills):
        from_write = bool(kill % 2)
        delay = rng.uniform(0, 1.5 * writing if from_write else seconds)
        state, *_ = run(arguments.model, arguments.options, delay, from_write)
        counts["around the write" if from_write else "anywhere in the run", state] += 1
    print("| Killed | Under the output's name | Times |\n|---|---|--:|")
    for (moment, state), count in sorted(counts.items()):
        print(f"| {moment} | {state} | {count} |")
    sys.exit(any(state == "BROKEN" for _, state in counts))


if __name__ == "__main__":
    main()
