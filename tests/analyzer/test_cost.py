import numpy as np
import pytest

from slim.analyzer.cost import model_cost
from slim.analyzer.parameters import parameters
from slim.graph import Layer
from tests.analyzer.views import constant, graph, node, view


@pytest.mark.parametrize(
    ("op", "layer", "x", "w", "y", "macs"),
    [
        ("Conv", Layer("x", "w", "OIHW", 1), (1, 3, 224, 224), (64, 3, 7, 7), (1, 64, 112, 112), 118_013_952),
        ("Conv", Layer("x", "w", "HWGO", -1, groups=8), (1, 5, 5, 8), (3, 3, 8, 1), (1, 5, 5, 8), 1800),
        ("Deconv", Layer("x", "w", "IOHW", 1), (1, 4, 5, 5), (4, 6, 2, 2), (1, 6, 10, 10), 25 * 96),
        ("MatMul", Layer("x", "w", "BIO", -1), (12, 7, 64), (12, 64, 7), (12, 7, 7), 12 * 49 * 64),
        ("MatMul", Layer("x", "w", "IO", -1), (None, 64), (64, 7), (None, 7), None),
    ],
)
def test_macs_of_layers(op, layer, x, w, y, macs):
    assert model_cost(view(graph("x", [node(f"y = {op} x w", layer=layer)], "y"), x=x, w=w, y=y)).macs == macs


@pytest.mark.parametrize(("repeats", "macs", "known"), [(1, 30, 30), (7, 210, 210), (None, None, 30)])
def test_the_costlier_subgraph_counts_as_often_as_it_runs(repeats, macs, known):
    bodies = tuple(
        graph("", [node(f"{name} = Op x", macs=count)], name) for name, count in (("a", 20), ("b", 30))
    )
    main = graph("x", [node("y = Control x", subgraphs=bodies, repeats=repeats)], "y")
    cost = model_cost(view(main, x=1, a=1, b=1, y=1))
    assert (cost.macs, cost.known_macs, cost.unknown_reason is None) == (macs, known, macs is not None)


def test_an_unknown_op_with_weights_makes_macs_unknown():
    cost = model_cost(
        view(graph("x", ["y = Custom x w"], "y"), constant("w", np.ones(500, np.uint8)), x=1, y=1)
    )
    assert cost.macs is None
    assert "Custom" in cost.unknown_reason


def test_shapes_scales_and_scalars_are_not_parameters():
    tensors = [
        constant("w", np.ones((4, 4), np.int8), storage=7),
        constant("tied", np.ones((4, 4), np.int8), storage=7),
        constant("bias", np.ones(4, np.int32)),
        constant("scales", np.ones(4, np.float32)),
        constant("half", np.float32(0.5)),
        constant("indices", np.ones(4, np.int64)),
        constant("unused", np.ones(3, np.float32)),
    ]
    main = graph("x", ["a = DQ w scales", "b = DQ bias scales", "y = Op x a b tied half indices"], "y")
    assert [tensor.name for tensor in parameters(view(main, *tensors, x=1, a=16, b=4, y=1))] == [
        "w",
        "bias",
        "unused",
    ]
