import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import slim
from slim.errors import InputError
from slim.formats.open import open_model
from slim.graph import RunOptions, limits
from tests.builders.onnx_models import Builder, branching, chain, mlp


def opened(proto, tmp_path):
    onnx.save(proto, tmp_path / "model.onnx")
    return open_model(tmp_path / "model.onnx")


def constants(model):
    return {name: t.constant.load() for name, t in model.view().tensors.items() if t.constant}


@pytest.mark.parametrize("raw", [True, False])
@pytest.mark.parametrize("count", [5, 5001])
@pytest.mark.parametrize(
    "element", ["FLOAT", "DOUBLE", "FLOAT16", "BFLOAT16", "INT8", "INT64", "UINT32", "BOOL", "INT4", "UINT2"]
)
def test_every_way_to_store_values_is_read_and_saved(tmp_path, element, count, raw):
    code = getattr(TensorProto, element)
    values = (np.arange(count) % 7 - 3).astype(helper.tensor_dtype_to_np_dtype(code))
    net = Builder(25)
    stored = numpy_helper.from_array(values, "w") if raw else helper.make_tensor("w", code, [count], values)
    net.initializers.append(stored)
    net.output(net.node("Shape", "w"), dtype="int64")
    model = opened(net.model(), tmp_path)
    assert len(model.payloads) == (count > 5)
    np.testing.assert_array_equal(constants(model)["w"].astype(float), values.astype(float))
    model.save(tmp_path / "saved.onnx")
    assert (
        numpy_helper.to_array(onnx.load(tmp_path / "saved.onnx").graph.initializer[0]).tobytes()
        == values.tobytes()
    )


def test_constant_nodes_are_constants_that_still_count(tmp_path):
    net = Builder()
    weight = net.random(40, 40)
    dense = net.node("Constant", value=numpy_helper.from_array(weight), output="dense")
    listed = net.node("Constant", value_floats=[1.0] * 40, output="listed")
    net.output(net.node("Gemm", net.input("x", [1, 40]), dense, listed))
    model = opened(net.model(), tmp_path)
    assert [node.op for node in model.view().nodes] == ["Gemm"]
    assert model.view().constant_ops == {"Constant": 2}
    np.testing.assert_array_equal(constants(model)["dense"], weight)
    assert not constants(model)["dense"].flags.owndata and model.proto.ByteSize() < 600


def test_weights_in_subgraphs_are_lifted_and_named_apart(tmp_path):
    model = opened(branching().model(), tmp_path)
    first, second = constants(model).values()
    assert len(model.payloads) == 2 and not np.array_equal(first, second)
    assert len({node.name for node in model.view().nodes}) == 3
    x = np.ones((1, 32), np.float32)
    result = model.runner(RunOptions()).run({"x": x, "flag": np.array(False)})
    np.testing.assert_allclose(result["y"], x @ first, atol=1e-5)


def test_sparse_initializers(tmp_path):
    net = Builder()
    net.output(net.node("Add", net.input("x", [2, 3]), "w"))
    proto = net.model()
    values, indices = (
        numpy_helper.from_array(np.float32([5, 7]), "w"),
        numpy_helper.from_array(np.array([1, 5])),
    )
    proto.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [2, 3]))
    assert constants(opened(proto, tmp_path))["w"].tolist() == [[0, 5, 0], [0, 0, 7]]


@pytest.mark.parametrize("ir_version", [3, 8])
def test_weights_listed_as_inputs_are_no_ports(tmp_path, ir_version):
    net = mlp(opset=8)
    for tensor in net.initializers:
        net.input(tensor.name, list(tensor.dims))
    proto = net.model()
    proto.ir_version = ir_version
    model = opened(proto, tmp_path)
    assert [port.name for port in model.inputs] == ["x"] and len(constants(model)) == 4


def test_an_input_with_a_default_stays_a_port(tmp_path):
    net = mlp()
    net.output(net.node("Mul", "y", net.constant(2.0, net.input("gain", [])), output="scaled"))
    model = opened(net.model(), tmp_path)
    assert model.inputs[1].default == 2 and not model.view().is_constant("gain")


def test_a_state_with_a_default_stays_a_port_when_the_model_is_pruned(tmp_path):
    net = Builder()
    state = net.constant(np.zeros((1, 300), np.float32), net.input("state", [1, 300]))
    net.output(net.node("Add", net.node("MatMul", net.input("x", [1, 8]), net.random(8, 300)), state))
    slim.prune(net.save(tmp_path / "model.onnx"), tmp_path / "pruned.onnx")
    assert [port.name for port in open_model(tmp_path / "pruned.onnx").inputs] == ["state", "x"]


def calling(depth, calls, innermost="Relu"):
    """Each function calls the one below it `calls` times."""
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("local", 1)]
    net = Builder()
    net.output(net.node(f"F{depth}", net.input("x", [2]), domain="local", output="y"))
    proto = net.model()
    for level in range(depth + 1):
        op = f"F{level - 1}" if level else innermost
        domain = "local" if op.startswith("F") else ""
        nodes = [helper.make_node(op, [f"t{at}"], [f"t{at + 1}"], domain=domain) for at in range(calls)]
        proto.functions.append(
            helper.make_function("local", f"F{level}", ["t0"], [f"t{calls}"], nodes, opsets)
        )
    return proto


def test_functions_are_inlined(tmp_path):
    model = opened(calling(1, 2), tmp_path)
    assert [node.op for node in model.view().nodes] == ["Relu"] * 4
    assert model.runner(RunOptions()).run({"x": np.float32([-1, 2])})["y"].tolist() == [0, 2]


def test_nodes_are_sorted(tmp_path):
    net = chain(6)
    names = [node.name for node in net.nodes]
    net.nodes.reverse()
    assert [node.name for node in opened(net.model(), tmp_path).view().nodes] == names


def nested(depth):
    net = Builder(prefix="leaf")
    net.output(net.node("Relu", "x"))
    for level in range(depth):
        body, net = net.graph(), Builder(prefix=f"level{level}")
        net.output(net.node("SequenceMap", "x", body=body))
    net.input("x", [1])
    return net.model()


def rewired(index, source):
    net = chain(4)
    net.nodes[index].input[0] = source
    return net.model()


def with_dims(dims):
    net = mlp()
    net.initializers[0].dims[:] = dims
    return net.model()


def with_input(dims):
    net = Builder()
    net.output(net.node("Relu", net.input("x", dims)))
    return net.model()


@pytest.mark.parametrize(
    ("proto", "message"),
    [
        (rewired(0, "y"), "a cycle through node"),
        (rewired(1, "ghost"), "'ghost', which nothing produces"),
        (with_dims([32, 65]), "8,192 bytes where its shape needs 8,320"),
        (with_dims([-32, -64]), "negative size"),
        (with_input([1 << 31, 1 << 31]), "elements in tensor"),
        (with_input([1] * 40), "axes in tensor"),
        (nested(limits.MAX_NESTING + 1), "levels of subgraphs"),
        (calling(2, 1, innermost="F2"), "levels of subgraphs or calls"),
        (calling(12, 10), "1,000,000 nodes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_impossible_graphs_are_refused(tmp_path, proto, message):
    with pytest.raises(InputError, match=f"model.onnx .*{message}"):
        opened(proto, tmp_path).view()


def test_nodes_are_counted_before_they_are_parsed(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 99)
    path = chain(100).save(tmp_path / "model.onnx")
    path.write_bytes(path.read_bytes() + b"\xff")
    with pytest.raises(InputError, match="more than 99 nodes"):
        open_model(path)


def test_stored_tensors_are_counted_too(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 3)
    with pytest.raises(InputError, match="more than 3 stored tensors"):
        open_model(mlp().save(tmp_path / "model.onnx"))


@pytest.fixture
def external(tmp_path):
    (tmp_path / "folder").mkdir()
    return mlp().save(tmp_path / "folder" / "model.onnx", external=True)


def side_file(path):
    return path.with_name("model.onnx.weights")


def test_external_data_from_any_working_directory(external, monkeypatch):
    monkeypatch.chdir(external.parents[1])
    model = open_model("folder/model.onnx")
    assert [file.resolve() for file in model.files] == [external, side_file(external)]
    np.testing.assert_array_equal(constants(model)["constant0"], numpy_helper.to_array(mlp().initializers[0]))


def test_a_side_file_for_each_tensor_takes_no_file_handles(tmp_path):
    path = tmp_path / "model.onnx"
    onnx.save(mlp([32] * 21).model(), path, save_as_external_data=True, all_tensors_to_one_file=False)
    handles = len(list(Path("/dev/fd").iterdir()))
    model = open_model(path)
    assert len(model.files) == 21 and len(constants(model)) == 40
    assert len(list(Path("/dev/fd").iterdir())) <= handles


def test_short_and_missing_side_files(external):
    side_file(external).write_bytes(bytes(100))
    with pytest.raises(InputError, match="weights has 100 bytes"):
        open_model(external)
    side_file(external).unlink()
    with pytest.raises(InputError, match="weights, which is missing"):
        open_model(external)


@pytest.mark.parametrize("way", ["relative", "absolute", "link"])
def test_side_files_outside_the_folder_are_refused(external, tmp_path, way):
    outside = side_file(external).rename(tmp_path / "outside")
    external.with_name("link").symlink_to(outside)
    proto = onnx.load(external, load_external_data=False)
    for tensor in proto.graph.initializer[::2]:
        tensor.external_data[0].value = {"relative": "../outside", "absolute": str(outside)}.get(way, way)
    external.write_bytes(proto.SerializeToString())
    with pytest.raises(InputError, match="outside its folder"):
        open_model(external)


def test_a_cache_that_links_both_files_to_blobs(external, tmp_path):
    feeds = {"x": np.ones((1, 32), np.float32)}
    expected = open_model(external).runner(RunOptions()).run(feeds)["y"]
    (tmp_path / "blobs").mkdir()
    for index, file in enumerate((external, side_file(external))):
        file.symlink_to(file.rename(tmp_path / "blobs" / str(index)))
    np.testing.assert_array_equal(open_model(external).runner(RunOptions()).run(feeds)["y"], expected)


def test_viewing_imports_neither_the_onnx_package_nor_a_runtime_and_leaves_both_usable(external):
    script = f"""
import sys
from slim.formats.open import open_model
model = open_model({str(external)!r})
model.view()
assert not {{"onnx", "onnxruntime", "ml_dtypes"}} & set(sys.modules)
import onnx
onnx.checker.check_model({str(external)!r}, full_check=True)
assert isinstance(model.proto, onnx.ModelProto)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0
