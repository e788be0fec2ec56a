"""Make one .tflite file with one peer tool. benchmark_tflite.py runs this in that tool's environment.

python scripts/run_tflite_peer.py TOOL MODEL CALIBRATION.npz OUTPUT
"""

import sys
from pathlib import Path

import numpy as np

MOBILENET_OUTPUT = "MobilenetV1/Predictions/Reshape_1"


def converter_for(model: Path) -> object:
    import tensorflow as tf

    if model.suffix == ".pb":
        return tf.compat.v1.lite.TFLiteConverter.from_frozen_graph(str(model), ["input"], [MOBILENET_OUTPUT])
    if model.is_dir():
        # MLPerf Tiny's SavedModel is too old for TensorFlow 2's loader.
        return tf.compat.v1.lite.TFLiteConverter.from_saved_model(str(model))

    class OldDepthwise(tf.keras.layers.DepthwiseConv2D):
        def __init__(self, **config: object) -> None:
            known = {key: value for key, value in config.items() if key != "groups" and key[:7] != "kernel_"}
            super().__init__(config["kernel_size"], **known)

    network = tf.keras.models.load_model(model, {"DepthwiseConv2D": OldDepthwise}, compile=False)
    return tf.lite.TFLiteConverter.from_keras_model(network)


def convert(model: Path, samples: np.ndarray) -> bytes:
    """In float. It gets a signature if it has none, because ai-edge-quantizer needs one."""
    from ai_edge_litert import schema_py_generated as schema
    from ai_edge_litert.tools import flatbuffer_utils

    converted = flatbuffer_utils.read_model_from_bytearray(bytearray(converter_for(model).convert()))
    graph = converted.subgraphs[0]
    ports = [[schema.TensorMapT(graph.tensors[at].name, at)] for at in (graph.inputs[0], graph.outputs[0])]
    converted.signatureDefs = converted.signatureDefs or [schema.SignatureDefT(*ports, "serving_default")]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(converted))


def tensorflow(model: Path, samples: np.ndarray) -> bytes:
    import tensorflow as tf

    converter = converter_for(model)
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample[None]] for sample in samples)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    return converter.convert()


def ai_edge_quantizer(model: Path, samples: np.ndarray) -> bytes:
    from ai_edge_litert.interpreter import Interpreter
    from ai_edge_quantizer import quantizer, recipe

    ((key, ports),) = Interpreter(str(model)).get_signature_list().items()
    tool = quantizer.Quantizer(str(model), recipe.static_wi8_ai8())
    ranges = tool.calibrate({key: [{ports["inputs"][0]: sample[None]} for sample in samples]}, num_threads=1)
    return bytes(tool.quantize(ranges).quantized_model)


TOOLS = {"float": convert, "tensorflow": tensorflow, "ai-edge-quantizer": ai_edge_quantizer}

if __name__ == "__main__":
    tool, model, calibration, output = sys.argv[1:]
    Path(output).write_bytes(TOOLS[tool](Path(model), np.load(calibration)["x"]))
