"""Write a transformer of any size with random weights, for trying slim past protobuf's 2 GB limit.

    python scripts/make_large_model.py FOLDER [--gigabytes 3] [--width 2048]

FOLDER gets model.onnx, its weights in model.onnx.data, calib.npz and eval.npz. The model maps token ids
[batch, seq] to logits, and its last layer is the embedding table transposed. One weight is held at a time.
"""

import argparse
import math
from pathlib import Path
from typing import BinaryIO

import numpy as np
from onnx import NodeProto, TensorProto, helper, numpy_helper

VOCABULARY = 8000
HEAD_WIDTH = 64
TOKENS = 32
SAMPLES = {"calib": 16, "eval": 8}
# A layer has four square matrices for attention, and two of four times that size.
MATRICES_PER_LAYER = 12


class Builder:
    def __init__(self, side_file: BinaryIO) -> None:
        self.side_file = side_file
        self.rng = np.random.default_rng(0)
        self.nodes: list[NodeProto] = []
        self.constants: list[TensorProto] = []

    def node(self, op: str, *inputs: str, **attributes: object) -> str:
        name = f"{op}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [f"{name}_out"], name, **attributes))
        return f"{name}_out"

    def constant(self, values: object, dtype: type = np.float32) -> str:
        self.constants.append(numpy_helper.from_array(np.array(values, dtype), f"c{len(self.constants)}"))
        return self.constants[-1].name

    def weight(self, shape: tuple[int, ...], deviation: float, mean: float = 0) -> str:
        values = self.rng.standard_normal(shape, np.float32)
        values *= deviation
        values += mean
        tensor = TensorProto(name=f"w{len(self.constants)}", data_type=TensorProto.FLOAT, dims=shape)
        tensor.data_location = TensorProto.EXTERNAL
        location, offset = Path(self.side_file.name).name, self.side_file.tell()
        for key, value in {"location": location, "offset": offset, "length": values.nbytes}.items():
            tensor.external_data.add(key=key, value=str(value))
        self.side_file.write(values.data)
        self.constants.append(tensor)
        return tensor.name

    def linear(self, x: str, inputs: int, outputs: int, gain: float = 1) -> str:
        product = self.node("MatMul", x, self.weight((inputs, outputs), gain / math.sqrt(inputs)))
        return self.node("Add", product, self.weight((outputs,), 0.02))

    def norm(self, x: str, width: int) -> str:
        return self.node("LayerNormalization", x, self.weight((width,), 0.1, 1), self.weight((width,), 0.02))

    def attention(self, x: str, width: int, gain: float) -> str:
        split = self.constant([0, 0, width // HEAD_WIDTH, HEAD_WIDTH], np.int64)
        query, key, value = (
            self.node("Transpose", self.node("Reshape", self.linear(x, width, width), split), perm=order)
            for order in ((0, 2, 1, 3), (0, 2, 3, 1), (0, 2, 1, 3))
        )
        scores = self.node("Div", self.node("MatMul", query, key), self.constant(math.sqrt(HEAD_WIDTH)))
        mixed = self.node("MatMul", self.node("Softmax", scores), value)
        merged = self.node("Transpose", mixed, perm=(0, 2, 1, 3))
        joined = self.node("Reshape", merged, self.constant([0, 0, width], np.int64))
        return self.linear(joined, width, width, gain)

    def layer(self, x: str, width: int, gain: float) -> str:
        x = self.node("Add", x, self.attention(self.norm(x, width), width, gain))
        hidden = self.node("Gelu", self.linear(self.norm(x, width), width, 4 * width))
        # Exporters leave identities behind, which gives `slim prune` something to do.
        return self.node("Identity", self.node("Add", x, self.linear(hidden, 4 * width, width, gain)))


def write_model(path: Path, layers: int, width: int) -> None:
    with path.with_name(f"{path.name}.data").open("wb") as side_file:
        builder = Builder(side_file)
        table = builder.weight((VOCABULARY, width), 0.05)
        x = builder.node("Gather", table, "input_ids")
        for _ in range(layers):
            x = builder.layer(x, width, gain=1 / math.sqrt(2 * layers))
        builder.node("MatMul", builder.norm(x, width), builder.node("Transpose", table, perm=(1, 0)))
    builder.nodes[-1].output[0] = "logits"
    ids = helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch", "seq"])
    logits = helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["batch", "seq", VOCABULARY])
    graph = helper.make_graph(builder.nodes, "transformer", [ids], [logits], builder.constants)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9)
    path.write_bytes(model.SerializeToString())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--gigabytes", type=float, default=3, help="rounded up to whole layers")
    parser.add_argument("--width", type=int, default=2048, help=f"a multiple of {HEAD_WIDTH}")
    options = parser.parse_args()
    parameters = options.gigabytes * 1e9 / 4 - VOCABULARY * options.width
    layers = max(math.ceil(parameters / (MATRICES_PER_LAYER * options.width**2)), 1)
    options.folder.mkdir(parents=True, exist_ok=True)
    write_model(options.folder / "model.onnx", layers, options.width)
    rng = np.random.default_rng(1)
    for name, count in SAMPLES.items():
        np.savez(options.folder / f"{name}.npz", input_ids=rng.integers(VOCABULARY, size=(count, TOKENS)))


if __name__ == "__main__":
    main()
