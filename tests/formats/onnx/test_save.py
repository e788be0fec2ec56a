import onnx
import pytest

from slim.formats import wire
from slim.formats.open import open_model
from tests.builders.onnx_models import convnet, mlp


def test_an_unchanged_model_is_saved_as_it_was(tmp_path):
    proto = convnet().model()
    proto.graph.node[1].ClearField("name")
    proto.metadata_props.add(key="labels", value="cat,dog")
    onnx.save(proto, tmp_path / "model.onnx")
    open_model(tmp_path / "model.onnx").save(tmp_path / "saved.onnx")
    assert onnx.load(tmp_path / "saved.onnx") == proto


@pytest.mark.parametrize("reason", ["had a side file", "too large"])
def test_one_side_file_is_written(tmp_path, monkeypatch, reason):
    model = open_model(mlp().save(tmp_path / "model.onnx", external=reason == "had a side file"))
    if reason == "too large":
        monkeypatch.setattr(wire, "MAX_MESSAGE_BYTES", 5000)
    (folder := tmp_path / "out").mkdir()
    model.save(folder / "model.onnx")
    sizes = {file.name: file.stat().st_size for file in folder.iterdir()}
    assert set(sizes) == {"model.onnx", "model.onnx.data"} and sum(sizes.values()) == model.stored_bytes()
    saved = onnx.load(folder / "model.onnx").graph.initializer
    assert [tensor.raw_data for tensor in saved] == [tensor.raw_data for tensor in mlp().initializers]


def test_a_longer_name_does_not_make_the_model_larger(tmp_path):
    model = open_model(mlp().save(tmp_path / "m.onnx", external=True))
    (folder := tmp_path / "out").mkdir()
    model.save(folder / "a much longer name.onnx")
    (saved,) = folder.iterdir()
    assert saved.stat().st_size < sum(file.stat().st_size for file in model.files)
