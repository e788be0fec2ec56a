import numpy as np
import onnx
import pytest

from slim.formats.onnx.draft import Draft
from slim.formats.open import open_model
from slim.graph import RunOptions
from tests.builders.onnx_models import Builder, mlp

NONE = np.zeros(0, np.float32)


@pytest.mark.parametrize("dtype", ["int8", "int4"])
def test_new_weights_run_and_save_and_old_ones_go(tmp_path, dtype):
    model = open_model(mlp((63, 65)).save(tmp_path / "model.onnx"))
    values = np.random.default_rng(0).integers(-8, 8, (63, 65), np.int8)
    draft = Draft(model)
    draft.raise_opset(21)
    operands = [draft.add_constant("w", values, dtype), draft.add_constant("w", np.float32(0.5))]
    draft.add_node("DequantizeLinear", operands, ["real"], axis=0)
    draft.node("dense0").input[1:] = ["real"]
    changed = draft.finish()

    assert operands == ["w", "w_1"] and len(changed.payloads) == 1
    assert [node.op for node in changed.view().nodes] == ["DequantizeLinear", "Gemm"]
    assert [node.op for node in model.view().nodes] == ["Gemm"]
    result = changed.runner(RunOptions(taps=("real",))).run({"x": np.ones((1, 63), np.float32)})
    np.testing.assert_array_equal(result["real"], values / 2)
    changed.save(tmp_path / "saved.onnx")
    onnx.checker.check_model(tmp_path / "saved.onnx", full_check=True)
    stored = onnx.load(tmp_path / "saved.onnx").graph.initializer
    assert [tensor.name for tensor in stored] == operands
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(stored[0]).astype(np.int8), values)


@pytest.mark.parametrize(
    ("op", "opset", "operands", "attributes"),
    [
        ("Upsample", 7, [], {"scales": [1.0, 1.0, 2.0, 2.0], "mode": "linear"}),
        ("Upsample", 9, [[1.0, 1.0, 1.5, 3.0]], {}),
        ("Resize", 10, [[1.0, 1.0, 1.5, 3.0]], {}),
        ("Resize", 10, [[1.0, 1.0, 0.6, 0.6]], {}),
        (
            "Resize",
            11,
            [NONE, [1.0, 1.0, 1.5, 3.0]],
            {"coordinate_transformation_mode": "tf_half_pixel_for_nn", "nearest_mode": "floor"},
        ),
        ("Softmax", 11, [], {"axis": 1}),
        ("Clip", 7, [], {"min": 0.0}),
        ("Pad", 7, [], {"pads": [0, 0, 1, 1] * 2, "value": 1.0}),
        ("ReduceMean", 11, [], {"axes": [1]}),
    ],
)
def test_raising_the_opset_keeps_results_and_names(tmp_path, op, opset, operands, attributes):
    net = Builder(opset)
    inner = net.node(op, net.input("x", ["batch", 3, 6, 9]), *operands, name="old", **attributes)
    net.output(net.node("Neg", inner))
    model = open_model(net.save(tmp_path / "model.onnx"))
    draft = Draft(model)
    draft.raise_opset(21)
    raised, feeds = draft.finish(), {"x": net.random(2, 3, 6, 9)}
    before, after = (each.runner(RunOptions(taps=(inner,))).run(feeds)[inner] for each in (model, raised))
    np.testing.assert_allclose(after, before, atol=1e-6)
    assert raised.opset == 21 and "old" in {node.name for node in raised.view().nodes}


def test_a_softmax_over_the_last_axis_stays_one_node(tmp_path):
    net = Builder(11)
    x = net.input("x", ["batch", 4])
    net.output(net.node("Softmax", net.node("Reshape", x, net.node("Shape", x)), axis=1))
    draft = Draft(open_model(net.save(tmp_path / "model.onnx")))
    draft.raise_opset(13)
    assert [node.op for node in draft.finish().view().nodes] == ["Shape", "Reshape", "Softmax"]
