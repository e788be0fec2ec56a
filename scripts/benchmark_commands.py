"""Times every command, from the shell and from Python, on each format at a usual size and ten times that.

    python scripts/benchmark_commands.py [COMMAND ...] [--blocks 3] [--repeats 1]

The model is a residual network on 8x8x96 input with random weights, the same in each format. The shell's
time is the whole process. Python's is one call, in a process that has already imported the verb.
"""

import argparse
import compileall
import os
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

sys.path.insert(0, str(ROOT := Path(__file__).parents[1]))

import numpy as np
from processes import run_measured

import slim
from slim.cli.main import COMMANDS
from tests.builders import onnx_models, tensorflow_models, tflite_models

SIDE, WIDTH, SAMPLES = 8, 96, 32
RUNTIMES = {".onnx": "onnxruntime", ".tflite": "tflite", ".pb": "tensorflow"}


def write_onnx(path: Path, blocks: int) -> None:
    net = onnx_models.Builder()
    x = net.node("Transpose", net.input("x", [1, SIDE, SIDE, WIDTH]), perm=[0, 3, 1, 2])
    for _ in range(blocks):
        inner = x
        for _ in range(3):
            weight = net.random(WIDTH, WIDTH, 3, 3)
            inner = net.node("Relu", net.node("Conv", inner, weight, net.random(WIDTH), pads=[1] * 4))
        x = net.node("Tanh", net.node("Add", x, inner))
    net.output(x, [1, WIDTH, SIDE, SIDE])
    net.save(path)


def write_tflite(path: Path, blocks: int) -> None:
    net = tflite_models.Builder()
    x = net.input("x", (1, SIDE, SIDE, WIDTH))
    for block in range(blocks):
        inner = x
        for layer in range(3):
            inner = net.conv(f"conv{block}_{layer}", inner, WIDTH, activation=1)
        total = net.op("ADD", f"add{block}", [x, inner], options=tflite_models.options("Add"))
        x = net.op("TANH", f"tanh{block}", [total])
    net.outputs(x).save(path)


def write_frozen(path: Path, blocks: int) -> None:
    tf, weights = tensorflow_models.tf, tensorflow_models.weights

    def build() -> None:
        x = tf.compat.v1.placeholder(tf.float32, [1, SIDE, SIDE, WIDTH], "x")
        for block in range(blocks):
            inner = x
            for seed in range(3 * block, 3 * block + 3):
                inner = tf.nn.conv2d(inner, weights(3, 3, WIDTH, WIDTH, seed=seed), 1, "SAME")
                inner = tf.nn.relu(tf.nn.bias_add(inner, weights(WIDTH, seed=seed) / 5))
            x = tf.tanh(x + inner)

    tensorflow_models.save(tensorflow_models.graph_of(build), path)


def arguments_of(command: str, model: Path) -> tuple[list[Path], dict[str, object]]:
    """Random weights need not pass the accuracy guard, so quantize is forced to write."""
    data, out = model.with_name("samples.npz"), model.with_stem("out")
    options: dict[str, dict[str, object]] = {
        "quantize": {"data": data, "out": out, "force": True},
        "prune": {"out": out},
        "kernels": {"runtime": RUNTIMES[model.suffix], "out": model.with_name("kernels")},
        "verify": {"data": data},
        "check": {"max_size": "1GB", "max_memory": "1GB"},
    }
    return [model] * (2 if command == "verify" else 1), options.get(command, {})


def timed(command: str, model: Path, repeats: int) -> str:
    models, options = arguments_of(command, model)
    flags = [
        f"--{name.replace('_', '-')}" + f"={value}" * (value is not True) for name, value in options.items()
    ]
    verb = getattr(slim, command)
    runs = [run_measured([sys.executable, "-m", "slim", command, *models, *flags]) for _ in range(repeats)]
    calls = [seconds_of(lambda: verb(*models, **options)) for _ in range(repeats)]
    shell, peak = statistics.median(run.seconds for run in runs), max(run.peak_megabytes for run in runs)
    return f"{shell:.2f} s | {statistics.median(calls):.2f} s | {peak:.0f} MB"


def seconds_of(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commands", nargs="*", default=list(COMMANDS))
    parser.add_argument("--blocks", type=int, default=3, help="of the smaller model; each holds 1 MB")
    parser.add_argument("--repeats", type=int, default=1)
    arguments = parser.parse_args()
    compileall.compile_dir(ROOT / "slim", quiet=1)  # as an installation does
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)  # away from any slim.toml
        np.savez(
            "samples.npz",
            x=np.random.default_rng(0).standard_normal((SAMPLES, SIDE, SIDE, WIDTH), np.float32),
        )
        models: dict[str, list[Path]] = {}
        for suffix, write in zip(RUNTIMES, (write_onnx, write_tflite, write_frozen), strict=True):
            for blocks in (arguments.blocks, 10 * arguments.blocks):
                write(path := Path(f"model{blocks}{suffix}"), blocks)
                models.setdefault(suffix, []).append(path)
        sizes = (
            f"{path.stat().st_size / 1e6:.0f} MB: shell | Python | Peak memory" for path in models[".onnx"]
        )
        print(f"| Command | Format | {' | '.join(sizes)} |\n|---|---|{'--:|' * 6}")
        for command in arguments.commands:
            for suffix, paths in models.items():
                cells = " | ".join(timed(command, path, arguments.repeats) for path in paths)
                print(f"| {command} | `{suffix}` | {cells} |", flush=True)


if __name__ == "__main__":
    main()
