"""What LiteRT and TFLite Micro run on integers."""

import dataclasses

from slim.errors import InputError
from slim.formats.tflite import lstm, versions
from slim.formats.tflite.integer_ops import AS_PRODUCTS, TABULATED
from slim.graph import Grid, Target

_FIXED_GRIDS = {
    ("SOFTMAX", 8): Grid(1 / 256, -128),
    ("LOGISTIC", 8): Grid(1 / 256, -128),
    ("TANH", 8): Grid(1 / 128, 0),
    ("L2_NORMALIZATION", 8): Grid(1 / 128, 0),
    ("LOG_SOFTMAX", 8): Grid(1 / 16, 127),
    **{(op, 16): Grid(1 / 32768, 0, 16) for op in ("SOFTMAX", "LOGISTIC", "TANH")},
}
_NO_INT16_IN_MICRO = "GATHER MIRROR_PAD REDUCE_MAX RESIZE_BILINEAR"

_MOBILE = Target(
    "mobile",
    timed_on_host=False,
    # Older releases have no int8 DIV, and no op version tells them so.
    static_ops=frozenset({*versions.INT8, *AS_PRODUCTS} - {"DIV"}),
    wide_ops=frozenset({*versions.INT16, *AS_PRODUCTS, "SQUARED_DIFFERENCE"}),
    dynamic_ops=frozenset(versions.DYNAMIC),
    fixed_grids=_FIXED_GRIDS,
    per_tensor_ops=frozenset({"BATCH_MATMUL"}),
)
TARGETS = {
    "mobile": _MOBILE,
    "cpu": dataclasses.replace(_MOBILE, name="cpu", timed_on_host=True),
    "mcu": dataclasses.replace(
        _MOBILE,
        name="mcu",
        integer_only=True,
        static_ops=_MOBILE.static_ops - {"TILE"} | {"CAST", "DIV", lstm.OP, *TABULATED},
        wide_ops=_MOBILE.wide_ops.difference(_NO_INT16_IN_MICRO.split()),
        dynamic_ops=frozenset(),
        weight_bits=(8,),
    ),
    # The GPU delegate computes in floating point, so grids would only add error and conversions.
    "gpu": Target("gpu", timed_on_host=False),
}


def target_named(name: str | None) -> Target:
    if name not in (None, *TARGETS):
        raise InputError(f"--target {name} is not known for TFLite; choose one of: {', '.join(TARGETS)}")
    return TARGETS[name or "mobile"]
