import pytest
from hypothesis import given
from hypothesis import strategies as st

from slim.errors import InputError
from slim.system import units


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("5MB", 5_000_000),
        ("5 mb", 5_000_000),
        ("1.5 MiB", 1_572_864),
        ("1,5\N{NO-BREAK SPACE}MiB", 1_572_864),
        ("300k", 300_000),
        ("256KiB", 262_144),
        ("4.1 megabytes", 4_100_000),
        ("1,048,576 bytes", 1_048_576),
        ("1,024", 1024),
        ("1_000", 1000),
        (2e6, 2_000_000),
        ("1e3", 1000),
        (0, 0),
    ],
)
def test_sizes(text, expected):
    assert units.parse_bytes(text) == expected


@pytest.mark.parametrize("text", ["", "MB", "-5MB", "5 ms", "1.2.3", "nan", "inf", "1,500 MB", ".", True])
def test_unreadable_sizes_are_refused(text):
    with pytest.raises(InputError):
        units.parse_bytes(text)


def test_counts_and_times():
    assert [units.parse_count(text) for text in ("25M", "4.09 GMACs", "7B")] == [25e6, 4.09e9, 7e9]
    assert [units.parse_milliseconds(text) for text in ("20ms", "500 µs", "1.5 s", 3)] == [20, 0.5, 1500, 3]


def test_formatting():
    assert [units.format_bytes(n) for n in (0, 999, 999_600, -12_345)] == [
        "0 B",
        "999 B",
        "1.00 MB",
        "-12.3 kB",
    ]
    assert units.format_count(4_089_184_256) == "4.09 G"
    assert [units.format_milliseconds(n) for n in (0.0123, 20, 1500)] == ["12.3 us", "20.0 ms", "1.50 s"]


@given(st.integers(0, 10**14))
def test_what_is_printed_can_be_typed(count):
    assert units.parse_bytes(units.format_bytes(count)) == pytest.approx(count, rel=0.005)
    assert units.parse_count(units.format_count(count)) == pytest.approx(count, rel=0.005)
    assert units.parse_milliseconds(units.format_milliseconds(count / 1000)) == pytest.approx(
        count / 1000, rel=0.005
    )
