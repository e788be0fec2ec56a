"""The zip of associated files (labels, vocabularies) that metadata writers append to a model."""

import struct

from slim.formats.tflite.flatbuffer import Damaged

_END = struct.Struct("<4s6xHIIH")  # mark, entries, size and offset of the directory, length of the comment
_ENTRY = struct.Struct("<28xHHH8xI")  # three lengths, offset of the member
_END_MARK = b"PK\5\6"


def find_archive(data: memoryview) -> memoryview:
    """The tail of `data` from the zip's first member on; empty if there is no zip."""
    end = _end_record(data)
    if end is None:
        return data[:0]
    _, _, size, directory, _ = _END.unpack_from(data, end)
    first = min((offset for _, offset in _entries(data, end)), default=directory)
    start = end - size - (directory - first)
    if not 8 <= start <= end:
        raise Damaged("the zip of associated files is cut short")
    return data[start:]


def moved_archive(archive: memoryview, start: int) -> bytes:
    """The zip as it must read at offset `start` of a file, from whose beginning its offsets count."""
    end = _end_record(archive)
    if end is None:
        return b""
    moved = bytearray(archive)
    _, _, size, directory, _ = _END.unpack_from(archive, end)
    shift = start - (directory - (end - size))
    for position, offset in _entries(archive, end):
        struct.pack_into("<I", moved, position + _ENTRY.size - 4, offset + shift)
    struct.pack_into("<I", moved, end + 16, directory + shift)
    return bytes(moved)


def _end_record(data: memoryview) -> int | None:
    tail = bytes(data[-(_END.size + 0xFFFF) :])
    found = tail.rfind(_END_MARK, 0, len(tail) - _END.size + len(_END_MARK))
    if found < 0 or found + _END.size + _END.unpack_from(tail, found)[4] != len(tail):
        return None
    return len(data) - len(tail) + found


def _entries(data: memoryview, end: int) -> list[tuple[int, int]]:
    """Where each entry of the directory is, and the offset that it gives."""
    _, count, size, _, _ = _END.unpack_from(data, end)
    entries, position = [], end - size
    for _ in range(count):
        if position < 0 or data[position : position + 4] != b"PK\1\2":
            raise Damaged("the zip of associated files has no valid directory")
        *lengths, offset = _ENTRY.unpack_from(data, position)
        entries.append((position, offset))
        position += _ENTRY.size + sum(lengths)
    return entries
