"""Scores ONNX files in ONNX Runtime itself, without slim's own runner or arithmetic."""

import numpy as np
import onnx
import onnxruntime


def session(path, optimized=None):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    options.optimized_model_filepath = str(optimized or "")
    return onnxruntime.InferenceSession(path, options)


def outputs(path, arrays):
    loaded, count = session(path), len(next(iter(arrays.values())))
    rows = [loaded.run(None, {name: x[at : at + 1] for name, x in arrays.items()})[0] for at in range(count)]
    return np.concatenate(rows).astype(float)


def sqnr(before, after, arrays, channel_axis=None):
    """In dB: of the whole first output, or of its worst channel."""
    reference, candidate = outputs(before, arrays), outputs(after, arrays)
    axes = tuple(axis for axis in range(reference.ndim) if axis != channel_axis)
    noise = np.square(candidate - reference).sum(axes) + 1e-60
    return float(10 * np.log10(np.square(reference).sum(axes) / noise).min())


def executed_ops(path):
    optimized = path.with_stem("optimized")
    session(path, optimized)
    return [node.op_type for node in onnx.load(optimized).graph.node]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)
