import errno

import pytest

from slim.errors import InputError
from slim.system import output


@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_an_input_is_not_overwritten_under_another_name(tmp_path, link):
    source, alias = tmp_path / "model.onnx", tmp_path / "alias.onnx"
    source.write_bytes(b"input")
    getattr(alias, link)(source)
    with pytest.raises(InputError, match="never overwrites"):
        output.write_bytes(alias, b"output", [source])
    assert source.read_bytes() == b"input"


def test_a_side_file_does_not_overwrite_an_input(tmp_path):
    source = tmp_path / "out.onnx.data"
    source.write_bytes(b"input")
    staging = output.staged(tmp_path / "out.onnx", [source])
    with pytest.raises(InputError, match="never overwrites"), staging as temporary:
        temporary.write_bytes(b"model")
        temporary.with_name(source.name).write_bytes(b"weights")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"input"]


def test_a_full_disk_gives_a_message_and_keeps_the_earlier_output(tmp_path):
    target = tmp_path / "out.onnx"
    target.write_bytes(b"earlier")
    with pytest.raises(InputError, match="No space left"), output.staged(target) as temporary:
        temporary.write_bytes(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_a_folder_is_refused_and_missing_folders_are_made(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        output.check_writable(tmp_path)
    output.write_bytes(tmp_path / "a" / "b" / "out.onnx", b"model")
    assert (tmp_path / "a" / "b" / "out.onnx").read_bytes() == b"model"
