"""Analyze, quantize, prune, verify and gate ONNX, TensorFlow and TFLite models."""

import importlib
import os
from typing import TYPE_CHECKING, Any

from slim.errors import GuardError, InputError, NativeError, SlimError

# ONNX Runtime reads this when it is imported; its wheel reports usage otherwise.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

if TYPE_CHECKING:
    from slim.api.analyze import analyze
    from slim.api.check import check
    from slim.api.kernels import kernels
    from slim.api.profile import profile
    from slim.api.prune import prune
    from slim.api.quantize import quantize
    from slim.api.verify import verify
    from slim.samples.preprocessing import Preprocessing

__version__ = "0.1.0"
__all__ = [
    "GuardError",
    "InputError",
    "NativeError",
    "Preprocessing",
    "SlimError",
    "analyze",
    "check",
    "kernels",
    "profile",
    "prune",
    "quantize",
    "verify",
]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


def __getattr__(name: str) -> Any:
    """Import a verb on first use, so that one command never pays for another's libraries."""
    if name not in __all__:
        raise AttributeError(f"module 'slim' has no attribute {name!r}")
    module = "samples.preprocessing" if name == "Preprocessing" else f"api.{name}"
    return getattr(importlib.import_module(f"slim.{module}"), name)
