import subprocess
import sys
import zipfile

import cloudpickle
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from slim.errors import InputError
from slim.graph import Quantization, Selection
from slim.samples.load import Preprocessing, load_samples, portable
from tests.builders.ports import feeds_of, port

VECTOR = [port("x", ["batch", 4])]
TOKENS = [port("input_ids", ["batch", "seq"], "int64"), port("attention_mask", ["batch", "seq"], "int64")]


def counted(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("store", [np.asarray, np.asfortranarray, lambda a: a.astype(">f8")])
@pytest.mark.parametrize("width", [4, 9000])
def test_stored_arrays_come_back_sample_by_sample(tmp_path, save, store, width):
    values = counted(5, width)
    save(tmp_path / "d.npz", anything=store(values), y=np.arange(5) * 2)
    samples = load_samples(tmp_path / "d.npz", [port("x", [None, width])]).take([3, 1])
    samples = cloudpickle.loads(cloudpickle.dumps(samples))
    fed = np.concatenate(feeds_of(samples, "x"))
    assert fed.dtype == np.float32
    np.testing.assert_array_equal(fed, values[[3, 1]])
    assert samples.labels.tolist() == [6, 2]


@pytest.mark.parametrize(
    ("dims", "shape", "count", "feed"),
    [
        (["batch", 3, 8, 8], (5, 3, 8, 8), 5, (1, 3, 8, 8)),
        ([1, 3, 8, 8], (3, 8, 8), 1, (1, 3, 8, 8)),
        ([1, 3, 8, 8], (5, 1, 3, 8, 8), 5, (1, 3, 8, 8)),
        ([1, 1, 8, 8], (5, 8, 8), 5, (1, 1, 8, 8)),
        ([None, 8, 8, 1], (5, 8, 8), 5, (1, 8, 8, 1)),
        ([1, 1], (5,), 5, (1, 1)),
        ([None, None, 3], (5, 8, 6, 3), 5, (8, 6, 3)),
        ([13], (5, 13), 5, (13,)),
        ([], (5,), 5, ()),
        (None, (5, 8, 6, 1), 5, (1, 8, 6, 1)),
        (["seq", "batch", 4], (5, 7, 4), 5, (7, 1, 4)),
    ],
)
def test_the_first_axis_counts_samples(dims, shape, count, feed):
    values = counted(*shape)
    fed = feeds_of(load_samples(values, [port("x", dims)]), "x")
    assert [array.shape for array in fed] == [feed] * count
    np.testing.assert_array_equal(np.ravel(fed), values.ravel())


@given(st.integers(1, 9), st.integers(1, 5))
def test_a_fixed_batch_holds_every_sample_once(count, size):
    values = counted(count, 6)
    batches = list(load_samples(values, [port("x", [size, 6])]).batches())
    assert {(batch.feeds["x"].shape, batch.count + batch.padding) for batch in batches} == {((size, 6), size)}
    np.testing.assert_array_equal(np.concatenate([b.feeds["x"][: b.count] for b in batches]), values)


@pytest.mark.parametrize("order", [(0, 1, 2), (1, 0, 2)])
def test_a_state_with_its_batch_second_and_one_rate_for_all(order):
    ports = [port("audio", [None, None]), port("state", [2, None, 8]), port("sr", [], "int64")]
    states = counted(5, 2, 8)
    samples = load_samples({"audio": counted(5, 9), "state": states.transpose(order), "sr": 16000}, ports)
    np.testing.assert_array_equal(feeds_of(samples, "state"), states[:, :, None])
    assert feeds_of(samples, "sr") == [16000] * 5


def test_a_decoder_starts_with_an_empty_cache():
    cache = port("past_key_values.0.key", ["batch", 2, "past", 8])
    ports = [*TOKENS, port("position_ids", ["batch", "seq"], "int64"), cache]
    samples = load_samples({"input_ids": [[0, 5, 6]], "attention_mask": [[0, 1, 1]]}, ports)
    assert feeds_of(samples, cache.name)[0].shape == (1, 2, 0, 8)
    assert feeds_of(samples, "position_ids")[0].tolist() == [[0, 0, 1]]
    assert "position_ids" in samples.notes[0]


def test_an_input_with_a_default_may_be_left_out():
    ports = [port("training", [], "bool", default=np.array(False)), *VECTOR]
    assert list(next(load_samples(counted(2, 4), ports).batches()).feeds) == ["x"]


def test_a_quantized_input_gets_real_values_unless_they_have_its_type():
    ports = [port("x", [1, 2], "int8", quantization=Quantization((1.0,), (-128,)))]
    for given_type, fed_type in (("uint8", "float32"), ("float64", "float32"), ("int8", "int8")):
        (fed,) = feeds_of(load_samples(np.array([[3, 100]], given_type), ports), "x")
        assert (fed.dtype.name, fed.tolist()) == (fed_type, [[3, 100]])


def test_a_preset_scales_stored_pixels():
    pixels = np.full((1, 3, 8, 8), 255, np.uint8)
    samples = load_samples(pixels, [port("x", [1, 3, 8, 8])], Preprocessing("imagenet"))
    expected = (1 - np.array([0.485, 0.456, 0.406])) / [0.229, 0.224, 0.225]
    np.testing.assert_allclose(feeds_of(samples, "x")[0][0, :, 0, 0], expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([[2], [0], [1]], [2, 0, 1]),
        ([2.0, 0.0, 1.0], [2, 0, 1]),
        (np.eye(3)[[2, 0, 1]], [2, 0, 1]),
        (["dog", "ant", "cat"], [2, 0, 1]),
        (["10", "9", "2"], [10, 9, 2]),
        ([0.5, 1.0, 2.0], None),
    ],
)
def test_labels_become_class_numbers(labels, expected):
    samples = load_samples({"x": counted(3, 4), "labels": labels}, VECTOR)
    assert (None if samples.labels is None else samples.labels.tolist()) == expected
    np.testing.assert_array_equal(samples.take([1]).raw_labels[0], labels[1])


def test_items_may_be_samples_of_any_length_or_whole_batches():
    items = [{"input_ids": [1] * n, "attention_mask": [1] * n, "label": n} for n in (2, 5)]
    samples = load_samples(items, TOKENS)
    assert [ids.shape for ids in feeds_of(samples, "input_ids")] == [(1, 2), (1, 5)]
    assert samples.labels.tolist() == [2, 5]
    loader = [(counted(3, 4), np.array([0, 1, 2])), (counted(1, 4), np.array([3]))]
    assert load_samples(loader, VECTOR).labels.tolist() == [0, 1, 2, 3]


def test_items_of_a_model_without_a_batch_axis_stay_whole():
    samples = load_samples([counted(6, 4), counted(6, 4) + 1], [port("x", [6, 4])])
    np.testing.assert_array_equal(feeds_of(samples.take([1]), "x"), [counted(6, 4) + 1])


@pytest.mark.parametrize("width", [4, 20_000])
@pytest.mark.parametrize("handed", [iter, portable])
def test_a_generator_may_reuse_its_buffer(width, handed):
    def refill(buffer):
        for value in range(3):
            buffer[:] = value
            yield buffer

    samples = load_samples(handed(refill(np.zeros(width))), [port("x", [1, width])])
    assert [fed.mean() for fed in feeds_of(samples, "x")] == [0, 1, 2]


def test_folders_of_samples_of_classes_and_of_inputs(tmp_path):
    for name, value in (("classes/b/0.npy", 1), ("classes/a/0.NPY", 0), ("classes/a/.hidden.npy", 9)):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        with (tmp_path / name).open("wb") as file:
            np.save(file, np.full(4, value))
    samples = load_samples(tmp_path / "classes", VECTOR)
    assert [fed[0, 0] for fed in feeds_of(samples, "x")] == samples.labels.tolist() == [0, 1]
    (tmp_path / "inputs").mkdir()
    for name, array in (
        ("input_ids", counted(3, 5)),
        ("attention_mask", np.ones((3, 5))),
        ("labels", [1, 0, 1]),
    ):
        np.save(tmp_path / "inputs" / name, array)
    assert load_samples(tmp_path / "inputs", TOKENS).labels.tolist() == [1, 0, 1]


def test_a_function_gives_samples_and_its_prints_stay_off_stdout(tmp_path, capsys):
    (tmp_path / "feed.py").write_text(
        "def good():\n print('hi')\n yield [1, 2, 3, 4]\ndef bad():\n yield 1 / 0\n"
    )
    assert feeds_of(load_samples(f"{tmp_path}/feed.py:good", VECTOR), "x")[0].tolist() == [[1, 2, 3, 4]]
    assert capsys.readouterr().out == ""
    with pytest.raises(InputError, match="ZeroDivisionError at line 5"):
        load_samples(f"{tmp_path}/feed.py:bad", VECTOR)
    with pytest.raises(InputError, match="defines no function 'none'"):
        load_samples(f"{tmp_path}/feed.py:none", VECTOR)


@pytest.mark.parametrize(
    ("data", "ports", "message"),
    [
        (counted(3, 5), VECTOR, r"shape \[3, 5\] does not fit the input 'x' float32\[batch, 4\]"),
        (counted(2, 8, 8, 3), [port("x", [1, 3, 8, 8])], r"transpose\(0, 3, 1, 2\)"),
        (counted(0, 4), VECTOR, "holds no samples"),
        ({"input_ids": [[1]]}, TOKENS, "no array for the input 'attention_mask'"),
        ({"a": counted(2, 4), "b": counted(3, 4)}, VECTOR, r"it has: a, b"),
        ({"input_ids": counted(3, 5), "attention_mask": counted(2, 5)}, TOKENS, "different numbers"),
        ({"x": counted(3, 4), "labels": [1, 2]}, VECTOR, "2 labels for 3 samples"),
        ([[0.5, 1]], [port("x", [1, 2], "int64")], "holds 0.5"),
        (np.array([[1e6]]), [port("x", [1, 1], "float16")], "holds 1000000"),
        (np.array([["a"] * 4]), VECTOR, "holds str"),
        ({"x": [[1, 2], [3]]}, VECTOR, "not an array"),
        ("missing.npz", VECTOR, "does not exist"),
    ],
)
def test_mismatches_are_refused_in_one_line(data, ports, message):
    with pytest.raises(InputError, match=message) as refusal:
        load_samples(data, ports)
    assert "\n" not in str(refusal.value)


def test_a_bound_dimension_must_match():
    with pytest.raises(InputError, match=r"\[batch, 8\]"):
        load_samples(counted(2, 5), [port("x", ["batch", "seq"])], selection=Selection(dims={"seq": 8}))


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_the_sample_that_is_not_finite_is_named(tmp_path, value, word):
    values = np.zeros((40, 20_000), np.float32)
    values[31, 7] = value
    np.savez(tmp_path / "d.npz", x=values)
    with pytest.raises(InputError, match=f"sample 31 of 'x' holds {word}"):
        load_samples(tmp_path / "d.npz", [port("x", [1, 20_000])])


def test_pickles_are_never_loaded(tmp_path):
    class Marker:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.savez(tmp_path / "d.npz", x=np.array([Marker()], object))
    with pytest.raises(InputError, match="pickled"):
        load_samples(tmp_path / "d.npz", VECTOR)
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed, np.save])
def test_damaged_files_give_samples_or_a_refusal(tmp_path, save):
    path = tmp_path / ("d.npy" if save is np.save else "d.npz")
    save(path, counted(3, 4))
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for trial in range(400):
        damaged = bytearray(whole[: rng.integers(len(whole))] if trial < 50 else whole)
        if trial >= 50:
            damaged[rng.integers(len(whole))] ^= 1 << rng.integers(8)
        path.write_bytes(damaged)
        try:
            assert {fed.shape for fed in feeds_of(load_samples(path, VECTOR), "x")} == {(1, 4)}
        except InputError:
            refused += 1
    assert refused > 100


def test_a_header_cannot_claim_more_than_the_file_holds(tmp_path):
    with zipfile.ZipFile(tmp_path / "d.npz", "w") as archive, archive.open("x.npy", "w") as member:
        header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 40, 4)}
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(InputError, match="ends before its array does"):
        load_samples(tmp_path / "d.npz", VECTOR)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_ten_times_the_samples_add_no_resident_memory(tmp_path):
    program = """
import pathlib, re, sys
from slim.graph import Port
from slim.samples.load import load_samples
for path in sys.argv[1:]:
    sum(batch.count for batch in load_samples(path, [Port("x", "x", "float32", (1, 100_000))]).batches())
    print(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
"""
    paths = [tmp_path / f"{count}.npz" for count in (10, 100)]
    for path in paths:
        np.savez(path, x=np.zeros((int(path.stem), 100_000), np.float32))
    few, many = map(int, subprocess.check_output([sys.executable, "-c", program, *paths]).split())
    assert many - few < 9000, "kB; the larger file holds 36,000 more"
