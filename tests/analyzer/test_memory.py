from dataclasses import replace

import numpy as np
import pytest

from slim.analyzer.memory import activation_memory, peak_for_order
from slim.errors import InputError
from slim.graph import Layer, Tensor
from tests.analyzer.views import constant, graph, node, view


def peak(model):
    return activation_memory(model).peak_bytes


def test_a_skip_connection_keeps_its_tensor_alive():
    main = graph("x", ["a = Op x", "b = Op a", "c = Op b", "y = Op c a"], "y")
    memory = activation_memory(view(main, x=4, a=100, b=200, c=300, y=4))
    assert memory.live_bytes == (416, 1200, 2400, 1616)
    assert (memory.peak_bytes, memory.arena_bytes, memory.peak_node) == (2400, 2400, "c")
    assert memory.peak_tensors == ("a", "b", "c")


def test_reshapes_and_in_place_ops_take_no_memory():
    main = graph("x", ["a = Op x", "b = Reshape a", "c = Relu b", "y = Op c"], "y")
    assert peak(view(main, x=10, a=100, b=100, c=100, y=1)) == 440


@pytest.mark.parametrize(
    "main",
    [
        graph("x", ["a = Op x", "b = Reshape a", "c = Relu b", "y = Add c a"], "y"),
        graph("x", ["a = Op x", "y = Relu a"], "a y"),
        graph("a", ["y = Relu a"], "y"),
    ],
    ids=["read later through an alias", "an output", "the caller's input"],
)
def test_a_buffer_that_is_still_needed_is_not_overwritten(main):
    assert peak(view(main, x=1, a=100, b=100, c=100, y=100)) == 800


def test_only_the_arena_is_aligned():
    memory = activation_memory(view(graph("x", ["y = Op x"], "y"), x=1, y=17, alignment=64))
    assert (memory.peak_bytes, memory.arena_bytes) == (72, 192)


def test_dead_nodes_and_arithmetic_on_sizes_do_not_run():
    main = graph("x", ["dead = Op x", "s = Shape x", "t = Op s", "a = Reshape x t", "y = Op a"], "y")
    sizes = [Tensor(name, "int64", (2,)) for name in "st"]
    assert peak(view(main, *sizes, x=10, dead=1000, a=10, y=5)) == 60


def test_a_mask_built_from_sizes_is_an_activation():
    main = graph("x", ["s = Shape x", "mask = Op s", "y = Op x mask"], "y")
    assert peak(view(main, Tensor("s", "int64", (2,)), x=10, mask=100, y=5)) == 460


def test_weights_in_ram_are_the_dequantized_ones():
    main = graph("x", ["w = DQ stored", "y = Op x w"], "y")
    memory = activation_memory(view(main, constant("stored", np.zeros(1000, np.int8)), x=10, w=1000, y=10))
    assert (memory.peak_bytes, memory.weight_bytes) == (80, 4000)


@pytest.mark.parametrize(("fused", "expected"), [({"Conv"}, (1100, 50)), ({"Other"}, (5000, 200))])
def test_a_qdq_group_runs_on_integers_only_where_the_runtime_fuses_it(fused, expected):
    conv = node("c = Conv d w", layer=Layer("d", "w", "OI", 1))
    main = graph("x", ["d = DQ x", "w = DQ stored", conv, "r = Relu c", "y = Q r"], "y")
    integers = (
        Tensor("x", "int8", (100,)),
        Tensor("y", "int8", (1000,)),
        constant("stored", np.zeros(50, np.int8)),
    )
    memory = activation_memory(view(main, *integers, d=100, w=50, c=1000, r=1000, qdq_ops=frozenset(fused)))
    assert (memory.peak_bytes, memory.weight_bytes) == expected


def test_the_larger_branch_decides_and_what_it_captures_stays_alive():
    small = graph("", ["p = Op a", "q = Op p"], "q")
    large = graph("", ["r = Op a", "s = Op r"], "s")
    main = graph("x", ["a = Op x", node("y = Control x", subgraphs=(large, small), captures=("a",))], "y")
    assert peak(view(main, x=1, a=10, p=100, q=2, r=500, s=2, y=2)) == 4 * (1 + 10 + 500 + 2)


def test_a_loop_carries_its_own_values():
    body = graph("carried", ["t = Op carried", "next = Op t"], "next")
    main = graph("x", [node("y = Control x", subgraphs=(body,), repeats=None)], "y")
    assert peak(view(main, x=10, carried=10, t=100, next=10, y=10)) == 4 * (10 + 10 + 100)


def test_a_flat_loop_keeps_what_it_reads_from_outside():
    main = graph("x", ["m = Control x next", "a = Op m x", "b = Op a", "next = Op b", "y = Op m"], "y")
    assert peak(view(main, x=50, m=1, a=100, b=100, next=1, y=1)) == 4 * (50 + 1 + 100 + 100)


def test_state_is_counted_apart():
    state = Tensor("h", "float32", (64,), is_state=True)
    memory = activation_memory(view(graph("x", ["y = Op x h"], "y"), state, x=4, y=4))
    assert (memory.peak_bytes, memory.state_bytes) == (32, 256)


def test_an_unknown_size_is_unknown_with_a_reason():
    model = view(graph("x", ["boxes = Op x"], "boxes"), x=10, boxes=(None, 4))
    memory = activation_memory(model)
    assert (memory.peak_bytes, memory.arena_bytes, memory.live_bytes) == (None, None, (40,))
    assert "'boxes'" in memory.unknown_reason
    assert "--dim seq=N" in activation_memory(replace(model, unbound_dims=("--dim seq=N",))).unknown_reason


def test_the_order_of_nodes_changes_the_peak():
    a, b, c, d, y = map(node, ["a = Op x", "b = Op a", "c = Op x", "d = Op c", "y = Op b d"])
    model = view(graph("x", [a, c, b, d, y], "y"), x=1, a=100, b=1, c=100, d=1, y=1)
    assert (peak(model), peak_for_order(model, [a, b, c, d, y])) == (804, 408)


def test_calls_that_multiply_without_bound_are_refused():
    body = graph("x", ["y = Op x"], "y")
    for _ in range(40):
        body = graph("x", [node(line, subgraphs=(body,)) for line in ("a = Control x", "y = Control a")], "y")
    with pytest.raises(InputError, match="too often"):
        activation_memory(view(body, x=1, a=1, y=1))
