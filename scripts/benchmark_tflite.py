"""Make five small networks all-integer with slim and with its peers, and score the results in one run.

    python scripts/benchmark_tflite.py CORPUS_DIR WORK_DIR --peer-python PYTHON [NAME ...]

CORPUS_DIR holds tf-frozen/, mlperf-tiny/ and imagenet/. PYTHON is an interpreter that has
ai-edge-quantizer. Data, float models and peers' results that are already in WORK_DIR/NAME are used again,
with the times that they took then. No tool sees the evaluation samples, and nothing here relies on
slim's own measurements.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from processes import run_measured
from run_tflite_peer import MOBILENET_OUTPUT
from tabulate import tabulate
from zoo import CALIBRATION_SAMPLES, HALVES, image_splits

SOURCES = {
    "mobilenet": "tf-frozen/mobilenet_v1_0.25_224_frozen.pb",
    "ic": "mlperf-tiny/ic/pretrainedResnet.h5",
    "vww": "mlperf-tiny/vww/vww_96.h5",
    "kws": "mlperf-tiny/kws/kws_ref_model",
    "ad": "mlperf-tiny/ad/ad01.h5",
}
PEERS = ("tensorflow", "ai-edge-quantizer")
TOOLS = (*PEERS, "slim", "slim-from-source", "slim-pb")
COLUMNS = ("Model", "Tool", "SQNR dB", "Top-1", "Bytes", "Latency ms", "Wall s", "Peak MB")
TIMING_ROUNDS = 200

Arrays = dict[str, np.ndarray]


def splits(name: str, corpus: Path) -> list[Arrays]:
    """Calibration samples, and other samples for evaluation."""

    def read(file: str, part: slice = slice(None), divisor: float = 1) -> Arrays:
        arrays = np.load(corpus / "mlperf-tiny" / name / file)
        labels = {"labels": arrays["y"][part]} if "y" in arrays else {}
        return {"x": arrays["x"][part].astype(np.float32) / divisor, **labels}

    first, rest = slice(CALIBRATION_SAMPLES), slice(CALIBRATION_SAMPLES, None)
    if name == "mobilenet":
        photos = image_splits(corpus / "imagenet", *HALVES)
        return [{"x": part["input"].transpose(0, 2, 3, 1), "labels": part["labels"] + 1} for part in photos]
    if name == "ic":
        return [read("cifar10_train.npz", first), read("cifar10_test.npz")]
    if name == "vww":
        return [read("coco_vww_train.npz", first, 255), read("coco_vww_test.npz", divisor=255)]
    file = "kws01_test.npz" if name == "kws" else "toycar_normal_clip.npz"
    return [read(file, first), read(file, rest)]


def make(tool: str, name: str, arguments: argparse.Namespace) -> tuple[Path, list[float]]:
    """The tool's result, with the wall seconds and peak megabytes that it took."""
    folder = arguments.work / name
    file = {"float": "model.tflite", "slim-pb": "slim.pb"}.get(tool, f"{tool}.tflite")
    output, cost, data = folder / file, folder / f"{tool}.json", folder / "calib.npz"
    model = folder / "model.tflite" if tool in ("slim", PEERS[1]) else arguments.corpus / SOURCES[name]
    if tool.startswith("slim"):
        command = [sys.executable, "-m", "slim", "quantize", model, "--int8", "--data", data, "-o", output]
        command += [] if tool == "slim-pb" else ["--target", "mcu", "--io", "int8"]
    else:
        python = arguments.peer_python if tool == PEERS[1] else sys.executable
        command = [python, Path(__file__).with_name("run_tflite_peer.py"), tool, model, data, output]
    if tool.startswith("slim") or not cost.exists():
        measured = run_measured(command)
        cost.write_text(json.dumps([measured.seconds, measured.peak_megabytes]))
    return output, json.loads(cost.read_text())


def in_litert(path: Path) -> tuple[Callable[[np.ndarray], np.ndarray], Callable[[], None]]:
    """A function from a real sample to the real output, and the bare inference for timing."""
    interpreter = Interpreter(str(path), num_threads=1)
    interpreter.allocate_tensors()
    (source,), (result,) = interpreter.get_input_details(), interpreter.get_output_details()

    def predict(sample: np.ndarray) -> np.ndarray:
        scale, zero_point = source["quantization"]
        fed = np.clip(np.rint(sample / scale) + zero_point, -128, 127) if scale else sample
        interpreter.set_tensor(source["index"], fed[None].astype(source["dtype"]))
        interpreter.invoke()
        scale, zero_point = result["quantization"]
        return (interpreter.get_tensor(result["index"]).ravel().astype(float) - zero_point) * (scale or 1)

    return predict, interpreter.invoke


def in_tensorflow(path: Path) -> tuple[Callable[[np.ndarray], np.ndarray], None]:
    import tensorflow.compat.v1 as tf

    with tf.Graph().as_default() as graph:
        tf.import_graph_def(tf.GraphDef.FromString(path.read_bytes()), name="")
    session = tf.Session(graph=graph)
    return lambda sample: session.run(f"{MOBILENET_OUTPUT}:0", {"input:0": sample[None]}).ravel(), None


def score(folder: Path, results: dict[str, Path]) -> dict[str, dict[str, float | None]]:
    evaluation = dict(np.load(folder / "eval.npz"))
    loaded = {tool: (in_tensorflow if p.suffix == ".pb" else in_litert)(p) for tool, p in results.items()}
    outputs = {tool: np.stack(list(map(predict, evaluation["x"]))) for tool, (predict, _) in loaded.items()}
    times: dict[str, list[float]] = {tool: [] for tool, (_, invoke) in loaded.items() if invoke}
    for _ in range(TIMING_ROUNDS):
        for tool, runs in times.items():
            loaded[tool][1]()  # so that no model pays for the cache that another one filled
            start = time.perf_counter()
            loaded[tool][1]()
            runs.append(1000 * (time.perf_counter() - start))
    signal, labels = np.square(outputs["float"]).sum(), evaluation.get("labels")
    noise = {tool: np.square(output - outputs["float"]).sum() for tool, output in outputs.items()}
    return {
        tool: {
            "SQNR dB": 10 * np.log10(signal / noise[tool]) if noise[tool] else None,
            "Top-1": None if labels is None else 100 * np.mean(outputs[tool].argmax(-1) == labels),
            "Bytes": path.stat().st_size,
            "Latency ms": np.median(times[tool]) if tool in times else None,
        }
        for tool, path in results.items()
    }


def summary(scores: dict[str, dict[str, dict]]) -> str:
    def against_peers(column: str, best: Callable) -> np.ndarray:
        pairs = [
            (tools["slim"][column], best(tools[peer][column] for peer in PEERS)) for tools in scores.values()
        ]
        return np.array(pairs).T

    gains, sizes = np.subtract(*against_peers("SQNR dB", max)), np.divide(*against_peers("Bytes", min))
    latencies = np.divide(*against_peers("Latency ms", min))
    wall, memory = (
        max(tools["slim"][column] / tools[PEERS[0]][column] for tools in scores.values())
        for column in COLUMNS[-2:]
    )
    return (
        f"slim against the better peer: {gains.mean():+.1f} dB on average and {gains.min():+.1f} at least; "
        f"{sizes.mean():.3f} of the bytes on average; at most {latencies.max():.2f} of the latency.\n"
        f"slim against TensorFlow's converter: at most {wall:.2f} of the time and {memory:.2f} of the memory."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--peer-python", default=sys.executable)
    parser.add_argument("--tools", default=",".join(TOOLS), help="a comma-separated choice")
    arguments = parser.parse_intermixed_args()
    chosen, scores = arguments.tools.split(","), {}
    for name in arguments.names or SOURCES:
        folder = arguments.work / name
        if not (folder / "eval.npz").exists():
            folder.mkdir(parents=True, exist_ok=True)
            for file, arrays in zip(("calib.npz", "eval.npz"), splits(name, arguments.corpus), strict=True):
                np.savez(folder / file, **{key: np.ascontiguousarray(array) for key, array in arrays.items()})
        tools = [tool for tool in ("float", *chosen) if tool != "slim-pb" or SOURCES[name].endswith(".pb")]
        made = {tool: make(tool, name, arguments) for tool in tools}
        scores[name] = score(folder, {tool: path for tool, (path, _) in made.items()})
        for tool in tools[1:]:
            scores[name][tool] |= dict(zip(("Wall s", "Peak MB"), made[tool][1], strict=True))
    rows = [
        [name, tool, *map(figures.get, COLUMNS[2:])]
        for name in scores
        for tool, figures in scores[name].items()
    ]
    print(
        tabulate(
            rows, COLUMNS, "github", floatfmt=("", "", ".1f", ".1f", "", ".3f", ".1f", ".0f"), intfmt=","
        )
    )
    if {"slim", *PEERS} <= set(chosen):
        print(f"\n{summary(scores)}")


if __name__ == "__main__":
    main()
