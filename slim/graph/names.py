"""Names for tensors that slim adds or stores."""

import base64
import zlib

_SHORT_LENGTH = 7


def short_name(name: str) -> str:
    """What a quantized TFLite file calls the inner tensor that its original calls `name`."""
    if len(name) <= _SHORT_LENGTH:
        return name
    checksum = zlib.crc32(name.encode(errors="replace")).to_bytes(4, "big")
    return base64.b32encode(checksum)[:_SHORT_LENGTH].decode().lower()


def fresh_name(wish: str, taken: set[str]) -> str:
    """`wish`, with a number appended if it is taken. Adds the result to `taken`."""
    name, number = wish, len(taken)
    while name in taken:
        name, number = f"{wish}_{number}", number + 1
    taken.add(name)
    return name
