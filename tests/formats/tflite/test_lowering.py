"""Whole plans: every mix of modes, the ports, and what else a file holds."""

import io
import zipfile

import numpy as np
import pytest
from ai_edge_litert.interpreter import Interpreter
from hypothesis import given, settings
from hypothesis import strategies as st

from slim.formats.tflite import micro
from slim.formats.tflite.targets import TARGETS
from slim.graph import Mode, Plan, QuantizedWeight, RunOptions
from slim.graph.names import short_name
from tests.builders import tflite_models
from tests.builders.tflite_models import Builder, options
from tests.formats.tflite.single_ops import nearest_weights, opened, random_feeds, sqnr, static_plan

MOBILE, MCU = TARGETS["mobile"], TARGETS["mcu"]
CONVNET = opened(tflite_models.convnet())
NODES = [node.name for node in CONVNET.view().nodes]
needs_micro = pytest.mark.skipif(not micro.is_installed(), reason=micro.NOT_INSTALLED)


def output(model, feeds, **settings):
    return model.runner(RunOptions(**settings)).run(feeds)[model.outputs[0].name]


def ops(model):
    return [operator.type for operator in model.program.operators()]


def with_stored_weights(model, weights):
    """The float model that holds exactly what the integers stand for."""
    return model.lowered(Plan(constants={name: w.dequantize() for name, w in weights.items()}), MOBILE)


@settings(max_examples=40)
@given(st.lists(st.sampled_from(["float", "int8", "int16"]), min_size=len(NODES), max_size=len(NODES)))
def test_any_mix_of_float_and_integer_nodes_stays_close(modes):
    feeds = random_feeds(CONVNET)
    wide, floating = (
        [n for n, m in zip(NODES, modes, strict=True) if m == mode] for mode in ("int16", "float")
    )
    result = opened(CONVNET.lowered(static_plan(CONVNET, feeds, wide, floating), MOBILE))
    assert (result.inputs, result.outputs) == (CONVNET.inputs, CONVNET.outputs)
    assert sqnr(output(CONVNET, feeds), output(result, feeds)) > 30


@needs_micro
@settings(max_examples=20)
@given(st.sets(st.sampled_from(NODES)))
def test_micro_runs_any_mix_of_widths_between_int8_ports(wide):
    feeds = random_feeds(CONVNET)
    plan = static_plan(CONVNET, feeds, wide, integer_ports=True)
    result = CONVNET.lowered(plan, MCU)
    assert {tensor.dtype for tensor in result.program.tensors.values()} <= {"int8", "int16", "int32", "int64"}
    steps, grid = (
        output(result, {"x": plan.grids["x"].quantize(feeds["x"])}, provider="micro"),
        plan.grids["y"],
    )
    assert steps.dtype == np.int8
    assert sqnr(output(CONVNET, feeds), (steps.astype(int) - grid.zero_point) * grid.scale) > 30


def test_conversions_are_only_at_the_ports_and_a_global_pool_gets_its_own_grid():
    result = CONVNET.lowered(static_plan(CONVNET, random_feeds(CONVNET)), MOBILE)
    expected = "QUANTIZE CONV_2D DEPTHWISE_CONV_2D CONV_2D ADD MEAN RESHAPE FULLY_CONNECTED DEQUANTIZE"
    assert ops(result) == expected.split()


@pytest.mark.parametrize("build", [tflite_models.convnet, tflite_models.looping])
def test_stored_integers_are_widened_exactly(build):
    model = opened(build())
    feeds, weights = random_feeds(model), nearest_weights(model)
    result = model.lowered(Plan(weights), MOBILE)
    assert result.stored_bytes() < 0.75 * model.stored_bytes()
    assert sqnr(output(with_stored_weights(model, weights), feeds), output(result, feeds)) > 100


def test_float16_halves_the_weights():
    model = opened(tflite_models.mlp((64, 128, 64)))
    result, feeds = model.lowered(Plan(halves=frozenset(nearest_weights(model))), MOBILE), random_feeds(model)
    assert result.stored_bytes() < 0.52 * model.stored_bytes()
    assert 60 < sqnr(output(model, feeds), output(result, feeds)) < 90


@pytest.mark.parametrize(
    ("op", "version"), [("CONV_2D", 5), ("FULLY_CONNECTED", 12), ("BATCH_MATMUL", 4)], ids=str
)
def test_a_dynamic_layer_reads_its_integers_directly(op, version):
    builder = Builder()
    if op == "CONV_2D":
        y = builder.conv("y", builder.input("x", (1, 6, 6, 8)), 16)
    elif op == "FULLY_CONNECTED":
        y = builder.dense("y", builder.input("x", (3, 32)), 16)
    else:
        operands = [builder.input("x", (2, 3, 32)), builder.random("weight", (2, 32, 16))]
        y = builder.op(op, "y", operands, (2, 3, 16), options("BatchMatMul"))
    model = opened(builder.outputs(y))
    result = model.lowered(Plan(nearest_weights(model, MOBILE.per_tensor_ops), {"y": Mode.DYNAMIC}), MOBILE)
    assert [(code.name, code.version) for code in result.op_codes] == [(op, version)]
    assert sqnr(output(model, random_feeds(model)), output(result, random_feeds(model))) > 35


@pytest.mark.parametrize("op", ["GATHER", "EMBEDDING_LOOKUP"])
def test_a_table_is_widened_only_after_its_rows_are_picked(op):
    builder = Builder()
    table, ids = builder.random("table", (500, 24)), builder.input("ids", (None,), "int32")
    model = opened(
        builder.outputs(builder.op(op, "y", [table, ids][:: 1 if op == "GATHER" else -1], (None, 24)))
    )
    values = model.view().tensors["table"].constant.load()
    scales = np.abs(values).max(axis=1, keepdims=True) / 127
    weight = QuantizedWeight(np.rint(values / scales).astype(np.int8), scales)
    result = opened(model.lowered(Plan({"table": weight}), MOBILE))
    assert [t.dtype for t in result.program.tensors.values() if t.shape == (500, 24)] == ["int8"]
    picked = np.array([499, 0, 7], np.int32)
    np.testing.assert_allclose(output(result, {"ids": picked}), weight.dequantize()[picked], rtol=1e-6)


def test_a_layer_without_a_bias_gets_the_plans():
    builder = Builder()
    model = opened(builder.outputs(builder.dense("y", builder.input("x", (1, 8)), 4, bias=False)))
    feeds, bias = random_feeds(model), np.arange(4, dtype=np.float32)
    result = model.lowered(Plan(biases={"y": bias}), MOBILE)
    np.testing.assert_allclose(output(result, feeds), output(model, feeds) + bias, atol=1e-6)


def test_signatures_survive_and_still_share_their_weight():
    model = opened(tflite_models.two_signatures())
    data = model.lowered(Plan(nearest_weights(model)), MOBILE).to_bytes()
    before, after = (Interpreter(model_content=each) for each in (model.to_bytes(), data))
    assert after.get_signature_list() == before.get_signature_list()
    x = np.linspace(-1, 1, 32, dtype=np.float32)[None]
    assert sqnr(*(each.get_signature_runner("decode")(code=x)["y"] for each in (before, after))) > 35
    assert len({id(t.data) for t in opened(data).program.tensors.values() if t.dtype == "int8"}) == 1


def test_metadata_and_associated_files_survive_but_a_stale_memory_plan_does_not():
    builder = (
        tflite_models.mlp()
        .metadata("TFLITE_METADATA", b"about")
        .metadata("OfflineMemoryAllocation", bytes(16))
    )
    file = io.BytesIO(builder.to_bytes())
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    model = opened(file.getvalue())
    data = model.lowered(static_plan(model, random_feeds(model)), MOBILE).to_bytes()
    assert [(name, bytes(value)) for name, value in opened(data).program.metadata] == [
        ("TFLITE_METADATA", b"about")
    ]
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        assert archive.read("labels.txt") == b"cat\ndog\n"
        (member,) = archive.infolist()
    assert data[member.header_offset :].startswith(b"PK\3\4")
    assert int.from_bytes(data[-6:-2], "little") == data.rindex(b"PK\1\2")


def test_only_ports_keep_long_names():
    data = CONVNET.lowered(static_plan(CONVNET, random_feeds(CONVNET)), MOBILE).to_bytes()
    assert b"network" not in data
    assert {"x", "y", short_name("network/stem")} <= set(opened(data).program.tensors)


def test_a_free_batch_stays_free():
    model = opened(tflite_models.convnet(batch=None))
    feeds = {"x": np.concatenate([random_feeds(model, seed=seed)["x"] for seed in range(3)])}
    result = opened(model.lowered(static_plan(model, feeds), MOBILE))
    assert result.inputs == model.inputs
    assert sqnr(output(model, feeds), output(result, feeds)) > 30
