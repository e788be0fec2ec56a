"""Opens a model of any format. A file is recognized by its content, never by its name."""

import importlib
import os
import re
from pathlib import Path

from slim.errors import InputError
from slim.formats import wire
from slim.formats.files import map_file, parsing
from slim.graph import Model, Selection

_HEAD_BYTES = 4096
MODEL_SUFFIXES = (".onnx", ".tflite", ".pb", ".pbtxt", ".keras", ".h5")
_WANTED = "give an ONNX, TFLite, frozen TensorFlow, SavedModel or Keras model"
_PYTORCH = (
    "is a PyTorch checkpoint or another pickle, which slim never loads; "
    'export the model with torch.onnx.export(model, (example_input,), "model.onnx")'
)
_ARCHIVE = "is an archive; unpack it and give the model inside"
_TEXT_START = rb"(\xef\xbb\xbf)?(\s|#[^\n]*\n)*+"

_SIGNATURES = {
    rb".{4}TFL3": "tflite",
    rb"\x89HDF\r\n": "tensorflow",
    _TEXT_START + rb"(node|versions|library|saved_model_schema_version|meta_graphs)\s*[:{]": "tensorflow",
}
_REFUSALS = {
    _TEXT_START + rb"version https://git-lfs": "is a Git LFS pointer, not the model; run `git lfs pull`",
    _TEXT_START + rb"(?i:<!doctype|<html|<head|<body|<\?xml)": (
        "is an HTML or XML page, not a model; download it again from the link to the raw file"
    ),
    _TEXT_START + rb"<?\s*ir_version\s*:": "is ONNX in text form; write it as binary with onnx.save",
    rb"\x1f\x8b|BZh\d|\xfd7zXZ|7z\xbc\xaf|\x28\xb5\x2f\xfd|Rar!|.{257}ustar(\x0000|  \x00)": _ARCHIVE,
    rb"\x80[\x02-\x05]": _PYTORCH,
    rb'.{4}\0{4}\{\s*"': (
        "is a safetensors file, which holds weights but no graph; "
        "export the model to ONNX, for example with `optimum-cli export onnx`"
    ),
    rb"GGUF": "is a GGUF file, which holds weights but no graph; export the original model to ONNX",
    rb".{4}ORTM": "is in ONNX Runtime's .ort format; give the .onnx file that it was converted from",
    rb"\x93NUMPY": f"is a NumPy array, not a model; {_WANTED}",
}


def open_model(path: str | os.PathLike[str], selection: Selection = Selection()) -> Model:  # noqa: B008
    path = Path(path)
    return importlib.import_module(f"slim.formats.{family(path)}.model").load(path, selection)


def needs_isolation(path: str | os.PathLike[str]) -> bool:
    """Whether even viewing the model loads a native runtime."""
    return family(Path(path)) == "tensorflow"


def family(path: Path) -> str:
    """The package that reads this model: onnx, tflite or tensorflow."""
    with parsing(path):
        if path.is_dir():
            return _folder_family(path)
        if not path.exists():
            raise InputError(f"{path} does not exist; check the path")
        if not path.is_file():
            raise InputError(f"{path} is a pipe or a device; save the model to a file first")
        if path.stat().st_size == 0:
            raise InputError(f"{path} is empty; download or export it again")
        with map_file(path) as data:
            return _file_family(path, data)


def _folder_family(path: Path) -> str:
    if (path / "saved_model.pb").is_file() or (path / "saved_model.pbtxt").is_file():
        return "tensorflow"
    models = sorted(file for file in path.iterdir() if file.suffix.lower() in MODEL_SUFFIXES)
    remedy = f"give a model file, such as {models[0]}" if models else _WANTED
    raise InputError(f"{path} is a folder with no saved_model.pb in it; {remedy}")


def _file_family(path: Path, data: wire.Bytes) -> str:
    head = bytes(data[:_HEAD_BYTES])
    for signature, name in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return name
    if head.startswith(b"PK\x03\x04"):
        return _zip_family(path)
    for signature, refusal in _REFUSALS.items():
        if re.match(signature, head, re.DOTALL):
            raise InputError(f"{path} {refusal}")
    if found := _protobuf_family(data):
        return found
    raise InputError(f"{path} is not a model, or its first bytes are damaged; {_WANTED}")


def _zip_family(path: Path) -> str:
    import zipfile

    with zipfile.ZipFile(path) as archive:
        names = archive.namelist()
    if "config.json" in names and any(name.startswith("model.weights.") for name in names):
        return "tensorflow"
    if any(name.endswith(("/data.pkl", "/archive_format")) for name in names):
        raise InputError(f"{path} {_PYTORCH}")
    if all(name.endswith(".npy") for name in names):
        raise InputError(f"{path} holds NumPy arrays, not a model; {_WANTED}")
    raise InputError(f"{path} {_ARCHIVE}")


def _protobuf_family(data: wire.Bytes) -> str | None:
    """Tells ModelProto, GraphDef and SavedModel apart by their first fields, also in a truncated file."""
    seen: list[wire.Field] = []
    try:
        while len(seen) < 16 and (at := seen[-1].end if seen else 0) < len(data):
            seen.append(wire.field_at(data, at))
    except wire.WireError:
        pass
    if not seen:
        return None
    first = seen[0]
    tags = [(field.number, field.kind) for field in seen]
    # A GraphDef begins with a node, which begins with its name or op.
    if tags[0] == (1, wire.DELIMITED):
        return "tensorflow" if data[first.body : first.body + 1] in (b"\x0a", b"\x12") else None
    if (7, wire.DELIMITED) in tags and all(number <= 26 for number, _ in tags):
        return "onnx"
    if tags[0] == (1, wire.VARINT):
        # SavedModel's only schema version is 1; ONNX's IR versions in use begin at 3.
        return "tensorflow" if data[first.body] == 1 else "onnx"
    return "tensorflow" if set(tags) <= {(number, wire.DELIMITED) for number in (1, 2, 4, 5)} else None
