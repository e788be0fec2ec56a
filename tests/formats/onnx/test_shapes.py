import numpy as np
import pytest

from slim.formats.open import open_model
from slim.graph import RunOptions, Selection
from tests.builders.onnx_models import Builder, transformer

MICROSOFT = {"domain": "com.microsoft"}


def check_against_runtime(net, tmp_path, **shapes):
    """Every tensor's shape is known and right, and what the symbolic view knows is right too."""
    model = open_model(net.save(tmp_path / "model.onnx"))
    view, symbolic = model.view(shapes), model.symbolic_view()
    taps = tuple(name for node in view.graph.nodes for name in node.outputs if name)
    feeds = {port.name: np.ones(view.tensors[port.name].shape, port.dtype) for port in model.inputs}
    for name, array in model.runner(RunOptions(taps=taps)).run(feeds).items():
        assert (view.tensors[name].dtype, view.tensors[name].shape) == (array.dtype.name, array.shape), name
        if (claimed := symbolic.tensors[name].shape) is not None:
            assert all(size in (None, real) for size, real in zip(claimed, array.shape, strict=True)), name
    return model


@pytest.mark.parametrize("shape", [(1, 1), (3, 7)])
def test_a_transformers_shape_arithmetic(tmp_path, shape):
    model = check_against_runtime(transformer(), tmp_path, ids=shape)
    scores = next(node for node in model.symbolic_view().nodes if node.name == "mix")
    assert model.symbolic_view().tensors[scores.outputs[0]].shape == (None, 4, None, 8)


def test_free_sizes_are_asked_for_by_name(tmp_path):
    path = transformer().save(tmp_path / "model.onnx")
    assert open_model(path).view().unbound_dims == ("--dim seq=N",)
    assert open_model(path, Selection(dims={"seq": 5})).view().tensors["hidden"].shape == (1, 5, 32)


def test_pytorchs_expand_and_a_sliced_mask(tmp_path):
    net = Builder()
    shape = net.node("Shape", net.input("x", ["batch", "seq"]))
    length = net.node("Slice", shape, [-1], [2**63 - 1])
    wanted = net.node("Concat", net.node("Slice", shape, [0], [1]), [-1], length, axis=0)
    target = net.node("Where", net.node("Equal", wanted, [-1, -1, -1]), [1, 1, 1], wanted)
    half = net.node("Cast", net.node("Ceil", net.node("Div", net.node("Cast", length, to=1), 2.0)), to=7)
    net.output(net.node("Expand", net.random(1, 5, 1), target, output="y"))
    net.output(net.node("Slice", net.random(4, 64), net.node("Div", net.node("Neg", half), [2]), [64], [1]))
    model = check_against_runtime(net, tmp_path, x=(2, 9))
    assert model.symbolic_view().tensors["y"].shape == (None, 5, None)


def test_stale_declarations_yield_to_inference_but_serve_unknown_ops(tmp_path):
    net = Builder()
    net.output(net.node("Relu", net.input("x", ["batch", 4]), output="stale"), [1, 4])
    net.output(net.node("Relu", "x", domain="custom", output="declared"), ["batch", 9])
    net.output(net.node("NonZero", "x", output="found"), dtype="int64")
    tensors = open_model(net.save(tmp_path / "model.onnx")).view({"x": (3, 4)}).tensors
    assert [tensors[name].shape for name in ("stale", "declared", "found")] == [(3, 4), (3, 9), (2, None)]


def test_sizes_that_do_not_fit_are_reported(tmp_path):
    net = Builder()
    net.output(net.node("MatMul", net.input("x", [1, "width"]), net.random(4, 2), name="dense", output="y"))
    view = open_model(net.save(tmp_path / "model.onnx")).view({"x": (1, 5)})
    assert "'dense' does not fit" in view.notes[0]
    assert (view.tensors["y"].dtype, view.tensors["y"].shape) == ("float32", None)


def test_a_branch_that_cannot_take_these_sizes_is_ruled_out(tmp_path):
    net, branches = Builder(), {}
    for label, width in (("then_branch", 4), ("else_branch", 8)):
        branch = Builder(prefix=label)
        branch.output(branch.node("MatMul", "x", branch.random(width, width)))
        branches[label] = branch.graph()
    net.input("x", [1, "width"])
    net.output(net.node("If", net.input("flag", [], "bool"), output="y", **branches))
    model = open_model(net.save(tmp_path / "model.onnx"))
    view = model.view({"x": (1, 8)})
    assert [graph.name for graph in view.nodes[0].subgraphs if graph.can_run] == ["else_branchgraph"]
    assert view.nodes[0].captures == ("x",)
    assert (view.tensors["y"].shape, model.symbolic_view().tensors["y"].shape) == ((1, 8), (1, None))


def loop(grows):
    body = Builder(prefix="body_")
    body.input("index", [], "int64")
    body.output(body.node("Identity", body.input("go", [], "bool")), [], "bool")
    state = body.input("state", None)
    body.output(body.node("Concat", state, state, axis=0) if grows else body.node("Relu", state))
    body.output(body.node("ReduceSum", state, [0], keepdims=0))
    net = Builder()
    for name in net.node("Loop", 3, True, net.input("x", [2, 4]), body=body.graph(), output=["last", "sums"]):
        net.output(name)
    return net


def test_a_loop_with_a_fixed_count(tmp_path):
    assert check_against_runtime(loop(grows=False), tmp_path).view().nodes[0].repeats == 3


def test_a_state_that_grows_has_no_fixed_size(tmp_path):
    tensors = open_model(loop(grows=True).save(tmp_path / "model.onnx")).view().tensors
    assert [tensors[name].shape for name in ("state", "last", "sums")] == [(None, 4), (None, 4), (3, 4)]


def test_scan(tmp_path):
    body = Builder(prefix="body_")
    total = body.output(body.node("Add", body.input("sum", None), body.input("row", None)))
    body.output(body.node("Neg", total))
    net = Builder()
    operands = net.input("start", [4]), net.input("rows", [4, "steps"])
    settings = {"num_scan_inputs": 1, "scan_input_axes": [1], "scan_output_axes": [-1]}
    for name in net.node("Scan", *operands, body=body.graph(), output=["total", "each"], **settings):
        net.output(name)
    model = check_against_runtime(net, tmp_path, rows=(4, 6))
    assert model.view({"rows": (4, 6)}).nodes[0].repeats == 6


def test_onnx_runtimes_integer_ops(tmp_path):
    net, grid = Builder(), (0.1, np.uint8(128))
    x = net.node("QuantizeLinear", net.input("x", ["batch", 2, 4, 4]), *grid, **MICROSOFT)
    x = net.node("QLinearAdd", x, *grid, np.ones((2, 1, 1), np.uint8), *grid, *grid, **MICROSOFT)
    x = net.node("QLinearConcat", *grid, x, *grid, x, *grid, axis=1, **MICROSOFT)
    x = net.node("QLinearAveragePool", x, *grid, *grid, kernel_shape=[2, 2], **MICROSOFT)
    x = net.node("QLinearSigmoid", x, *grid, *grid, **MICROSOFT)
    x = net.node(
        "Flatten", net.node("QLinearGlobalAveragePool", x, *grid, *grid, channels_last=0, **MICROSOFT)
    )
    x = net.node("QGemm", x, *grid, np.ones((32, 4), np.int8), 0.1, np.int8(0), transB=1, **MICROSOFT)
    packed, scales = np.ones((6, 1, 16), np.uint8), net.random(6)
    x = net.node("MatMulNBits", x, packed, scales, K=32, N=6, bits=4, block_size=32, **MICROSOFT)
    net.output(net.node("DynamicQuantizeMatMul", x, np.ones((6, 3), np.int8), 0.1, **MICROSOFT))
    model = check_against_runtime(net, tmp_path, x=(2, 2, 4, 4))
    assert model.view().nodes[-2].macs == 32 * 6


def test_onnx_runtimes_transformer_ops(tmp_path):
    net = Builder()
    tables = net.random(10, 8), net.random(10, 8), "", net.random(8), net.random(8)
    ids = net.input("ids", ["batch", "seq"], "int32")
    x, _ = net.node("EmbedLayerNormalization", ids, "", *tables, output=["embedded", "mask"], **MICROSOFT)
    y = net.node("Attention", x, net.random(8, 24), net.random(24), num_heads=2, **MICROSOFT)
    y = net.node("MultiHeadAttention", y, x, x, num_heads=2, **MICROSOFT)
    y = net.node(
        "FastGelu", net.node("SkipLayerNormalization", y, x, net.random(8), **MICROSOFT), **MICROSOFT
    )
    net.output(net.node("FusedMatMul", y, x, transB=1, **MICROSOFT))
    view = check_against_runtime(net, tmp_path, ids=(1, 5)).view({"ids": (1, 5)})
    assert [node.macs for node in view.nodes[1:3]] == [5 * 8 * 24 + 2 * 5 * 5 * 8, 2 * 5 * 5 * 8]


def test_attention_does_not_take_a_free_cache_length_for_zero(tmp_path):
    net = Builder(23)
    query = net.input("query", [1, 2, 4, 8])
    past = net.input("past", [1, 2, "past", 8])
    outputs = net.node("Attention", query, query, query, "", past, past, output=["y", "keys", "values"])
    net.output(outputs[0])
    model = open_model(net.save(tmp_path / "model.onnx"))
    assert model.symbolic_view().tensors["y"].shape == (1, 2, 4, 8)
    assert model.symbolic_view().tensors["keys"].shape[2] is None
    assert model.view({"past": (1, 2, 3, 8)}).tensors["keys"].shape == (1, 2, 7, 8)
