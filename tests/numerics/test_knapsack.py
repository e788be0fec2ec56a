from hypothesis import given
from hypothesis import strategies as st

from slim.numerics.knapsack import spend


def test_a_poor_first_step_does_not_hide_a_good_second_one():
    options = {"a": [(0, 100), (5, 99), (6, 0)], "b": [(0, 10), (6, 0)]}
    assert spend(options, 6) == {"a": 2, "b": 0}


@given(st.lists(st.lists(st.integers(1, 20), max_size=4), max_size=6), st.integers(0, 60))
def test_the_budget_holds_and_no_affordable_step_is_left(steps, budget):
    options = {
        str(at): [(sum(own[:k]), 100.0 - k) for k in range(len(own) + 1)] for at, own in enumerate(steps)
    }
    chosen = spend(options, budget)
    left = budget - sum(options[name][at][0] for name, at in chosen.items())
    assert left >= 0
    assert all(step > left for name, at in chosen.items() for step in steps[int(name)][at : at + 1])
