import json
import subprocess

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings
from hypothesis import strategies as st

import slim
from slim.cli.main import run
from slim.formats.open import open_model
from slim.formats.tflite import micro
from slim.runtimes.coverage import missing_kernels
from slim.runtimes.sources import string_literal
from tests.builders import onnx_models, tflite_models
from tests.builders.runtime_binaries import TOY, chain_of, compile_cpp, needs_compiler, write_headers

REGISTER = """
BuiltinOpResolver::BuiltinOpResolver() {
  AddBuiltin(BuiltinOperator_RELU, Register_RELU(), /* min_version = */ 1,
             /* max_version = */ 3);
  AddBuiltin(BuiltinOperator_NEG,
             tflite::ops::builtin::Register_NEG());
  // AddBuiltin(BuiltinOperator_EXP, Register_EXP());
  AddCustom("MyOp", tflite::ops::custom::Register_MINE());
}"""
MICRO_RESOLVER = """
#include "{toy}/lite.h"
#define TF_LITE_ENSURE_STATUS(call) if ((call) != kTfLiteOk) return kTfLiteError
namespace tflite {{
template <unsigned kCount> struct MicroMutableOpResolver {{
  static_assert(kCount == {count});
  TfLiteStatus AddCustom(const char*, const TFLMRegistration*);
  {methods}
}};
}}"""


@pytest.fixture
def source(tmp_path):
    file = tmp_path / "source/tflite/core/kernels/register.cc"
    file.parent.mkdir(parents=True)
    file.write_text(REGISTER)
    return tmp_path / "source"


def test_the_selection_is_the_union_with_version_ranges(tmp_path):
    first = chain_of(tmp_path / "a.tflite", "RELU", "RELU", "NEG")
    second = chain_of(tmp_path / "b.tflite", "RELU", version=3)
    result = slim.kernels(first, second, first, runtime="tflite", out=tmp_path / "out")
    assert [(k.op, k.variants, k.node_count, k.rare_nodes) for k in result.kernels] == [
        ("NEG", ("version 1",), 1, ("node2",)),
        ("RELU", ("version 1", "version 3"), 3, ()),
    ]
    assert "Register_RELU(), 1, 3);" in result.files[0].read_text()
    assert sorted(file.name for file in (tmp_path / "out").iterdir()) == [
        "selected_ops.cc",
        "slim_kernels.cmake",
    ]


def test_without_models_the_configured_ones_for_the_runtime_are_taken(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for op in ("RELU", "NEG"):
        (tmp_path / op).mkdir()
        chain_of(tmp_path / op / "model", op)
    (tmp_path / "ONNX").mkdir()
    onnx_models.mlp().save(tmp_path / "ONNX/model")
    (tmp_path / "slim.toml").write_text('version = 1\n[[models]]\npath = "*/model"\nmax_size = "1MB"\n')
    assert [kernel.op for kernel in slim.kernels(runtime="tflite").kernels] == ["NEG", "RELU"]
    assert run(["kernels", "--runtime", "tflite"]) == 0
    assert "NEG/model, " in capsys.readouterr().out
    with pytest.raises(slim.InputError, match="no configured model is for tensorflow"):
        slim.kernels(runtime="tensorflow")


def test_ops_of_subgraphs_are_selected(tmp_path):
    result = slim.kernels(tflite_models.looping().save(tmp_path / "m.tflite"), runtime="tflite", out=tmp_path)
    assert {"WHILE", "LESS", "FULLY_CONNECTED"} <= {kernel.op for kernel in result.kernels}


def test_an_op_that_is_listed_but_never_run_is_selected_for_tflite_but_not_for_micro(tmp_path):
    builder = tflite_models.Builder()
    x = builder.input("x", (1, 4))
    builder.op("NEG", "dropped", [x])
    builder.graph.operators.clear()
    model = builder.outputs(builder.op("RELU", "y", [x])).save(tmp_path / "m.tflite")
    result = slim.kernels(model, runtime="tflite", out=tmp_path)
    assert [(kernel.op, kernel.node_count) for kernel in result.kernels] == [("NEG", 0), ("RELU", 1)]
    assert "Register_NEG()" in result.files[0].read_text()
    assert [kernel.op for kernel in slim.kernels(model, runtime="tflite-micro", out=tmp_path).kernels] == [
        "RELU"
    ]


@needs_compiler
@pytest.mark.parametrize("root", ["tensorflow/lite", "tflite"])
def test_the_resolver_compiles_with_custom_and_flex_ops(tmp_path, root):
    model = chain_of(
        tmp_path / "m.tflite", "RELU", "FlexErf", "Mfcc", 'odd"op*/\\\n', "aeq.hadamard_rotation"
    )
    result = slim.kernels(model, runtime="tflite", out=tmp_path)
    assert [(gap.op, gap.kind) for gap in result.gaps] == [("FlexErf", "flex"), ('odd"op*/\\\n', "custom")]
    assert "Register_HADAMARD_ROTATION()" in result.files[0].read_text()
    write_headers(tmp_path, root)
    compile_cpp("-fsyntax-only", f"-I{tmp_path}", result.files[0])
    assert missing_kernels(open_model(model), result.files[0]) == ()


@needs_compiler
@settings(max_examples=4)
@given(st.lists(st.text(st.characters(codec="utf-8", min_codepoint=1)), min_size=20, max_size=20))
def test_names_reach_cpp_unchanged(tmp_path_factory, names):
    names, folder = [*names, "??/", "\x017", "\\"], tmp_path_factory.mktemp("literals")
    calls = "".join(f"fputs({string_literal(name)}, stdout); putchar(0);" for name in names)
    (folder / "main.cc").write_text(f"#include <stdio.h>\nint main() {{ {calls} }}")
    compile_cpp(folder / "main.cc", "-o", folder / "main")
    assert subprocess.check_output([folder / "main"]).decode().split("\0")[:-1] == names


@pytest.mark.parametrize(
    ("op", "version", "kind"), [("RELU", 4, "version"), ("NEG", 2, "version"), ("EXP", 1, "no_kernel")]
)
def test_what_the_users_source_cannot_run_is_an_error(tmp_path, source, capsys, op, version, kind):
    model = chain_of(tmp_path / "m.tflite", op, version=version)
    arguments = [
        "kernels",
        model,
        "--runtime",
        "tflite",
        "--source",
        source,
        "-o",
        tmp_path / "out",
        "--json",
    ]
    assert run(list(map(str, arguments))) == 1
    printed = capsys.readouterr()
    assert [(gap["op"], gap["kind"]) for gap in json.loads(printed.out)["gaps"]] == [(op, kind)]
    assert op in printed.err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("below", ["", "tflite"])
def test_what_the_users_source_has_is_accepted(tmp_path, source, below):
    model = chain_of(tmp_path / "m.tflite", "RELU", "MyOp", version=3)
    result = slim.kernels(model, runtime="tflite", source=source / below, out=tmp_path)
    assert result.gaps == ()
    assert "Register_MINE()" in result.files[0].read_text()


def test_without_a_source_the_versions_are_said_to_be_unchecked(tmp_path):
    result = slim.kernels(chain_of(tmp_path / "m.tflite", "RELU", version=9), runtime="tflite", out=tmp_path)
    assert any("--source" in note for note in result.notes)


@pytest.mark.parametrize(
    ("runtime", "op"), [("tflite", "STABLEHLO_SORT"), ("tflite-micro", "GELU"), ("tflite-micro", "FlexErf")]
)
def test_an_op_without_a_kernel_is_an_error(tmp_path, runtime, op):
    with pytest.raises(slim.GuardError, match=op):
        slim.kernels(chain_of(tmp_path / "m.tflite", "RELU", op), runtime=runtime, out=tmp_path / "out")


@pytest.mark.parametrize(
    ("runtime", "missing"), [("tflite", ("NEG", "RELU version 2")), ("tflite-micro", ("NEG",))]
)
def test_missing_kernels(tmp_path, runtime, missing):
    old = chain_of(tmp_path / "old.tflite", "RELU", "ABS")
    new = chain_of(tmp_path / "new.tflite", "RELU", "NEG", version=2)
    slim.kernels(old, runtime=runtime, out=tmp_path / "out")
    assert missing_kernels(open_model(old), tmp_path / "out") == ()
    assert missing_kernels(open_model(new), tmp_path / "out") == missing


@needs_compiler
def test_the_micro_header_calls_micros_own_method_names(tmp_path):
    methods = {
        "CUMSUM": "AddCumSum",
        "PADV2": "AddPadV2",
        "L2_POOL_2D": "AddL2Pool2D",
        "RELU6": "AddRelu6",
        "SELECT_V2": "AddSelectV2",
        "ADD_N": "AddAddN",
        "SignalPCAN": "AddPCAN",
        "TFLite_Detection_PostProcess": "AddDetectionPostprocess",
    }
    result = slim.kernels(
        chain_of(tmp_path / "m.tflite", *methods, "Mine"), runtime="tflite-micro", out=tmp_path
    )
    assert result.arena_bytes is None
    header = tmp_path / "tensorflow/lite/micro/micro_mutable_op_resolver.h"
    header.parent.mkdir(parents=True)
    declared = "".join(f"TfLiteStatus {method}();" for method in methods.values())
    header.write_text(MICRO_RESOLVER.format(toy=TOY, count=len(methods) + 1, methods=declared))
    (tmp_path / "main.cc").write_text('#include "selected_ops.h"')
    compile_cpp("-fsyntax-only", f"-I{tmp_path}", tmp_path / "main.cc")


def test_micros_source_decides_which_ops_it_has(tmp_path):
    (tmp_path / "micro_mutable_op_resolver.h").write_text(
        "TfLiteStatus AddFastGelu(\n const TFLMRegistration& r = Register_GELU()) {\n"
        "  // A remark.\n  return AddBuiltin(BuiltinOperator_GELU, r, Parse);\n}"
    )
    options = {"runtime": "tflite-micro", "source": tmp_path, "out": tmp_path}
    assert (
        "resolver.AddFastGelu()"
        in slim.kernels(chain_of(tmp_path / "a", "GELU"), **options).files[0].read_text()
    )
    with pytest.raises(slim.GuardError, match="RELU"):
        slim.kernels(chain_of(tmp_path / "b", "RELU"), **options)


def test_the_arena_is_the_smallest_that_runs_the_largest_model(tmp_path, monkeypatch):
    interpreter = pytest.importorskip("tflite_micro").runtime.Interpreter
    models = [
        tflite_models.mlp().save(tmp_path / "a.tflite"),
        tflite_models.convnet().save(tmp_path / "b.tflite"),
    ]
    result = slim.kernels(*models, runtime="tflite-micro", out=tmp_path)
    assert f"kTensorArenaSize = {result.arena_bytes} + 16;" in result.files[0].read_text()
    interpreter.from_file(str(models[1]), arena_size=result.arena_bytes + 16).invoke()
    with pytest.raises(RuntimeError):
        interpreter.from_file(str(models[1]), arena_size=result.arena_bytes - 64)

    monkeypatch.setattr(micro, "is_installed", lambda: False)
    estimated = slim.kernels(*models, runtime="tflite-micro", out=tmp_path)
    assert estimated.arena_bytes == pytest.approx(result.arena_bytes, rel=0.1)
    assert "only an estimate" in estimated.notes[0]


def with_int8_weights(op):
    builder = tflite_models.Builder()
    x = builder.input("x", (1, 4) if op == "FULLY_CONNECTED" else (1, 2, 2, 4))
    shape, table = {
        "FULLY_CONNECTED": ((4, 4), tflite_models.options("FullyConnected")),
        "CONV_2D": ((4, 1, 1, 4), tflite_models.options("Conv2D", strideH=1, strideW=1)),
        "DEPTHWISE_CONV_2D": (
            (1, 1, 1, 4),
            tflite_models.options("DepthwiseConv2D", strideH=1, strideW=1, depthMultiplier=1),
        ),
    }[op]
    weight = builder.constant("w", np.ones(shape), "int8")
    builder.graph.tensors[weight].quantization = schema.QuantizationParametersT(scale=[0.1], zeroPoint=[0])
    return builder.outputs(builder.op(op, "y", [x, weight, builder.random("b", (4,))], options=table))


def with_float16_weights(op):
    builder = tflite_models.Builder()
    x = builder.input("x", (1, 4))
    weight = builder.op(op, "w", [builder.constant("half", np.ones((1, 4)), "float16")])
    return builder.outputs(builder.op("ADD", "y", [x, weight], options=tflite_models.options("Add")))


@pytest.mark.parametrize("op", ["FULLY_CONNECTED", "CONV_2D", "DEPTHWISE_CONV_2D", "DEQUANTIZE"])
def test_weights_that_micro_refuses_are_an_error_even_without_its_wheel(tmp_path, monkeypatch, op):
    interpreter = pytest.importorskip("tflite_micro").runtime.Interpreter
    model = (with_float16_weights if op == "DEQUANTIZE" else with_int8_weights)(op).save(tmp_path / "m")
    with pytest.raises(RuntimeError):
        interpreter.from_file(str(model), arena_size=1 << 16)
    monkeypatch.setattr(micro, "is_installed", lambda: False)
    with pytest.raises(slim.GuardError, match=f"^{op}: .*--target mcu"):
        slim.kernels(model, runtime="tflite-micro", out=tmp_path / "out")
    (tmp_path / "ops.h").write_text("MicroMutableOpResolver<2> r; r.AddDequantize(); r.AddAdd();")
    assert missing_kernels(open_model(model), tmp_path / "ops.h") == (op,)


def test_operands_that_micro_refuses_on_loading_are_an_error(tmp_path):
    pytest.importorskip("tflite_micro")
    builder = tflite_models.Builder()
    y = builder.tensor("y", (1, 4), "int32")
    builder.node("CEIL", [builder.input("x", (1, 4), "int32")], [y])
    with pytest.raises(slim.GuardError, match=r"^CEIL: TFLite Micro cannot load"):
        slim.kernels(builder.outputs(y).save(tmp_path / "m"), runtime="tflite-micro", out=tmp_path)
