import gzip
import io
import os
import pickle
import struct
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import pytest

from slim.errors import InputError
from slim.formats.open import family, needs_isolation, open_model

MODELS = Path(__file__).parents[2] / "models"
FAMILIES = {"fashion.onnx": "onnx", "fashion.tflite": "tflite", "fashion.pb": "tensorflow"}


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name in names:
            archive.writestr(name, "{}")
    return buffer.getvalue()


def tarred():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("model.onnx"))
    return buffer.getvalue()


NOT_MODELS = {
    "is empty": [b""],
    "git lfs pull": [b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n"],
    "HTML or XML page": [
        b"\n\n<!DOCTYPE html><html>",
        b"\xef\xbb\xbf<HTML>",
        b'<?xml version="1.0"?><Error>',
    ],
    "unpack it": [gzip.compress(b"model"), zipped("model.onnx"), tarred()],
    "torch.onnx.export": [zipped("archive/data.pkl", "archive/version"), pickle.dumps({}, protocol=2)],
    "safetensors": [struct.pack("<Q", 8) + b'{"a":{}}'],
    "GGUF": [b"GGUF\3\0\0\0"],
    r"\.ort format": [b"\x14\0\0\0ORTM"],
    "NumPy": [zipped("x.npy"), b"\x93NUMPY\1\0"],
    "text form": [b"ir_version: 8\ngraph {}"],
    "not a model": [b"Entry not found", b'{"error": "gated"}', b"\n\nplain text", bytes(100), b"\x89PNG\r\n"],
    "truncated or damaged": [zipped("config.json")[:40]],
}


@pytest.mark.parametrize(
    ("message", "data"), [(m, d) for m, files in NOT_MODELS.items() for d in files], ids=len
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, message, data):
    path = tmp_path / "model.onnx"
    path.write_bytes(data)
    with pytest.raises(InputError, match=rf"model\.onnx .*{message}"):
        open_model(path)


def test_paths_that_are_no_files(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "net.tflite").touch()
    for name, message in {"absent": "does not exist", "pipe": "a pipe", "": "such as .*net.tflite"}.items():
        with pytest.raises(InputError, match=message):
            open_model(tmp_path / name)


@pytest.mark.parametrize("name", FAMILIES)
def test_content_decides_and_not_the_name(tmp_path, name):
    path = tmp_path / "model.pb"
    path.write_bytes((MODELS / name).read_bytes())
    assert family(path) == FAMILIES[name]
    assert needs_isolation(path) == (FAMILIES[name] == "tensorflow")


@pytest.mark.parametrize(
    "data",
    [
        b'\xef\xbb\xbf# frozen\r\nnode {\r\n  name: "x"\r\n}',
        b"\x08\x01\x12\x02\x0a\x00",
        b"\x89HDF\r\n\x1a\n",
        zipped("metadata.json", "config.json", "model.weights.h5"),
    ],
    ids=["text graph", "saved_model.pb", "h5", "keras"],
)
def test_tensorflows_other_files(tmp_path, data):
    (tmp_path / "model").write_bytes(data)
    assert family(tmp_path / "model") == "tensorflow"


@pytest.mark.parametrize("name", FAMILIES)
def test_truncated_models_are_refused(tmp_path, name):
    data = (MODELS / name).read_bytes()
    for length in np.geomspace(1, len(data) * 0.99, 12).astype(int):
        path = tmp_path / f"{length}-{name}"
        path.write_bytes(data[:length])
        with pytest.raises(InputError, match=path.name):
            open_model(path).view()
