"""Quantize the zoo with slim and with its peers, and score every result in the same run.

    python scripts/benchmark_onnx.py ZOO_DIR WORK_DIR --peer-python PYTHON [NAME ...]

ZOO_DIR comes from zoo.py. PYTHON is an interpreter that has onnxruntime and nncf. Peers' results that are
already in WORK_DIR are scored again but not made again. Nothing here relies on slim's own measurements.
"""

import argparse
import json
import os
import sys
import time
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from processes import run_measured
from run_onnx_peer import PEERS, read_samples
from tabulate import tabulate

COLUMNS = ("Model", "Tool", "SQNR dB", "Top-1", "Agreement", "Size", "Speed", "Wall s", "Peak MB")
TIMING_ROUNDS = (8, 100)
TIMING_SECONDS = 10


def session(path: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


def quantize(tool: str, folder: Path, arguments: argparse.Namespace) -> tuple[Path, list[float]]:
    """The result, with the wall seconds and peak megabytes that it took."""
    output = arguments.work / f"{folder.name}.{tool}.onnx"
    cost = output.with_suffix(".json")
    model, data = folder / "model.onnx", folder / "calib.npz"
    if tool == "slim":
        command = [sys.executable, "-m", "slim", "quantize", model, "--int8", "--data", data, "-o", output]
    else:
        command = [
            arguments.peer_python,
            Path(__file__).with_name("run_onnx_peer.py"),
            tool,
            model,
            data,
            output,
        ]
    if tool == "slim" or not cost.exists():
        measured = run_measured(command)
        cost.write_text(json.dumps([measured.seconds, measured.peak_megabytes]))
    return output, json.loads(cost.read_text())


def score(folder: Path, results: dict[str, Path]) -> dict[str, list[str]]:
    samples = read_samples(str(folder / "eval.npz"))
    labels = np.load(folder / "eval.npz").get("labels")
    sessions = {tool: session(path) for tool, path in results.items()}
    signal, noise = 0.0, dict.fromkeys(sessions, 0.0)
    decisions: dict[str, list[np.ndarray]] = {tool: [] for tool in sessions}
    for feeds in samples:
        outputs = {tool: each.run(None, feeds)[0] for tool, each in sessions.items()}
        signal += np.square(outputs["float"], dtype=float).sum()
        for tool, output in outputs.items():
            noise[tool] += np.square(output - outputs["float"], dtype=float).sum()
            decisions[tool].append(output.argmax(-1).ravel())
    times: dict[str, list[float]] = {tool: [] for tool in sessions}
    deadline = time.perf_counter() + TIMING_SECONDS
    for done in range(TIMING_ROUNDS[1]):
        if done >= TIMING_ROUNDS[0] and time.perf_counter() > deadline:
            break
        for tool, each in sessions.items():
            each.run(None, samples[0])  # so that no model pays for the cache that another one filled
            start = time.perf_counter()
            each.run(None, samples[0])
            times[tool].append(time.perf_counter() - start)
    chosen = {tool: np.concatenate(rows) for tool, rows in decisions.items()}
    return {
        tool: [
            f"{10 * np.log10(signal / noise[tool]):.1f}" if noise[tool] else "",
            "" if labels is None else f"{100 * np.mean(chosen[tool] == labels):.1f}",
            f"{100 * np.mean(chosen[tool] == chosen['float']):.1f}",
            f"{path.stat().st_size / results['float'].stat().st_size:.3f}",
            f"{np.median(times['float']) / np.median(times[tool]):.2f}",
        ]
        for tool, path in results.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("zoo", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--peers", default=",".join(PEERS), help="a comma-separated choice")
    arguments = parser.parse_intermixed_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    rows = []
    for name in arguments.names or sorted(folder.name for folder in arguments.zoo.iterdir()):
        folder = arguments.zoo / name
        made = {
            tool: quantize(tool, folder, arguments)
            for tool in [*filter(None, arguments.peers.split(",")), "slim"]
        }
        scores = score(
            folder, {"float": folder / "model.onnx"} | {tool: path for tool, (path, _) in made.items()}
        )
        for tool, figures in scores.items():
            cost = [f"{made[tool][1][0]:.1f}", f"{made[tool][1][1]:.0f}"] if tool in made else ["", ""]
            rows.append([name, tool, *figures, *cost])
            print(*rows[-1], file=sys.stderr, flush=True)
    print(tabulate(rows, COLUMNS, tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
