import numpy as np
import onnx
import pytest
from onnx import helper

from slim.formats.open import open_model
from tests.builders.onnx_models import Builder, mlp, transformer, value_info
from tests.prune.graphs import ended, ops, started


def size_of(net, x, axis):
    return net.node("Unsqueeze", net.node("Gather", net.node("Shape", x), axis), [0])


def test_attention_needs_no_computed_shapes(simplified):
    feeds = [{"ids": np.arange(batch * length).reshape(batch, length)} for batch, length in ((1, 1), (3, 7))]
    assert not {"Concat", "Unsqueeze"} & set(ops(simplified(transformer(), *feeds)))


def test_sizes_that_only_share_a_name_are_not_taken_to_be_equal(simplified, noise):
    net, x = started(["size", "size"])
    swapped = net.node("Concat", size_of(net, x, 1), size_of(net, x, 0), axis=0)
    assert "Reshape" in ops(simplified(ended(net, net.node("Reshape", x, swapped)), {"x": noise(2, 3)}))


def test_a_reshape_target_is_stored_only_if_it_suits_empty_tensors_too(simplified, noise):
    net, x = started(["rows", "a", "b"])
    width = net.node("Mul", size_of(net, x, 1), size_of(net, x, 2))
    flat = net.node("Reshape", x, net.node("Concat", size_of(net, x, 0), width, axis=0))
    assert "Concat" in ops(simplified(ended(net, flat), {"x": noise(2, 3, 4)}, {"x": noise(0, 3, 4)}))


@pytest.mark.parametrize("opset", [11, 17])
def test_unsqueezes_are_merged(simplified, noise, opset):
    net, x = started(["a", "b"], opset=opset)
    for axes in ([1], [-1, 0], [2]):
        x = net.node("Unsqueeze", x, axes) if opset > 12 else net.node("Unsqueeze", x, axes=axes)
    assert ops(simplified(ended(net, x), {"x": noise(2, 3)})) == ["Unsqueeze", "Tanh"]


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda net, x: net.node("Reshape", net.node("Flatten", x), [-1, 2]), ["Reshape"]),
        (
            lambda net, x: net.node("Reshape", net.node("Flatten", x, axis=2), [0, 2, 2]),
            ["Flatten", "Reshape"],
        ),
        (lambda net, x: net.node("Expand", x, net.node("Shape", net.node("Neg", x))), []),
        (lambda net, x: net.node("Slice", x, [0], [9], [1]), []),
        (lambda net, x: net.node("Slice", x, [0], [2], [0]), ["Slice"]),
        (lambda net, x: net.node("Slice", x, [-1], [-9], [1], [-1]), ["Slice"]),
        (
            lambda net, x: net.node("Transpose", net.node("Transpose", x, perm=[1, 0, 2]), perm=[0, 2, 1]),
            ["Transpose"],
        ),
    ],
)
def test_moves_are_merged_or_dropped_for_every_batch(simplified, noise, build, left):
    net, x = started(["batch", 4, 4])
    net = ended(net, build(net, x))
    assert ops(simplified(net, {"x": noise(1, 4, 4)}, {"x": noise(5, 4, 4)})) == [*left, "Tanh"]


@pytest.mark.parametrize(
    ("dims", "bias", "left"),
    [([2, 4], (6,), ["Gemm"]), ([2, 4], (1, 6), ["Gemm"]), ([2, 4], (2, 6), None), ([3, 2, 4], (6,), None)],
)
def test_only_a_plain_matrix_product_becomes_a_gemm(simplified, noise, dims, bias, left):
    net, x = started(dims)
    net = ended(net, net.node("Add", net.random(*bias), net.node("MatMul", x, net.random(4, 6))))
    assert ops(simplified(net, {"x": noise(*dims)})) == [*(left or ["MatMul", "Add"]), "Tanh"]


@pytest.mark.parametrize(
    ("operands", "settings", "folds"),
    [
        ([[0, 0, 1, 2, 0, 0, 3, 0]], {}, True),
        ([[0, 0, 1, 2, 0, 0, 3, 0], 0.5], {}, False),
        ([[0, 0, 1, 1, 0, 0, 1, 1]], {"mode": "reflect"}, False),
        ([[0, 0, -1, 0, 0, 0, 1, 0]], {}, False),
        ([[1, 0, 0, 0, 0, 0, 0, 0]], {}, False),
    ],
)
def test_only_zeros_around_the_image_become_a_convolutions_padding(
    simplified, noise, operands, settings, folds
):
    net, x = started()
    x = net.node("Conv", net.node("Pad", x, *operands, **settings), net.random(4, 4, 3, 3), pads=[1, 0, 0, 1])
    assert ("Pad" not in ops(simplified(ended(net, x), {"x": noise(1, 4, 4, 4)}))) == folds


@pytest.mark.parametrize(
    ("axis", "left"), [(1, ["MatMul"]), (0, ["Shape", "Gather", "Unsqueeze", "Equal", "If"])]
)
def test_a_branch_is_inlined_if_the_declared_shape_decides_it(simplified, noise, axis, left):
    net, x = started(["batch", 4])
    then, otherwise = Builder(prefix="then_"), Builder(prefix="else_")
    then.output(then.node("MatMul", x, then.node("Identity", then.random(4, 4))))
    otherwise.output(otherwise.node("Neg", x))
    condition = net.node("Equal", size_of(net, x, axis), [4])
    net = ended(net, net.node("If", condition, then_branch=then.graph(), else_branch=otherwise.graph()))
    graph = simplified(net, {"x": noise(4, 4)}, {"x": noise(2, 4)})
    assert ops(graph) == [*left, "Tanh"]


def test_a_size_that_a_loop_changes_stays_computed(simplified, noise):
    net, x = started([2])
    body = Builder(prefix="body_")
    body.input("turn", [], "int64")
    body.output(body.node("Identity", body.input("go", [], "bool")), [], "bool")
    state = body.input("state", None)
    length = body.node("Cast", body.node("Shape", state), to=1)
    body.output(body.node("Concat", state, length, axis=0))
    net.output(net.node("Loop", 3, True, x, body=body.graph(), output="y"))
    (loop,) = simplified(net, {"x": noise(2)}).node
    assert "Shape" in ops(loop.attribute[0].g)


def test_outputs_keep_their_names_and_stay_apart(simplified, noise):
    net, x = started()
    inner = net.node("Neg", x)
    for name, source in (("a", inner), ("b", inner), ("c", x)):
        net.output(net.node("Identity", source, output=name))
    assert ops(simplified(net, {"x": noise(1, 4, 4, 4)})) == ["Neg", "Identity", "Identity"]


def test_exporters_notes_go_and_the_users_stay(tmp_path):
    model = mlp().model()
    model.doc_string = "Finds cats."
    helper.set_model_props(model, {"labels": "cat,dog"})
    model.opset_import.append(helper.make_opsetid("ai.onnx.ml", 3))
    node = model.graph.node[0]
    node.doc_string = 'File "train.py", line 12'
    helper.set_metadata_props(node, {"pkg.torch.onnx.stack_trace": "train.py", "device": "npu"})
    model.graph.value_info.append(value_info(node.output[0], ["batch", 64]))
    onnx.save(model, tmp_path / "model.onnx")

    tidied = open_model(tmp_path / "model.onnx").tidied()
    assert tidied.tidied() is tidied
    tidied.save(tmp_path / "tidied.onnx")
    del model.opset_import[1], model.graph.value_info[0], node.metadata_props[0]
    node.ClearField("doc_string")
    assert onnx.load(tmp_path / "tidied.onnx") == model


def sliced(net, x, *axes):
    for axis in axes:
        x = net.node("Slice", x, [1], [99], [axis], [2])
    return x


def averaged(net, x, dropped, added):
    return net.node("Unsqueeze", net.node("ReduceMean", x, axes=dropped, keepdims=0), added)


def joined(net, x, axis):
    parts = [net.node("Concat", x, net.node(op, x), axis=1) for op in ("Neg", "Abs")]
    return net.node("Concat", *parts, axis=axis)


@pytest.mark.parametrize(
    ("build", "left"),
    [
        (lambda net, x: sliced(net, x, 0, -1, 1), ["Slice"]),
        (lambda net, x: sliced(net, x, 2, -1), ["Slice", "Slice"]),
        (lambda net, x: averaged(net, x, [1, -1], [2, 1]), ["ReduceMean"]),
        (lambda net, x: averaged(net, x, [1], [2]), ["ReduceMean", "Unsqueeze"]),
        (lambda net, x: net.node("Squeeze", net.node("Unsqueeze", x, [1]), [1]), []),
        (lambda net, x: joined(net, x, 1), ["Neg", "Abs", "Concat"]),
        (lambda net, x: joined(net, x, 2), ["Neg", "Concat", "Abs", "Concat", "Concat"]),
    ],
)
def test_neighbours_of_one_kind_are_merged_when_all_sizes_are_free(simplified, noise, build, left):
    net, x = started(["a", "b", "c"])
    net = ended(net, build(net, x))
    assert ops(simplified(net, {"x": noise(4, 5, 6)}, {"x": noise(2, 7, 9)})) == [*left, "Tanh"]


def test_branches_have_their_weights_computed_and_shared(simplified, noise):
    net, x = started([2, 32])
    branches = {}
    for label, last in (("then_branch", "Neg"), ("else_branch", "Abs")):
        branch = Builder(prefix=label)
        halves = branch.node("Split", noise(32, 64), axis=1, output=[f"{label}_a", f"{label}_b"])
        weight = branch.node("Concat", *reversed(halves), axis=1)
        branch.output(branch.node(last, branch.node("MatMul", x, weight)))
        branches[label] = branch.graph()
    net = ended(net, net.node("If", net.input("flag", [], "bool"), **branches))
    graph = simplified(net, *({"x": noise(2, 32), "flag": np.array(flag)} for flag in (True, False)))
    inner = [attribute.g for attribute in graph.node[0].attribute]
    assert [ops(each)[0] for each in inner] == ["MatMul", "MatMul"]
    assert [len(each.initializer) for each in (graph, *inner)] == [1, 0, 0]


def test_eight_bit_floats_of_two_kinds_stay_apart(simplified, noise):
    net, x = started([4], opset=21)
    kinds = (onnx.TensorProto.FLOAT8E4M3FN, onnx.TensorProto.FLOAT8E5M2)
    for kind in (*kinds, onnx.TensorProto.FLOAT):
        x = net.node("Cast", x, to=kind)
    for kind in kinds:
        same_bits = np.full(4, 0x44, np.uint8).view(helper.tensor_dtype_to_np_dtype(kind))
        x = net.node("Add", x, net.node("DequantizeLinear", same_bits, 0.01))
    assert ops(simplified(ended(net, x), {"x": noise(4)})).count("Cast") == 3


@pytest.mark.parametrize(("op", "is_decided"), [("Add", True), ("Sub", False)])
def test_a_sum_of_sizes_is_never_pytorchs_minus_one(simplified, noise, op, is_decided):
    net, x = started(["a", "b"])
    size = net.node(op, size_of(net, x, 0), size_of(net, x, 1))
    target = net.node("Where", net.node("Equal", size, [-1]), [1], net.node("Abs", size))
    net = ended(net, net.node("Expand", net.node("ReduceSum", x), target))
    assert ("Equal" not in ops(simplified(net, {"x": noise(2, 3)}, {"x": noise(5, 2)}))) == is_decided
