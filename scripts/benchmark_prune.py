"""Prune the zoo with slim and with onnxslim, each from its command line.

    python scripts/benchmark_prune.py ZOO_DIR --peer-python PYTHON [NAME ...]

ZOO_DIR comes from zoo.py. PYTHON is an interpreter that has onnxslim. slim's time includes running both
models to verify the result; onnxslim runs with its defaults, which verify nothing.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import onnx
from processes import run_measured
from tabulate import tabulate

COLUMNS = ("Model", "Tool", "Nodes", "Bytes", "Wall s", "Peak MB")


def footprint(path: Path) -> list[int]:
    return [len(onnx.load(path).graph.node), path.stat().st_size]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--peer-python", type=Path, required=True)
    arguments = parser.parse_intermixed_args()
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "pruned.onnx")
        for name in arguments.names or sorted(
            path.parent.name for path in arguments.zoo.glob("*/model.onnx")
        ):
            model = arguments.zoo / name / "model.onnx"
            rows.append([name, "original", *footprint(model)])
            commands = {
                "slim": [sys.executable, "-m", "slim", "prune", model, "-o", out],
                "onnxslim": [arguments.peer_python, "-m", "onnxslim", model, out],
            }
            for tool, command in commands.items():
                cost = run_measured(command)
                rows.append(["", tool, *footprint(out), round(cost.seconds, 2), round(cost.peak_megabytes)])
                out.unlink()
    print(tabulate(rows, COLUMNS, tablefmt="pipe", intfmt=","))


if __name__ == "__main__":
    main()
