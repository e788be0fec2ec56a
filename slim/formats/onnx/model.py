"""An ONNX model: a small skeleton, and the payloads that its large tensors point to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from slim.errors import InputError
from slim.formats.files import parsing
from slim.formats.onnx.inference import NodeInference
from slim.formats.onnx.normalize import normalize
from slim.formats.onnx.ops import QDQ_OPS
from slim.formats.onnx.proto import opsets, pb
from slim.formats.onnx.read import read
from slim.formats.onnx.save import Layout, lay_out, write
from slim.formats.onnx.shapes import Shapes
from slim.formats.onnx.steps import Body, Dims, read_body, read_type
from slim.formats.onnx.tensors import Payloads
from slim.formats.onnx.view import build_graph, build_tensors, ports
from slim.graph import Edits, Model, Plan, Port, Runner, RunOptions, Selection, Target, View
from slim.graph.binding import Binding, bind


@dataclass(frozen=True, eq=False)
class OnnxModel:
    proto: pb.ModelProto
    """In the form that `normalize` gives it. Never changed: a `Draft` works on a copy."""
    payloads: Payloads
    path: Path
    side_files: tuple[Path, ...]
    selection: Selection
    constant_nodes: int = 0
    """How many of the initializers are Constant nodes in the file."""
    format: str = field(default="onnx", init=False)
    signatures: tuple[str, ...] = field(default=(), init=False)

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path, *self.side_files)

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self._ports[0]

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self._ports[1]

    @cached_property
    def opset(self) -> int:
        return opsets(self.proto).get("", 1)

    def with_signature(self, name: str) -> Model:
        raise InputError(f"{self.path} is an ONNX model, which has no signatures; leave out --signature")

    def view(self, shapes: Mapping[str, Sequence[int]] | None = None) -> View:
        return self._view(bind(self.inputs, self.selection, shapes)) if shapes else self._selected_view

    def symbolic_view(self) -> View:
        return self._symbolic_view

    @cached_property
    def symbolic_shapes(self) -> Shapes:
        """Types that hold for every input, with the names of the inputs' free dimensions in them."""
        return self._shapes({port.name: port.dims for port in self.inputs}, for_one_size=False)

    def target(self, name: str | None) -> Target:
        from slim.formats.onnx.targets import target

        return target(name)

    def edited(self, edits: Edits) -> "OnnxModel":
        from slim.formats.onnx.edit import apply

        return apply(self, edits)

    def tidied(self) -> "OnnxModel":
        from slim.formats.onnx.tidy import tidy

        return tidy(self)

    def lowered(self, plan: Plan, target: Target) -> "OnnxModel":
        from slim.formats.onnx.lower import lower

        return lower(self, plan, target)

    def runner(self, options: RunOptions) -> Runner:
        from slim.formats.onnx.cut import constant_part
        from slim.formats.onnx.run import OnnxRunner

        return OnnxRunner(constant_part(self, options.taps) if options.taps_only else self, options)

    def stored_bytes(self) -> int:
        return self._layout(self.path).bytes

    def save(self, path: Path) -> None:
        write(self._layout(path), path)

    def _layout(self, path: Path) -> Layout:
        if self.side_files:
            layout = lay_out(self.proto, self.payloads, path, external=True)
            # Every weight repeats the side file's name, so a longer one can outweigh a small saving.
            if layout.bytes <= sum(file.stat().st_size for file in self.files):
                return layout
        return lay_out(self.proto, self.payloads, path, external=False)

    @cached_property
    def _ports(self) -> tuple[tuple[Port, ...], tuple[Port, ...]]:
        with parsing(self.path):
            return ports(self.proto.graph, self.payloads)

    @cached_property
    def _body(self) -> Body:
        return read_body(self.proto.graph)

    @cached_property
    def _inference(self) -> NodeInference:
        return NodeInference(self.proto)

    @cached_property
    def _selected_view(self) -> View:
        return self._view(bind(self.inputs, self.selection))

    @cached_property
    def _symbolic_view(self) -> View:
        return self._view(None)

    def _shapes(self, sizes: Mapping[str, Dims | None], for_one_size: bool) -> Shapes:
        declared = {v.name: read_type(v.type) for v in self.proto.graph.input if v.name in sizes}
        named = {
            dim: size
            for name, given in declared.items()
            for dim, size in zip(given.dims or (), sizes[name] or (), strict=False)
            if isinstance(dim, str) and isinstance(size, int)
        }
        inputs = {
            name: given._replace(dims=_named(sizes[name], given.dims)) for name, given in declared.items()
        }
        with parsing(self.path):
            return Shapes(self._body, self.payloads, self._inference, inputs, named, for_one_size)

    def _view(self, binding: Binding | None) -> View:
        shapes = self._shapes(binding.shapes, for_one_size=True) if binding else self.symbolic_shapes
        inputs = tuple(port.tensor for port in self.inputs)
        misfit = shapes.first_misfit(self._body)
        with parsing(self.path):
            return View(
                graph=build_graph(self._body, shapes, self.opset, inputs),
                tensors=build_tensors(self._body, shapes, self.payloads, set(inputs), self.path),
                inputs=self.inputs,
                outputs=self.outputs,
                notes=(*(binding.notes if binding else ()), *filter(None, [misfit])),
                alignment=64,
                qdq_ops=QDQ_OPS,
                unbound_dims=binding.unbound_dims if binding else (),
                constant_ops={"Constant": self.constant_nodes} if self.constant_nodes else {},
            )


def _named(sizes: Dims | None, declared: Dims | None) -> Dims | None:
    """A size that was not given keeps its name, which lets it cancel out in a reshape."""
    if sizes is None or declared is None:
        return sizes
    return tuple(name if size is None else size for size, name in zip(sizes, declared, strict=True))


def load(path: Path, selection: Selection) -> OnnxModel:
    with parsing(path):
        skeleton = read(path)
        constant_nodes = normalize(skeleton.proto, path)
    model = OnnxModel(skeleton.proto, skeleton.payloads, path, skeleton.side_files, selection, constant_nodes)
    if selection.signature is not None:
        model.with_signature(selection.signature)
    if selection.inputs or selection.outputs:
        from slim.formats.onnx.cut import cut

        return cut(model, selection.inputs, selection.outputs)
    return model
