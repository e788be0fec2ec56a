"""WAV files as waveforms."""

import functools
import math
import statistics
import struct
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.io import wavfile

from slim.errors import InputError, first_line
from slim.graph import Array, Port
from slim.samples.ports import describe
from slim.samples.records import Deferred, Part
from slim.samples.values import check_finite


def waveform_parts(paths: Sequence[Path], port: Port, rate_port: Port | None) -> list[Part]:
    """Mono, in -1..1 (or as PCM for an int16 input), and padded or cut to a fixed length."""
    rates, lengths = zip(*((rate, len(signal)) for rate, signal in map(_read, paths)), strict=True)
    if odd := next((at for at, rate in enumerate(rates) if rate != rates[0]), None):
        raise InputError(
            f"{paths[odd]} is at {rates[odd]} Hz but {paths[0]} at {rates[0]} Hz; resample to one rate"
        )
    dims = port.dims or ()
    fixed = [dim for dim in dims[len(dims) > 1 :] if isinstance(dim, int) and dim != 1]
    typical = statistics.median_low(lengths)
    if len(fixed) > 1 or (fixed and not math.isclose(fixed[0], typical, rel_tol=0.5)):
        raise InputError(
            f"{paths[0]}: clips of about {typical} samples do not fit the input {describe(port)}; "
            "cut them to its length, or compute its features in a file.py:function"
        )
    dtype = np.dtype(np.int16 if port.dtype == "int16" else np.float32)
    rate = {rate_port.name: np.array(rates[0])} if rate_port else {}
    notes = (f"Audio is fed as mono at the files' own {rates[0]} Hz.",)
    parts = []
    for path, length in zip(paths, fixed * len(paths) or lengths, strict=True):
        load = functools.partial(_waveform, path.absolute(), length, dtype)
        parts.append(Part(str(path), {port.name: Deferred((1, length), dtype, load), **rate}, notes=notes))
    return parts


def _waveform(path: Path, length: int, dtype: np.dtype) -> Array:
    signal = _read(path)[1][:length]
    signal = np.pad(signal, (0, length - len(signal)))
    return np.rint(signal * 32768).clip(-32768, 32767) if dtype == np.int16 else signal


def _read(path: Path) -> tuple[int, Array]:
    try:
        with warnings.catch_warnings(action="ignore", category=wavfile.WavFileWarning):
            rate, stored = wavfile.read(path)
    except (ValueError, TypeError, EOFError, ZeroDivisionError, UnboundLocalError, struct.error) as error:
        raise InputError(f"cannot read {path} ({first_line(error)}); save it as a PCM WAV file") from error
    check_finite(stored, None, str(path), "audio")
    signal = stored.astype(np.float32)
    if stored.dtype.kind != "f":
        half = 2.0 ** (8 * stored.itemsize - 1)
        signal = signal / half - (stored.dtype.kind == "u")
    return rate, signal.mean(1) if signal.ndim > 1 else signal
