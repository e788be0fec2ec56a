import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slim.analyzer import arena
from slim.analyzer.lifetimes import Buffer

BUFFERS = st.lists(
    st.builds(
        lambda size, first, length: Buffer("t", size, first, first + length),
        st.integers(0, 300),
        st.integers(0, 20),
        st.integers(0, 8),
    ),
    max_size=40,
)


@pytest.mark.parametrize("pair_limit", [10_000, -10_000], ids=["by size", "in time order"])
@given(BUFFERS, st.sampled_from([1, 16, 64]), st.sampled_from([None, 0, 500]))
def test_placements_never_overlap(pair_limit, buffers, alignment, goal):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(arena, "_MIN_PAIR_LIMIT", pair_limit)
        packed = arena.pack(buffers, alignment, goal)
    placed = [
        (buffer, offset) for buffer, offset in zip(buffers, packed.offsets, strict=True) if buffer.bytes
    ]
    assert all(
        offset % alignment == 0 and 0 <= offset <= packed.bytes - item.bytes for item, offset in placed
    )
    for (one, start), (other, other_start) in itertools.combinations(placed, 2):
        if one.first_step <= other.last_step and other.first_step <= one.last_step:
            assert start + one.bytes <= other_start or other_start + other.bytes <= start


def test_further_rounds_close_the_gaps_that_largest_first_leaves():
    chain = [Buffer("t", size, step, step + 1) for step, size in enumerate([27, 18, 18, 36, 9])]
    assert arena.pack(chain, 1).bytes == 72
    assert arena.pack(chain, 1, goal=54).bytes == 54


def test_many_buffers_that_live_together_reuse_their_space():
    waves = [Buffer("t", 16, wave * 5000 + at, wave * 5000 + 4999) for wave in range(2) for at in range(5000)]
    assert arena.pack(waves, 16).bytes == 16 * 5000
