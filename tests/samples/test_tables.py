from dataclasses import replace

import numpy as np
import pytest

from slim.errors import InputError
from slim.samples.load import Preprocessing, load_samples
from tests.builders.ports import feeds_of, port

PAIR = [port("x", [None, 2])]
VOCABULARY = ["[UNK]", "[PAD]", "[CLS]", "[SEP]", "good", "bad", "film", "##s", ",", '"', "cafe"]


def written(tmp_path, name, text, encoding="utf-8"):
    (tmp_path / name).write_bytes(text.encode(encoding))
    return tmp_path / name


@pytest.fixture
def bert(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    written(folder, "vocab.txt", "\n".join(VOCABULARY) + "\n")
    return Preprocessing(tokenizer=folder)


def token_ports(*dims):
    return [port(name, dims, "int64") for name in ("input_ids", "attention_mask", "token_type_ids")]


@pytest.mark.parametrize(
    "text",
    [
        "a,b,label\n1.5,-2,1\n1234.25,4,0\n",
        "\ufeffa,b,label\r\n1.5,-2,1\r\n1234.25,4,0",
        "a;b;Label\n1,5;-2;1\n1.234,25;4;0\n",
        "sep=;\na;b;label\n1,5;\N{MINUS SIGN}2;1\n1 234,25;4;0\n",
        'a, b, label\n"1.5", -2, 1\n"1,234.25", 4, 0\n',
        "Export of 2 rows,,\n\na,b,label,\n1.5,-2,1,\n,,\n1234.25,4,0,\n\n",
        "# made by a script\ntarget\ta\tb\n1\t1.5\t-2\n0\t1234.25\t4\n",
        "a;b;label\n1,50;-2;1\n1\xa0234,25;4;0\n",
        "name,a,b,label\nfirst,1.5,-2,1\nsecond,1234.25,4,0\nTotal,1235.75,2,1\n",
        "inputs,inputs,truth\na,b,label\n1.5,-2,1\n1234.25,4,0\n",
        ",a,b,label\n0,1.5,-2,1.0\n1,1.23425e3,4,0.0\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    samples = load_samples(written(tmp_path, "d.csv", text), PAIR)
    assert np.concatenate(feeds_of(samples, "x")).tolist() == [[1.5, -2], [1234.25, 4]]
    assert samples.labels.tolist() == [1, 0]


def test_tables_without_a_header(tmp_path):
    path = written(tmp_path, "d.csv", "7,1,2\n8,3,4\n")
    with pytest.raises(InputError, match="--label-column"):
        load_samples(path, PAIR)
    assert load_samples(path, PAIR, Preprocessing(label_column="1")).labels.tolist() == [7, 8]
    np.savetxt(tmp_path / "d.txt", [[1, 2, 3, 4]])
    assert feeds_of(load_samples(tmp_path / "d.txt", [port("x", [1, 2, 2])]), "x")[0].tolist() == [
        [[1, 2], [3, 4]]
    ]


def test_a_column_for_each_input(tmp_path):
    ports = [port("age", [None, 1]), port("town", [None, 1], "string")]
    batch = next(load_samples(written(tmp_path, "d.csv", "town,age\nBern,31\n"), ports).batches())
    assert {name: fed.tolist() for name, fed in batch.feeds.items()} == {"age": [[31]], "town": [["Bern"]]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n3,\n", "line 3: column 'b' is empty"),
        ("a,b\n1,2\nNaN,4\n", "line 3: column 'a' holds 'NaN'"),
        ("a;b\n1,234;2\n", "line 2: column 'a' holds '1,234'"),
        ("a,b\n1,2\n3,4\n3,4,5\n", "line 4: more than 2 cells"),
        ("a,b\n1,2\n3,4 5\n", "line 3: column 'b' holds '4 5'"),
        ("a,b\n", "no samples"),
        ("", "no samples"),
    ],
)
def test_a_bad_cell_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        load_samples(written(tmp_path, "d.csv", text), PAIR)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("glue.tsv", 'sentence\tlabel\n"good films, café\t1\nbad\t0\n'),
        ("excel.tsv", 'sentence\tlabel\n"""good films, café"\t1\nbad\t0\n'),
        ("d.csv", 'idx,label,text\n0,1,"""Good films,\ncafé"\n1,0,bad\n'),
        ("d.txt", '"good films, café\n\nbad\n'),
    ],
)
def test_text_is_tokenized_at_its_own_length(tmp_path, bert, name, text, encoding):
    samples = load_samples(written(tmp_path, name, text, encoding), token_ports("batch", "seq"), bert)
    assert [ids.tolist() for ids in feeds_of(samples, "input_ids")] == [
        [[2, 9, 4, 6, 7, 8, 10, 3]],
        [[2, 5, 3]],
    ]
    assert name == "d.txt" or samples.labels.tolist() == [1, 0]


def test_pairs_are_padded_and_cut_to_a_fixed_length(tmp_path, bert):
    path = written(tmp_path, "d.tsv", "sentence1\tsentence2\ngood\tbad\ngood good good good\tbad\n")
    (batch,) = load_samples(path, token_ports(2, 6), bert).batches()
    assert {name: fed.tolist() for name, fed in batch.feeds.items()} == {
        "input_ids": [[2, 4, 3, 5, 3, 1], [2, 4, 4, 3, 5, 3]],
        "attention_mask": [[1, 1, 1, 1, 1, 0], [1] * 6],
        "token_type_ids": [[0, 0, 0, 1, 1, 0], [0, 0, 0, 0, 1, 1]],
    }


def test_a_second_column_of_text_is_not_taken_for_a_pair(tmp_path, bert):
    path, ports = written(tmp_path, "d.csv", "text,remark,label\ngood,bad,\n"), token_ports("batch", "seq")
    with pytest.raises(InputError, match="--column"):
        load_samples(path, ports, bert)
    samples = load_samples(path, ports, replace(bert, columns=("text",)))
    assert (feeds_of(samples, "input_ids")[0].tolist(), samples.labels) == ([[2, 4, 3]], None)


def test_a_folder_holds_one_text_per_file(tmp_path):
    for name, text in (("pos", "good\nfilm"), ("neg", "bad")):
        (tmp_path / name).mkdir()
        written(tmp_path / name, "0.txt", text)
    samples = load_samples(tmp_path, [port("text", [None], "string")])
    assert [fed.tolist() for fed in feeds_of(samples, "text")] == [["bad"], ["good\nfilm"]]
    assert samples.labels.tolist() == [0, 1]


def test_text_needs_a_local_tokenizer(tmp_path):
    path, ports = written(tmp_path, "d.tsv", "sentence\tlabel\ngood\t1\n"), token_ports("batch", "seq")
    for tokenizer, message in (
        (None, "give --tokenizer"),
        ("bert-base-uncased", "downloads nothing"),
        (written(tmp_path, "tokenizer.json", "{}"), "cannot use the tokenizer"),
    ):
        with pytest.raises(InputError, match=message):
            load_samples(path, ports, Preprocessing(tokenizer=tokenizer))
