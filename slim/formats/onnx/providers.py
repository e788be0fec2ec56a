"""Finds ONNX Runtime's execution providers, built in or installed as plugins."""

import functools
import importlib
import pkgutil
from typing import Any

from slim.errors import InputError, NativeError, first_line

CPU = "CPUExecutionProvider"
_PLUGIN_PREFIX = "onnxruntime_ep_"


def short_name(provider: str) -> str:
    return provider.lower().removesuffix("executionprovider")


def open_session(ort: Any, model: bytes, settings: Any, provider: str | None) -> Any:
    """A session on that provider, named in full or like "cuda". It never falls back to another as a whole."""
    wanted = short_name(provider or CPU)
    built_in = {short_name(name): name for name in ort.get_available_providers()}
    devices = _plugin_devices(ort, wanted)
    if devices:
        settings.add_provider_for_devices(devices[:1], {})
    elif wanted not in built_in:
        raise InputError(
            f"ONNX Runtime has no provider {provider!r} here, only {', '.join(built_in)}; "
            "install its package, such as onnxruntime-ep-webgpu or onnxruntime-gpu"
        )
    providers = None if devices else [built_in[wanted]]
    session = ort.InferenceSession(model, settings, providers=providers, enable_fallback=0)
    if wanted not in map(short_name, session.get_providers()):
        raise NativeError(f"the provider {provider!r} did not start; check its drivers and libraries")
    return session


@functools.cache
def _plugin_devices(ort: Any, wanted: str) -> list[Any]:
    packages = () if wanted == short_name(CPU) else pkgutil.iter_modules()
    for name in (package.name for package in packages if package.name.startswith(_PLUGIN_PREFIX)):
        plugin = importlib.import_module(name)
        if short_name(plugin.get_ep_name()) == wanted:
            try:
                ort.register_execution_provider_library(name, plugin.get_library_path())
            except Exception as error:
                raise NativeError(
                    f"ONNX Runtime cannot load the plugin {name}: {first_line(error)}"
                ) from error
            devices = [device for device in ort.get_ep_devices() if short_name(device.ep_name) == wanted]
            if not devices:
                raise InputError(f"the provider {wanted!r} finds no device; check the GPU and its drivers")
            return devices
    return []
