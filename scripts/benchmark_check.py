"""Times `slim check`, and tries whether a latency limit gives the same verdict every time.

python scripts/benchmark_check.py static MODEL...
python scripts/benchmark_check.py latency MODEL [--headroom 20 -20] [--runs 20]
"""

import argparse
import contextlib
import shutil
import statistics
import sys
import tempfile
from collections import Counter
from pathlib import Path

from processes import run_measured

import slim

MODELS = 10


def static(sources: list[Path]) -> None:
    for number in range(MODELS):
        source = sources[number % len(sources)]
        shutil.copy(source, f"{number}{source.suffix}")
    slim.check(init=True)
    seconds = statistics.median(
        run_measured([sys.executable, "-m", "slim", "check"]).seconds for _ in range(5)
    )
    print(f"| Static limits of {MODELS} models, whole process | {seconds:.2f} s |")


def latency(source: Path, headrooms: list[float], runs: int) -> None:
    shutil.copy(source, source.name)

    def verdict(limit_ms: float):
        Path("slim.toml").write_text(f'[[models]]\npath = "{source.name}"\nmax_latency = {limit_ms:.6f}\n')
        return slim.check().verdicts[0]

    median = statistics.median(verdict(1e6).value for _ in range(3))
    for headroom in headrooms:
        counts = Counter(verdict(median * (1 + headroom / 100)).status for _ in range(runs))
        results = ", ".join(f"{count} of {runs} {status}" for status, count in counts.items())
        print(f"| Latency limit at {headroom:+g}% of the median ({median:.2f} ms) | {results} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("trial", choices=["static", "latency"])
    parser.add_argument("models", nargs="+", type=lambda text: Path(text).resolve())
    parser.add_argument("--headroom", nargs="+", type=float, default=[20, -20], help="in percent")
    parser.add_argument("--runs", type=int, default=20)
    arguments = parser.parse_args()
    print("| Trial | Result |\n|---|---|")
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        if arguments.trial == "static":
            static(arguments.models)
        else:
            latency(arguments.models[0], arguments.headroom, arguments.runs)
