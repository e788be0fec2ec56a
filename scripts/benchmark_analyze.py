"""Times `slim analyze` as a whole process beside its peers, and on generated models of extreme size.

python scripts/benchmark_analyze.py peers MODEL... [--dim seq=128]   # needs onnx-tool
python scripts/benchmark_analyze.py scale
"""

import argparse
import compileall
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper
from processes import Measured, run_measured

sys.path.insert(0, str(ROOT := Path(__file__).parents[1]))

from slim.formats.open import open_model
from slim.graph import Selection
from tests.builders import tflite_models

ONNX_TOOL = """
import ast, sys, numpy, onnx_tool
feeds = {name: numpy.zeros(shape, dtype) for name, (shape, dtype) in ast.literal_eval(sys.argv[2]).items()}
onnx_tool.model_profile(sys.argv[1], feeds)
"""
# It reads only TFLite files, so a frozen graph is compared with its time on the first of those.
TFLITE_ANALYZER = (
    "import sys, tensorflow; tensorflow.lite.experimental.Analyzer.analyze(model_path=sys.argv[1])"
)
LAYER_WIDTH = 4096


def median_run(command: list[object], repeats: int) -> Measured:
    runs = [run_measured(command) for _ in range(repeats)]
    return Measured(
        statistics.median(run.seconds for run in runs), max(run.peak_megabytes for run in runs), ""
    )


def analyze(path: Path, *options: str, repeats: int = 3) -> Measured:
    return median_run([sys.executable, "-m", "slim", "analyze", path, *options], repeats)


def beside_peers(paths: list[Path], dims: dict[str, int]) -> None:
    print("| Model | File | slim | Peer | Peer's figures | Time ratio |\n|---|--:|--:|---|--:|--:|")
    tflite_peer = None
    for path in paths:
        options = []
        if path.suffix == ".onnx":
            names = {dim for port in open_model(path).inputs for dim in port.dims or ()}
            own = {name: size for name, size in dims.items() if name in names}
            view = open_model(path, Selection(dims=own)).view()
            feeds = {port.name: (view.tensors[port.tensor].shape, port.dtype) for port in view.inputs}
            options = [f"--dim={name}={size}" for name, size in own.items()]
            label, peer = "onnx-tool", median_run([sys.executable, "-c", ONNX_TOOL, path, repr(feeds)], 3)
        else:
            first = next(path for path in paths if path.suffix == ".tflite")
            tflite_peer = tflite_peer or median_run([sys.executable, "-c", TFLITE_ANALYZER, first], 3)
            label, peer = f"`Analyzer` on {first.name}", tflite_peer
        ours = analyze(path, *options)
        name = path.parent.name if path.stem == "model" else path.name
        size, ratio = path.stat().st_size / 1e6, ours.seconds / peer.seconds
        print(f"| {name} | {size:.1f} MB | {cell(ours)} | {label} | {cell(peer)} | {ratio:.2f} |")


def at_scale() -> None:
    large = {
        "ONNX, 1 GB embedded": lambda path: write_layers(path, 15, is_external=False),
        "ONNX, 5 GB external data": lambda path: write_layers(path, 75, is_external=True),
        "TFLite, 1 GB": lambda path: tflite_models.mlp([1024] * 240).save(path),
    }
    long = {"ONNX": write_residual_chain, "TFLite": lambda path, count: tflite_models.chain(count).save(path)}
    print("| Generated model | slim |\n|---|--:|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")
        for label, write in large.items():
            write(path)
            print(f"| {label} | {cell(analyze(path))} |")
        for label, write in long.items():
            runs = {}
            for count in (10_000, 100_000):
                write(path, count)
                runs[count] = analyze(path, repeats=1)
                print(f"| {label}, {count:,} nodes | {cell(runs[count])} |")
            print(f"| {label}, ratio of those times | {runs[100_000].seconds / runs[10_000].seconds:.1f} |")


def write_layers(path: Path, count: int, is_external: bool) -> None:
    """Dense layers with 67 MB of weights each. The external file is sparse but for each first row."""
    rng, weights = np.random.default_rng(0), []
    length = 4 * LAYER_WIDTH**2
    with path.with_suffix(".data").open("wb") as side:
        for at in range(count):
            row = rng.standard_normal(LAYER_WIDTH, np.float32).tobytes()
            weight = TensorProto(name=f"w{at}", data_type=TensorProto.FLOAT, dims=[LAYER_WIDTH] * 2)
            if is_external:
                side.write(row)
                side.seek(side.truncate((at + 1) * length))
                weight.data_location = TensorProto.EXTERNAL
                for key, value in {
                    "location": Path(side.name).name,
                    "offset": at * length,
                    "length": length,
                }.items():
                    weight.external_data.add(key=key, value=str(value))
            else:
                weight.raw_data = row * LAYER_WIDTH
            weights += [weight, numpy_helper.from_array(np.frombuffer(row, np.float32), f"b{at}")]
    nodes = [helper.make_node("Gemm", [f"t{at}", f"w{at}", f"b{at}"], [f"t{at + 1}"]) for at in range(count)]
    save(path, nodes, weights, LAYER_WIDTH)


def write_residual_chain(path: Path, count: int) -> None:
    rng, nodes, weights = np.random.default_rng(0), [], []
    for at in range(0, count, 4):
        weights.append(numpy_helper.from_array(rng.standard_normal((8, 8), np.float32), f"w{at}"))
        steps = [("MatMul", f"w{at}"), ("Relu",), ("Tanh",), ("Add", f"t{at}")]
        nodes += [
            helper.make_node(op, [f"t{step}", *others], [f"t{step + 1}"])
            for step, (op, *others) in enumerate(steps, at)
        ]
    save(path, nodes, weights, 8)


def save(path: Path, nodes: list[onnx.NodeProto], weights: list[TensorProto], width: int) -> None:
    first, last = (
        helper.make_tensor_value_info(f"t{at}", TensorProto.FLOAT, [1, width]) for at in (0, len(nodes))
    )
    graph = helper.make_graph(nodes, "generated", [first], [last], weights)
    path.write_bytes(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()
    )


def cell(run: Measured) -> str:
    return f"{run.seconds:.2f} s, {run.peak_megabytes:.0f} MB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=["peers", "scale"])
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--dim", action="append", default=[], metavar="NAME=N")
    arguments = parser.parse_args()
    compileall.compile_dir(ROOT / "slim", quiet=1)  # as an installation does
    if arguments.table == "scale":
        at_scale()
    else:
        beside_peers(
            arguments.models, {name: int(size) for name, size in (dim.split("=") for dim in arguments.dim)}
        )
