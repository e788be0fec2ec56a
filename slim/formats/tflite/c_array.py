"""A model as the C array that firmware compiles in."""

import re

from slim.formats.tflite.write import ALIGNMENT

_BYTES_PER_LINE = 16


def symbol(name: str) -> str:
    """The prefix and suffix keep any file name clear of digits at the start and of keywords."""
    return "_".join(["g", *re.findall("[A-Za-z0-9]+", name), "data"])


def source(data: bytes, name: str) -> str:
    """C11 and C++11 that define the array and its size, both with C linkage."""
    array = symbol(name)
    rows = (data[at : at + _BYTES_PER_LINE] for at in range(0, len(data), _BYTES_PER_LINE))
    body = "".join(f"  0x{row.hex(' ').replace(' ', ', 0x')},\n" for row in rows)
    return f"""\
/* A TFLite model, written by slim. Compile or include this file once. */
#ifdef __cplusplus
extern "C" {{
#define SLIM_ALIGNED alignas({ALIGNMENT})
#else
#define SLIM_ALIGNED _Alignas({ALIGNMENT})
#endif

SLIM_ALIGNED extern const unsigned char {array}[{len(data)}];
extern const unsigned int {array}_size;

const unsigned int {array}_size = {len(data)};
SLIM_ALIGNED const unsigned char {array}[{len(data)}] = {{
{body}}};

#undef SLIM_ALIGNED
#ifdef __cplusplus
}}
#endif
"""
