"""A TFLite file as a `Model`. Nothing here imports TensorFlow."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from slim.errors import InputError
from slim.formats.files import map_file, parsing
from slim.formats.tflite import edit
from slim.formats.tflite.check import check_program
from slim.formats.tflite.flatbuffer import Chunk
from slim.formats.tflite.lower import lower
from slim.formats.tflite.micro import MicroArena, MicroRunner
from slim.formats.tflite.ports import Entry, cut, find_entry, with_ends
from slim.formats.tflite.program import OpCode, Program
from slim.formats.tflite.read import read_program
from slim.formats.tflite.run import LitertRunner, rooted, with_valid_axes
from slim.formats.tflite.sizes import bound_shapes
from slim.formats.tflite.targets import target_named
from slim.formats.tflite.tidy import tidy
from slim.formats.tflite.view import build_view
from slim.formats.tflite.write import encode
from slim.graph import Edits, Feeds, Plan, Port, Runner, RunOptions, Selection, Target, View
from slim.graph.binding import bind

_DEFAULT = Selection()


def load(path: Path, selection: Selection = _DEFAULT) -> "TfliteModel":
    with parsing(path):
        data = memoryview(map_file(path))
    return _open(data, path, selection, path)


def from_bytes(data: bytes, path: Path, selection: Selection = _DEFAULT) -> "TfliteModel":
    """`path` is what the bytes were made from."""
    return _open(memoryview(data), path, selection, data)


def _open(data: memoryview, path: Path, selection: Selection, source: Path | bytes) -> "TfliteModel":
    with parsing(path):
        program = read_program(data, path)
        check_program(program, path)
    model = TfliteModel(path, program, selection, data, source)
    entry = model.entry
    if selection.inputs or selection.outputs:
        changed = with_ends(program, entry, selection.inputs, selection.outputs)
        return model if changed is program else model._with(changed)
    return model


@dataclass(frozen=True, eq=False)
class TfliteModel:
    path: Path
    program: Program
    selection: Selection
    original: memoryview | None = None
    source: Path | bytes | None = None
    """Until something changes: the bytes that were read, and where a runtime finds them."""
    format = "tflite"

    @property
    def files(self) -> tuple[Path, ...]:
        return (self.path,)

    @cached_property
    def entry(self) -> Entry:
        return find_entry(self.program, self.selection.signature, self.path)

    @property
    def inputs(self) -> tuple[Port, ...]:
        return self.entry.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        return self.entry.outputs

    @property
    def signatures(self) -> tuple[str, ...]:
        keys = [signature.key for signature in self.program.signatures]
        return tuple(sorted(keys, key=lambda key: key != self.entry.signature))

    @property
    def op_codes(self) -> tuple[OpCode, ...]:
        """Each op and version that some node uses."""
        return tuple(sorted({operator.code for operator in self.program.operators()}))

    @property
    def listed_op_codes(self) -> tuple[OpCode, ...]:
        """LiteRT wants a kernel for each entry in the file's table, whether a node uses it or not."""
        return self.op_codes if self.original is None else self.program.listed_codes

    def with_signature(self, name: str) -> "TfliteModel":
        if name == self.entry.signature:
            return self
        return dataclasses.replace(self, selection=Selection(signature=name))

    def symbolic_view(self) -> View:
        return self._symbolic_view

    @cached_property
    def _symbolic_view(self) -> View:
        with parsing(self.path):
            return build_view(self.program, self.entry, self.program.declared_shapes)

    def view(self, shapes: Mapping[str, Sequence[int]] | None = None) -> View:
        binding, view = bind(self.inputs, self.selection, shapes), self._symbolic_view
        if any(tensor.size is None for tensor in view.tensors.values()):
            inputs = {port.tensor: binding.shapes[port.name] for port in self.inputs}
            view = build_view(
                self.program, self.entry, bound_shapes(self.program, self.entry.index, view, inputs)
            )
        return dataclasses.replace(view, notes=binding.notes, unbound_dims=binding.unbound_dims)

    def target(self, name: str | None) -> Target:
        return target_named(name)

    def _with(self, program: Program) -> "TfliteModel":
        if program.unwritable:
            raise InputError(
                f"{self.path} holds {program.unwritable}, which slim cannot rewrite; "
                "start from the model that it was made from"
            )
        return TfliteModel(self.path, program, self.selection)

    def edited(self, edits: Edits) -> "TfliteModel":
        return self._with(edit.apply(self.program, self.entry.index, edits))

    def tidied(self) -> "TfliteModel":
        if self.program.unwritable:
            return self
        tidied = self._with(tidy(self.program))
        # Writing a file anew drops its unused buffers, op codes and calibration ranges.
        shrinks = self.original is not None and tidied.stored_bytes() < len(self.original)
        return tidied if shrinks or tidied.program is not self.program else self

    def for_micro(self, feeds: Feeds) -> "TfliteModel":
        """TFLite Micro runs the first subgraph only, with the sizes that the file stores."""
        program = self.program
        if len({signature.subgraph for signature in program.signatures}) > 1:
            if self.selection.signature is None:
                raise InputError(
                    f"TFLite Micro runs one signature, and {self.path} has several; "
                    f"choose with --signature among: {', '.join(self.signatures)}"
                )
            return self._with(program.with_subgraphs(program.reachable([self.entry.index]))).for_micro(feeds)
        return self.with_fixed_sizes(feeds)

    def with_fixed_sizes(self, feeds: Feeds) -> "TfliteModel":
        """For a runtime that sizes nothing: every tensor has the shape that it takes on the first sample.

        A free batch becomes 1. It stays free if the stored shapes, which are those of one sample, will do.
        """
        model = self.tidied()
        graph, shapes = model.program.subgraphs[model.entry.index], model.program.declared_shapes
        free = tuple(name for name in graph.tensors if shapes[name] is None or None in (shapes[name] or ()))
        batched = {port.name for port in self.inputs if port.dims and port.dims[0] is None}
        first = {name: values[:1] if name in batched else values for name, values in feeds.items()}
        found = model.runner(RunOptions(taps=free)).run(first) if free else {}
        reads_sizes = any(operator.type == "SHAPE" for operator in graph.operators)
        if not reads_sizes and all(found[name].shape == graph.tensors[name].shape for name in free):
            return self
        fixed = graph.with_tensors(
            dataclasses.replace(graph.tensors[name], shape=found[name].shape, signature=(), has_rank=True)
            for name in free
        )
        program = model.program.with_subgraph(model.entry.index, fixed)
        return dataclasses.replace(
            self._with(program), selection=Selection(signature=self.selection.signature)
        )

    def lowered(self, plan: Plan, target: Target) -> "TfliteModel":
        nodes = {node.name: node for node in self._symbolic_view.nodes}
        return self._with(lower(self.program, nodes, plan, target))

    def runner(self, options: RunOptions) -> Runner:
        if options.provider == "micro":
            return self._micro_runner(options)
        if options.provider is not None:
            raise InputError(f"TFLite models have no provider {options.provider!r}; the only one is 'micro'")
        model, inputs, outputs = self._runnable(options)
        source = model.source or model.to_bytes()
        return LitertRunner(
            model.program,
            source,
            self.path.name,
            inputs,
            outputs,
            options.keeps_state,
            num_threads=options.threads,
        )

    def micro_arena(self) -> MicroArena:
        """From TFLite Micro's own allocation report. It loads the model, so callers isolate it."""
        return self._micro_runner(RunOptions()).arena()

    def _micro_runner(self, options: RunOptions) -> MicroRunner:
        model, inputs, outputs = self._runnable(options)
        return MicroRunner(
            model.program, model.to_bytes(), self.path.name, inputs, outputs, options.keeps_state
        )

    def _runnable(self, options: RunOptions) -> tuple["TfliteModel", tuple[Port, ...], dict[str, str]]:
        """A model whose first subgraph computes the wanted tensors, with its inputs and those tensors."""
        taps = {name: name for name in options.taps}
        outputs = taps if options.taps_only else taps | {port.name: port.tensor for port in self.outputs}
        graph = self.program.subgraphs[self.entry.index]
        if unknown := [name for name in taps if name not in graph.tensors]:
            raise InputError(f"{self.path} has no tensor {unknown[0]!r}; `slim analyze --layers` lists them")
        repaired = with_valid_axes(graph)
        if self.entry.index == 0 and not taps and repaired is graph:
            return self, self.inputs, outputs
        graph = repaired
        if options.taps_only:
            graph = cut(graph, (), options.taps, keep_effects=False)
        else:
            graph = dataclasses.replace(graph, outputs=tuple(dict.fromkeys(graph.outputs + options.taps)))
        program = rooted(self.program.with_subgraph(self.entry.index, graph), self.entry.index)
        return self._with(program), () if options.taps_only else self.inputs, outputs

    @cached_property
    def _chunks(self) -> list[Chunk]:
        return encode(self.program) if self.original is None else [self.original]

    def to_bytes(self) -> bytes:
        return b"".join(self._chunks)

    def stored_bytes(self) -> int:
        return sum(map(len, self._chunks))

    def save(self, path: Path) -> None:
        with path.open("wb") as file:
            file.writelines(self._chunks)
