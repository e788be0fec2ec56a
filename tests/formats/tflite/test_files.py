"""Reading, writing and running files, held against the schema's own classes and LiteRT."""

import dataclasses
import shutil
import subprocess
import sys

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given
from hypothesis import strategies as st

from slim.errors import InputError, NativeError
from slim.formats.tflite import c_array, micro, values, write
from slim.formats.tflite.flatbuffer import Writer
from slim.formats.tflite.model import from_bytes
from slim.formats.tflite.program import StoredTensor
from slim.graph import Kind, RunOptions, Selection, limits
from tests.builders import tflite_models
from tests.builders.tflite_models import Builder, options
from tests.formats.tflite.single_ops import opened, random_feeds, single_op, static_plan

BUILDERS = [tflite_models.convnet, tflite_models.two_signatures, tflite_models.looping]


def rewritten(model):
    return b"".join(write.encode(model.program))


def contents(data):
    """What the schema's classes read, with buffers and op codes in place of their numbers."""
    model = schema.ModelT.InitFromPackedBuf(data, 0)

    def plain(value):
        if isinstance(value, list | np.ndarray):
            return [plain(item) for item in value] or None
        if not hasattr(value, "__dict__"):
            return value
        tables = {"buffer": model.buffers, "opcodeIndex": model.operatorCodes}
        return {key: plain(tables[key][item] if key in tables else item) for key, item in vars(value).items()}

    return plain([model.subgraphs, model.signatureDefs, model.metadata])


@pytest.mark.parametrize("build", BUILDERS)
def test_a_rewritten_file_holds_the_same_in_fewer_bytes(build):
    original = build().metadata("notes", b"kept").to_bytes()
    data = rewritten(opened(original))
    assert contents(data) == contents(original) and len(data) < len(original)


@pytest.mark.parametrize("outside", [False, True])
def test_weights_are_aligned_inside_the_flatbuffer_or_after_it(outside, monkeypatch):
    if outside:
        monkeypatch.setattr(write, "_LARGEST_INLINE_BYTES", 100)
    model = opened(tflite_models.convnet(channels=7))
    data, feeds = rewritten(model), random_feeds(model)
    assert any(buffer.offset for buffer in schema.ModelT.InitFromPackedBuf(data, 0).buffers) == outside
    assert {data.index(t.data) % 16 for t in model.program.tensors.values() if len(t.data) > 16} == {0}
    before, after = (each.runner(RunOptions()).run(feeds)["y"] for each in (model, opened(data)))
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize("op", ["FlexErf", "my.op"])
def test_a_custom_op_is_kept_with_its_options_and_named_when_it_cannot_run(op):
    builder = Builder()
    builder.outputs(builder.op(op, "y", [builder.input("x", (1, 4))]))
    builder.graph.operators[0].customOptions = np.arange(5, dtype=np.uint8)
    model = opened(builder)
    assert contents(rewritten(model)) == contents(builder.to_bytes())
    assert [(node.op, node.kind) for node in model.view().nodes] == [(op, Kind.OPAQUE)]
    with pytest.raises(NativeError, match=f"custom op {op}; cut"):
        model.runner(RunOptions()).run(random_feeds(model))


def test_packed_integers_start_in_the_lowest_bits():
    tensor = StoredTensor("w", "w", "int4", (3,), data=memoryview(b"\xf7\x08"))
    assert values.load(tensor).tolist() == [7, -1, -8]
    assert bytes(values.store(values.load(tensor), "int4")) == b"\xf7\x08"


def test_a_sparse_weight_reads_as_litert_densifies_it():
    builder = Builder()
    stored = builder.tensor(
        "stored", (3, 4), buffer=builder.buffer(np.arange(1, 7, dtype=np.float32).tobytes())
    )
    segments, indices, vector = [0, 1, 1, 3], [1, 0, 1], schema.SparseIndexVector.Int32Vector
    rows = schema.DimensionMetadataT(
        1, 0, vector, schema.Int32VectorT(segments), vector, schema.Int32VectorT(indices)
    )
    levels = [schema.DimensionMetadataT(0, 3), rows, schema.DimensionMetadataT(0, 2)]
    builder.graph.tensors[stored].sparsity = schema.SparsityParametersT([0, 1, 2], [1], levels)
    dense = builder.op("DENSIFY", "dense", [stored])
    model = opened(
        rewritten(opened(builder.outputs(builder.op("ADD", "y", [builder.input("x", (3, 4)), dense]))))
    )
    expected = [[0, 0, 1, 2], [0, 0, 0, 0], [3, 4, 5, 6]]
    assert model.view().tensors["stored"].constant.load().tolist() == expected
    assert model.runner(RunOptions()).run({"x": np.zeros((3, 4), np.float32)})["y"].tolist() == expected


def test_a_bias_with_its_weights_axis_runs():
    model = opened(single_op("DEPTHWISE_CONV_2D"))
    feeds = random_feeds(model)
    good = model.lowered(static_plan(model, feeds), model.target(None))
    (bias,) = (tensor for tensor in good.program.tensors.values() if tensor.dtype == "int32")
    bias = dataclasses.replace(bias, quantization=dataclasses.replace(bias.quantization, axis=3))
    data = b"".join(write.encode(good.program.changed(lambda graph: graph.with_tensors([bias]))))
    with pytest.raises(ValueError, match="quantized_dimension"):
        Interpreter(model_content=data)
    expected, found = (each.runner(RunOptions()).run(feeds)["y"] for each in (good, opened(data)))
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("provider", [None, "micro"] if micro.is_installed() else [None])
@pytest.mark.parametrize("keeps_state", [False, True])
def test_state_is_reset_unless_it_is_to_be_kept(provider, keeps_state):
    model = opened(single_op("UNIDIRECTIONAL_SEQUENCE_LSTM"))
    runner = model.runner(RunOptions(provider=provider, keeps_state=keeps_state))
    first, second = (runner.run(random_feeds(model))["y"] for _ in range(2))
    assert np.array_equal(first, second) != keeps_state


@pytest.mark.skipif(not micro.is_installed(), reason=micro.NOT_INSTALLED)
def test_micro_says_which_kernel_refused():
    builder = Builder()
    x = builder.input("x", (1, 4), "int64")
    model = opened(builder.outputs(builder.op("MUL", "y", [x, x], options=options("Mul"), dtype="int64")))
    with pytest.raises(NativeError, match="MUL"):
        model.runner(RunOptions(provider="micro")).run(random_feeds(model))


def test_chosen_ends_cut_the_model():
    whole = opened(tflite_models.mlp((8, 16, 12, 4)))
    ends = Selection(inputs=("hidden_layer_0",), outputs=("hidden_layer_1",))
    part = opened(from_bytes(whole.to_bytes(), whole.path, ends))
    inner = whole.runner(RunOptions(taps=ends.inputs + ends.outputs)).run(random_feeds(whole))
    found = part.runner(RunOptions()).run({"hidden_layer_0": inner["hidden_layer_0"]})
    np.testing.assert_array_equal(found["hidden_layer_1"], inner["hidden_layer_1"])
    assert len(part.view().nodes) == 1


@given(st.floats(0.01, 0.9))
def test_a_truncated_file_is_refused(share):
    data = rewritten(opened(tflite_models.mlp()))
    with pytest.raises(InputError, match="truncated or damaged"):
        opened(data[: int(len(data) * share)])


@pytest.mark.parametrize(("compiler", "standard"), [("cc", "c11"), ("c++", "c++11")])
def test_the_c_array_compiles_to_the_same_aligned_bytes(compiler, standard, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    data, name = tflite_models.mlp().to_bytes(), "2 cats */ int8"
    (tmp_path / "model.cc").write_text(c_array.source(data, name))
    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "model.cc"\nint main(void) {\n'
        "  fwrite(g_2_cats_int8_data, 1, g_2_cats_int8_data_size, stdout);\n"
        "  return __alignof__(g_2_cats_int8_data) % 16;\n}\n"
    )
    subprocess.run([compiler, f"-std={standard}", "-Wall", "-Werror", "main.c"], cwd=tmp_path, check=True)
    assert subprocess.run([tmp_path / "a.out"], check=True, capture_output=True).stdout == data


def test_quantizing_never_imports_tensorflow(tmp_path):
    path, data = tflite_models.convnet().save(tmp_path / "model.tflite"), tmp_path / "data.npz"
    np.savez(data, x=np.random.default_rng(0).standard_normal((32, 16, 16, 3), np.float32))
    script = (
        "import sys, slim; slim.quantize(sys.argv[1], data=sys.argv[2], target='mcu', io='int8');"
        "print([name for name in ('ai_edge_litert', 'tensorflow', 'keras') if name in sys.modules])"
    )
    finished = subprocess.run([sys.executable, "-c", script, path, data], capture_output=True, text=True)
    assert finished.stdout == "['ai_edge_litert']\n", finished.stderr


def test_a_signature_that_names_an_inner_tensor_is_refused():
    builder = tflite_models.mlp().signature("serving_default", ["x"], ["y"])
    builder.model.signatureDefs[0].outputs[0].tensorIndex = 1
    with pytest.raises(InputError, match="no input or output"):
        opened(builder)


def test_mediapipes_transposed_convolution_is_counted():
    builder = Builder()
    operands = [
        builder.input("x", (1, 5, 5, 8)),
        builder.random("weight", (3, 2, 2, 8)),
        builder.random("bias", [3]),
    ]
    model = opened(builder.outputs(builder.op("Convolution2DTransposeBias", "y", operands, (1, 10, 10, 3))))
    assert [node.macs for node in model.view().nodes] == [10 * 10 * 3 * 8]


def test_too_many_nodes_are_refused_before_any_is_read():
    writer = Writer()
    # Each offset is 0, which leads to no valid table.
    nodes = writer.data(bytes(4 * (limits.MAX_NODES + 1)), 4, 4)
    root = writer.table(("I", 3), None, writer.tables([writer.table(None, None, None, nodes)]))
    with pytest.raises(InputError, match="more than 1,000,000 nodes"):
        opened(b"".join(writer.finish(root, b"TFL3", 16)))
