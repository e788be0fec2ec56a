import subprocess
import sys
from pathlib import Path

import pytest
import tensorflow as tf
from tensorflow.python.tools.selective_registration_header_lib import get_header

import slim
from slim.formats.open import open_model
from slim.runtimes.coverage import missing_kernels
from tests.builders import tensorflow_models
from tests.builders.runtime_binaries import compile_cpp, macho, needs_compiler


@pytest.fixture
def mlp(tmp_path):
    return tensorflow_models.save(tensorflow_models.mlp(), tmp_path / "mlp.pb")


def test_the_header_equals_that_of_tensorflows_generator(tmp_path):
    graphs = (
        tensorflow_models.convnet(),
        tensorflow_models.branching(v1_control_flow=True),
        tensorflow_models.looping(),
    )
    models = [str(tensorflow_models.save(graph, tmp_path / f"{at}.pb")) for at, graph in enumerate(graphs)]
    [header] = slim.kernels(*models, runtime="tensorflow", out=tmp_path).files
    assert header.read_text().splitlines()[1:] == get_header(models).splitlines()[1:]


@needs_compiler
def test_the_header_selects_in_tensorflows_own_macros(tmp_path, mlp):
    slim.kernels(mlp, runtime="tensorflow", out=tmp_path)
    (tmp_path / "main.cc").write_text("""
        #include "tensorflow/core/framework/registration/registration.h"
        static_assert(SHOULD_REGISTER_OP("BiasAdd") && !SHOULD_REGISTER_OP("Conv2D"));
        static_assert(SHOULD_REGISTER_OP_KERNEL("BiasOp<CPUDevice, float>"));
        static_assert(!SHOULD_REGISTER_OP_KERNEL("BiasOp<CPUDevice, double>"));""")
    include = Path(tf.__file__).with_name("include")
    compile_cpp(
        "-fsyntax-only", "-DSELECTIVE_REGISTRATION", f"-I{tmp_path}", f"-I{include}", tmp_path / "main.cc"
    )


def test_a_node_placed_on_a_gpu_gets_the_cpu_kernel(tmp_path):
    graph = tensorflow_models.mlp()
    for node in graph.node:
        node.device = "/device:GPU:0"
    result = slim.kernels(
        tensorflow_models.save(graph, tmp_path / "m.pb"), runtime="tensorflow", out=tmp_path
    )
    assert (result.gaps, '"BiasOp<CPUDevice, float>"' in result.files[0].read_text()) == ((), True)


def test_a_saved_model_keeps_the_ops_that_restore_its_variables(tmp_path):
    module = tf.Module()
    module.scale = tf.Variable(2.0)
    serve = tf.function(lambda x: x * module.scale, input_signature=[tf.TensorSpec([1, 4])])
    tf.saved_model.save(module, tmp_path / "saved", signatures=serve)
    result = slim.kernels(tmp_path / "saved", runtime="tensorflow", out=tmp_path)
    assert {"Mul", "RestoreV2", "AssignVariableOp", "VarHandleOp"} <= {kernel.op for kernel in result.kernels}
    assert result.gaps == ()


def test_missing_kernels(tmp_path, mlp):
    slim.kernels(mlp, runtime="tensorflow", out=tmp_path / "out")
    convnet = tensorflow_models.save(tensorflow_models.convnet(), tmp_path / "convnet.pb")
    assert missing_kernels(open_model(mlp), tmp_path / "out") == ()
    assert {"Conv2D", "kernel Conv2DOp<CPUDevice,float>"} <= set(
        missing_kernels(open_model(convnet), tmp_path / "out")
    )
    with pytest.raises(slim.InputError, match="not a kernel selection"):
        missing_kernels(open_model(mlp), mlp)


def test_a_stripped_binary_is_audited_by_its_class_names(tmp_path, mlp):
    needed = [
        name for k in slim.kernels(mlp, runtime="tensorflow", out=tmp_path).kernels for name in k.variants
    ]
    held = [name for name in needed if not name.startswith("BiasOp")]
    strings = [*held, "Conv2DOp<CPUDevice, float>", "tensorflow/core/kernels/constant_op.cc"]
    (tmp_path / "lib").write_bytes(macho(0x100000C, [], strings))
    [audit] = slim.kernels(mlp, runtime="tensorflow", audit=tmp_path / "lib").audits
    assert (audit.missing, audit.unneeded) == (("BiasAdd (BiasOp<CPUDevice, float>)",), ("Conv2DOp",))
    assert "-DSELECTIVE_REGISTRATION" in audit.causes[0].fix


def test_the_verb_imports_no_runtime_until_it_is_used():
    runtimes = {"tensorflow", "onnxruntime", "ai_edge_litert"}
    code = f"import sys, slim.api.kernels; print({runtimes} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
