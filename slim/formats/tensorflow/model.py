"""A TensorFlow model. SavedModels and Keras files are frozen as they are read, so all share one form."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import cast

from slim.errors import InputError
from slim.formats.files import parsing
from slim.formats.tensorflow import edit, graphdef
from slim.formats.tensorflow.c_api import library
from slim.formats.tensorflow.ends import (
    default_value,
    holds_a_file,
    inference_value,
    unshaped_inputs,
    with_ends,
)
from slim.formats.tensorflow.program import MAIN, Program
from slim.formats.tensorflow.protos import package_folder
from slim.formats.tensorflow.runner import TensorFlowRunner
from slim.formats.tensorflow.shapes import Inference, infer
from slim.formats.tensorflow.values import type_name
from slim.formats.tensorflow.view import build_graphs
from slim.graph import Edits, Plan, Port, RunOptions, Selection, Shape, Target, View
from slim.graph.binding import Binding, bind
from slim.graph.limits import check_shape
from slim.system.isolation import native

# Stock TensorFlow has no int8 kernels that are worth using, so a graph only stores its weights smaller.
_TARGETS = {
    name: Target(name, timed_on_host=name == "cpu", scales_inputs=True) for name in ("cpu", "gpu", "mobile")
}
_SAVED_MODEL_START = re.compile(
    rb"\x08\x01|(\xef\xbb\xbf)?(\s|#[^\n]*\n)*+(saved_model_schema_version|meta_graphs)"
)


@dataclass(frozen=True, eq=False)
class TensorFlowModel:
    programs: Mapping[str, Program]
    """By signature, the selected one first; under "" if the model names none."""
    format: str
    path: Path
    files: tuple[Path, ...]
    selection: Selection
    _inferences: dict[tuple[Shape | None, ...], Inference] = field(default_factory=dict, init=False)

    @property
    def program(self) -> Program:
        return next(iter(self.programs.values()))

    @property
    def signatures(self) -> tuple[str, ...]:
        return tuple(filter(None, self.programs))

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        program, main = self.program, self.program.main
        unshaped = unshaped_inputs(program)
        ports = []
        for name, op in zip(program.input_names, map(main.producer, main.inputs), strict=True):
            is_scalar = inference_value(op) is not None or holds_a_file(op, main)
            dims = () if is_scalar and not op.shape else None if op.name in unshaped else op.shape
            ports.append(
                Port(name, op.name, type_name(op.get("dtype")), dims, default=default_value(op, main))
            )
        if all(port.default is not None for port in ports):
            # Data has to go somewhere: a default that is no scalar setting only holds its place.
            return tuple(
                port if port.dims == () else dataclasses.replace(port, default=None) for port in ports
            )
        return tuple(ports)

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        program, shapes = self.program, self._inference(None).shapes[MAIN]
        return tuple(
            Port(name, tensor, type_name(program.type_of(program.main, tensor)), shapes.get(tensor))
            for name, tensor in zip(program.output_names, program.main.outputs, strict=True)
        )

    def with_signature(self, name: str) -> "TensorFlowModel":
        if name not in self.signatures:
            known = ", ".join(self.signatures) or "none, so leave out --signature"
            raise InputError(f"{self.path} has no signature {name!r}; it has: {known}")
        return dataclasses.replace(self, programs={name: self.programs[name], **self.programs})

    def with_program(self, program: Program) -> "TensorFlowModel":
        return dataclasses.replace(self, programs={**self.programs, next(iter(self.programs)): program})

    def view(self, shapes: Mapping[str, Sequence[int]] | None = None) -> View:
        return self._view(bind(self.inputs, self.selection, shapes))

    def symbolic_view(self) -> View:
        return self._symbolic_view

    def target(self, name: str | None) -> Target:
        if name is not None and name not in _TARGETS:
            raise InputError(
                f"a TensorFlow graph cannot run on target {name!r}; convert it with -o model.tflite"
            )
        return _TARGETS[name or "cpu"]

    def edited(self, edits: Edits) -> "TensorFlowModel":
        return self.with_program(edit.edited(self.program, edits))

    def tidied(self) -> "TensorFlowModel":
        from slim.formats.tensorflow.tidy import tidied

        with parsing(self.path):
            program = tidied(self.program, self._inference(None))
        return self if program is self.program else self.with_program(program)

    def lowered(self, plan: Plan, target: Target) -> "TensorFlowModel":
        return self.with_program(edit.lowered(self.program, plan))

    def runner(self, options: RunOptions) -> TensorFlowRunner:
        return TensorFlowRunner(self.program, self.inputs, options, self.path.name)

    def stored_bytes(self) -> int:
        return len(self._serialized())

    def save(self, path: Path) -> None:
        if self.program.main.effects:
            raise InputError(
                f"{self.path} has tables or changing variables, whose contents a frozen graph cannot hold; "
                "cut them off with --input or --output"
            )
        path.write_bytes(self._serialized())

    def _serialized(self) -> bytes:
        return graphdef.write(self.program).SerializeToString(deterministic=True)

    @cached_property
    def _symbolic_view(self) -> View:
        return self._view(None)

    def _inference(self, binding: Binding | None) -> Inference:
        # TensorFlow does not name dimensions, so a port's are a shape.
        shapes = {
            port.tensor: binding.shapes[port.name] if binding else cast(Shape | None, port.dims)
            for port in self.inputs
        }
        key = tuple(shapes.values())
        if key not in self._inferences:
            with parsing(self.path), native(f"inferring the shapes of {self.path.name} in TensorFlow"):
                self._inferences[key] = infer(self.program, shapes)
        return self._inferences[key]

    def _view(self, binding: Binding | None) -> View:
        inference = self._inference(binding)
        with parsing(self.path):
            graph, others, tensors = build_graphs(self.program, inference)
        for tensor in tensors.values():
            check_shape(self.path, tensor.name, tensor.shape)
        misfits = [node.name for node in graph.nodes if node.name in inference.rejections]
        notes = [
            f"Node {name!r} does not fit its inputs: {inference.rejections[name]}" for name in misfits[:1]
        ]
        if others and not self.program.main.effects:
            notes.append(
                f"The outputs do not need {len(others[0].nodes):,} of the nodes; --output names others."
            )
        constants = sum(tensor.constant is not None for tensor in tensors.values())
        return View(
            graph,
            tensors,
            self.inputs,
            self.outputs,
            others,
            notes=(*(binding.notes if binding else ()), *notes),
            alignment=64,
            unbound_dims=binding.unbound_dims if binding else (),
            constant_ops={"Const": constants} if constants else {},
        )


def load(path: Path, selection: Selection) -> TensorFlowModel:
    package_folder()
    library()
    with parsing(path):
        try:
            kind, programs, files = _read(path)
        except InputError as error:
            is_named = str(path) in str(error) or str(path.parent) in str(error).split()
            raise error if is_named else InputError(f"{path}: {error}") from None
        model = TensorFlowModel(programs, kind, path, files, selection)
        if selection.signature is not None:
            model = model.with_signature(selection.signature)
        if kind == "graphdef" or selection.inputs or selection.outputs:
            with native(f"reading {path.name} in TensorFlow"):
                return model.with_program(with_ends(model.program, selection))
        return model


def _read(path: Path) -> tuple[str, dict[str, Program], tuple[Path, ...]]:
    file = min(path.glob("saved_model.pb*")) if path.is_dir() else path
    with file.open("rb") as stream:
        start = stream.read(4096)
    if not _SAVED_MODEL_START.match(start) and not start.startswith((b"PK", b"\x89HDF")) and file == path:
        return "graphdef", {"": graphdef.read(graphdef.parse(path, "GraphDef"))}, (path,)
    from slim.formats.tensorflow import keras_file, saved_model

    if start.startswith((b"PK", b"\x89HDF")):
        return (
            "keras",
            {"": saved_model.with_port_names(keras_file.read(path, start.startswith(b"PK")))},
            (path,),
        )
    programs = {
        name: saved_model.with_port_names(program) for name, program in saved_model.read(file).items()
    }
    parts = [part for name in ("variables", "assets") for part in sorted((file.parent / name).rglob("*"))]
    parts += [file.with_name(name) for name in ("keras_metadata.pb", "fingerprint.pb")]
    return "savedmodel", programs, (file, *(part for part in parts if part.is_file()))
