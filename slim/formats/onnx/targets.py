"""Where ONNX models run."""

from dataclasses import replace

from slim.errors import InputError
from slim.graph import Target

_TARGETS = {
    "cpu": Target(
        "cpu",
        timed_on_host=True,
        # The ops that ONNX Runtime runs on uint8 when they stand between Dequantize and Quantize.
        static_ops=frozenset(
            {
                *("Conv", "Add", "Mul", "Relu", "Clip", "LeakyRelu", "Sigmoid"),
                *("MaxPool", "AveragePool", "GlobalAveragePool", "Resize"),
                *("Concat", "Split", "Slice", "Reshape", "Transpose", "Squeeze", "Unsqueeze"),
            }
        ),
        dynamic_ops=frozenset({"MatMul", "Gemm"}),
        # Without VNNI, x86 adds two uint8 x int8 products in 16 bits: 255 * 128 still fits.
        pair_limit=128,
        maps_inputs=True,
        scales_inputs=True,
        weight_bits=(4, 8, 16),
    ),
    # GPU providers send integer ops back to the CPU, while widened weights are folded when the model loads.
    "gpu": Target("gpu", timed_on_host=False, scales_inputs=True, weight_bits=(4, 8, 16)),
}
_TARGETS["mobile"] = replace(_TARGETS["cpu"], name="mobile", timed_on_host=False)


def target(name: str | None) -> Target:
    if (name or "cpu") not in _TARGETS:
        raise InputError(
            f"an ONNX model has no target {name!r}; choose one of {', '.join(_TARGETS)}. "
            "Microcontrollers need a TensorFlow or TFLite model"
        )
    return _TARGETS[name or "cpu"]
