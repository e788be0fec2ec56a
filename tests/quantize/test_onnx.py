import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnxruntime import quantization

import slim
from slim.graph import Mode
from tests.builders.onnx_models import Builder, mlp
from tests.quantize.runs import executed_ops, normal, outputs, sqnr

IMAGES = {"x": normal(96, 16, 12, 12)}
UNSEEN_IMAGES = {"x": normal(16, 16, 12, 12, seed=1)}
TOKENS = {"x": normal(48, 16, 256)}


def uneven_convnet(folder):
    """Its channels differ thirtyfold in size, as they do after batch norms are folded."""
    net = Builder()
    x, sizes = net.input("x", ["batch", 16, 12, 12]), np.ones(16, np.float32)
    for last in (False, False, True):
        weight = net.random(32, len(sizes), 3, 3) / sizes[:, None, None]
        sizes = np.ones(32, np.float32) if last else np.geomspace(0.1, 3, 32, dtype=np.float32)
        x = net.node("Conv", x, weight * sizes[:, None, None, None], net.random(32) * sizes, pads=[1] * 4)
        x = x if last else net.node("Relu", x)
    net.output(x)
    return net.save(folder / "model.onnx")


def feed_forward(folder):
    """One hidden channel is a hundred times the others, as in trained transformers."""
    net = Builder()
    first, second = net.random(256, 512), net.random(512, 256)
    first[:, 7] *= 100
    second[7] /= 30
    x = net.node("Add", net.node("MatMul", net.input("x", ["batch", "tokens", 256]), first), net.random(512))
    net.output(net.node("Add", net.node("MatMul", net.node("Softplus", x), second), net.random(256)))
    return net.save(folder / "model.onnx")


def test_static_convolutions_are_fused_and_have_half_the_error_of_onnx_runtimes(tmp_path):
    model, theirs = uneven_convnet(tmp_path), tmp_path / "theirs.onnx"
    result = slim.quantize(model, data=IMAGES, target="mobile")
    out = tmp_path / "model.int8.onnx"
    assert result.output == str(out)
    assert executed_ops(out).count("QLinearConv") == 3

    class Reader(quantization.CalibrationDataReader):
        rows = iter(IMAGES["x"])

        def get_next(self):
            return next(({"x": row[None]} for row in self.rows), None)

    unsigned = quantization.QuantType.QUInt8
    quantization.quantize_static(
        model, theirs, Reader(), per_channel=True, reduce_range=True, activation_type=unsigned
    )
    assert sqnr(model, out, UNSEEN_IMAGES) > sqnr(model, theirs, UNSEEN_IMAGES) + 6
    assert result.accuracy.sqnr_db == pytest.approx(sqnr(model, out, UNSEEN_IMAGES), abs=1)


def test_no_pair_of_products_can_saturate_16_bits(tmp_path):
    """With every input at 255, the kernel must give the exact sum on any CPU."""
    out = slim.quantize(uneven_convnet(tmp_path), data=IMAGES, target="mobile").output
    stored = [numpy_helper.to_array(tensor) for tensor in onnx.load(out).graph.initializer]
    weights = [array for array in stored if array.dtype == np.int8 and array.ndim == 4]
    assert len(weights) == 3
    for weight in weights:
        packed = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1).astype(int)
        assert np.abs(packed[:, 0::2] + packed[:, 1::2]).max() <= 128
        assert np.abs(packed).max() > 64
        # The bias cancels the exact sum, so any clamped pair shows in the output.
        net, bias = Builder(), (-255 * packed.sum(axis=1)).astype(np.int32)
        x = net.input("x", [1, *weight.shape[1:]], "uint8")
        operands = (x, 1.0, np.uint8(0), weight, 1.0, np.int8(0), 1.0, np.uint8(128), bias)
        net.output(net.node("QLinearConv", *operands), dtype="uint8")
        full = {"x": np.full((1, *weight.shape[1:]), 255, np.uint8)}
        assert (outputs(net.save(tmp_path / "full.onnx"), full) == 128).all()


def test_an_outlier_channel_does_not_ruin_dynamic_products(tmp_path):
    model, theirs = feed_forward(tmp_path), tmp_path / "theirs.onnx"
    result = slim.quantize(model, data=TOKENS, target="mobile")
    quantization.quantize_dynamic(model, theirs, per_channel=True, reduce_range=True)
    unseen = {"x": normal(8, 5, 256, seed=1)}
    assert [decision.mode for decision in result.decisions] == [Mode.DYNAMIC] * 2
    assert executed_ops(tmp_path / "model.int8.onnx").count("DynamicQuantizeMatMul") == 2
    assert sqnr(model, result.output, unseen) > max(sqnr(model, theirs, unseen) + 12, 30)


def test_the_gpu_target_gets_no_integer_op(tmp_path):
    out = slim.quantize(uneven_convnet(tmp_path), data=IMAGES, target="gpu").output
    assert {node.op_type for node in onnx.load(out).graph.node} == {"Cast", "Mul", "Conv", "Relu"}


def test_without_data_nothing_is_calibrated(tmp_path):
    result = slim.quantize(uneven_convnet(tmp_path), target="mobile")
    assert (result.synthetic, result.calibration_samples) == (True, 0)
    assert {decision.mode for decision in result.decisions} <= {Mode.WEIGHTS, Mode.FLOAT}


def test_samples_may_differ_in_length(tmp_path):
    samples = [{"x": normal(1, 3 + index % 7, 256, seed=index)} for index in range(40)]
    result = slim.quantize(feed_forward(tmp_path), data=samples, target="mobile")
    assert (result.calibration_samples, result.samples) == (30, 10)
    assert result.accuracy.sqnr_db > 28


@pytest.mark.parametrize(("precision", "size", "least_db"), [("int4", 0.15, 15), ("float16", 0.51, 60)])
def test_other_widths(tmp_path, precision, size, least_db):
    model = feed_forward(tmp_path)
    result = slim.quantize(model, precision=precision, data=TOKENS, min_sqnr=least_db, target="mobile")
    assert result.output == str(tmp_path / f"model.{precision}.onnx")
    assert result.size_ratio <= size
    assert sqnr(model, result.output, {"x": normal(8, 5, 256, seed=1)}) >= least_db


def test_int4_sends_the_loudest_inputs_around_the_rounding(tmp_path):
    net, offsets = Builder(), np.where(np.arange(256) == 9, 200, 0).astype(np.float32)
    weight = net.random(256, 512)
    weight[9] /= 200
    net.output(net.node("MatMul", net.input("x", ["batch", 256]), weight))
    model = net.save(tmp_path / "model.onnx")
    result = slim.quantize(model, precision="int4", data=normal(400, 256) + offsets, target="mobile")
    assert result.plan == "int4 weights"
    assert sqnr(model, result.output, {"x": normal(16, 256, seed=1) + offsets}) > 20.5


def test_more_room_gives_more_accuracy_within_the_size(tmp_path):
    model, data = mlp((128, 128, 128, 128, 64)).save(tmp_path / "model.onnx"), {"x": normal(400, 128)}
    found = {
        size: slim.quantize(model, data=data, max_size=size, min_sqnr=5, target="gpu")
        for size in (45e3, 65e3, 125e3)
    }
    assert all(result.after.file_bytes <= size for size, result in found.items())
    assert np.diff([result.accuracy.sqnr_db for result in found.values()]).min() > 6


def test_a_size_that_cannot_pass_is_told_the_smallest_that_does(tmp_path):
    model, options = feed_forward(tmp_path), {"data": TOKENS, "min_sqnr": 33, "target": "gpu"}
    with pytest.raises(slim.GuardError, match="smallest result that passes") as caught:
        slim.quantize(model, max_size="150kB", **options)
    assert list(tmp_path.iterdir()) == [model]
    size = caught.value.result.after.file_bytes
    assert slim.quantize(model, max_size=size, **options).after.file_bytes <= size


def test_kept_layers_keep_their_exact_weights_and_say_why(tmp_path):
    net = mlp((128, 128, 64))
    result = slim.quantize(net.save(tmp_path / "model.onnx"), keep_float=["*e1"], target="gpu")
    assert [(d.stored_as, d.reason) for d in result.decisions][1] == ("float32", "--keep-float")
    assert net.initializers[2].raw_data in (tmp_path / "model.int8.onnx").read_bytes()
    with pytest.raises(slim.InputError, match="matches no node"):
        slim.quantize(tmp_path / "model.onnx", keep_float=["dense9"])


def test_an_output_that_is_always_empty_is_no_obstacle(tmp_path):
    net = mlp((128, 128))
    net.output(net.node("Slice", "y", [0], [0], [1]))
    assert slim.quantize(net.save(tmp_path / "model.onnx"), target="gpu").passed


def test_a_model_that_draws_noise_is_compared_on_the_same_draws(tmp_path):
    net = mlp((128, 128))
    net.output(net.node("Add", "y", net.node("RandomNormalLike", "y")))
    assert slim.quantize(net.save(tmp_path / "model.onnx"), target="gpu").accuracy.sqnr_db > 30
