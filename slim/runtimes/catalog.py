"""The runtimes by name."""

from collections.abc import Sequence

from slim.errors import InputError
from slim.formats.open import family
from slim.graph import Model
from slim.runtimes import onnxruntime, tensorflow, tflite, tflite_micro
from slim.runtimes.records import Build, Options, Runtime

RUNTIMES = {module.RUNTIME.name: module.RUNTIME for module in (onnxruntime, tflite, tflite_micro, tensorflow)}


def runtime_named(name: str) -> Runtime:
    if name not in RUNTIMES:
        raise InputError(f"there is no runtime {name!r}; choose one of {', '.join(RUNTIMES)}")
    return RUNTIMES[name]


def select(runtime: Runtime, models: Sequence[Model], options: Options) -> Build:
    for model in models:
        if (found := family(model.path)) != runtime.family:
            fitting = " or ".join(name for name, other in RUNTIMES.items() if other.family == found)
            raise InputError(
                f"{runtime.name} does not run {model.path}, a {model.format} model; "
                f"give the file that you will ship, or select kernels for {fitting}"
            )
    return runtime.select(models, options)
