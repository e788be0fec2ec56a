"""TensorFlow's protobuf messages, without the seconds that `import tensorflow` takes.

Importing any module of the package runs its `__init__`, so the descriptors are read from the text of the
generated modules. They go into protobuf's default pool, which makes the classes TensorFlow's own.
"""

import ast
import functools
import importlib.util
import re
from pathlib import Path
from typing import Any, TypeAlias

from google.protobuf import descriptor_pool, message_factory

from slim.errors import InputError

Message: TypeAlias = Any

_FILES = {
    "AttrValue": "framework/attr_value",
    "ConfigProto": "protobuf/config",
    "FunctionDef": "framework/function",
    "GraphDef": "framework/graph",
    "OpList": "framework/op_def",
    "RunMetadata": "protobuf/config",
    "RunOptions": "protobuf/config",
    "SavedModel": "protobuf/saved_model",
}


@functools.cache
def package_folder() -> Path:
    spec = importlib.util.find_spec("tensorflow")
    if spec is None or spec.origin is None:
        raise InputError("TensorFlow models need TensorFlow, which is not installed: pip install tensorflow")
    return Path(spec.origin).parent


@functools.cache
def message(name: str) -> Message:
    """The class of a message in the `tensorflow` protobuf package."""
    _register(f"tensorflow.core.{_FILES[name].replace('/', '.')}_pb2")
    descriptor = descriptor_pool.Default().FindMessageTypeByName(f"tensorflow.{name}")
    return message_factory.GetMessageClass(descriptor)


@functools.cache
def _register(module: str) -> None:
    if not module.startswith("tensorflow."):
        importlib.import_module(module)
        return
    source = package_folder().joinpath(*module.split(".")[1:]).with_suffix(".py").read_text("utf-8")
    for package, name in re.findall(r"^from (\S+) import (\w+_pb2)\b", source, re.MULTILINE):
        _register(f"{package}.{name}")
    for literal in re.findall(r"AddSerializedFile\((b'.*')\)", source):
        descriptor_pool.Default().AddSerializedFile(ast.literal_eval(literal))
