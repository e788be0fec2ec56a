"""A frozen graph does not say what goes in and comes out. This finds out, or takes the user's word."""

import difflib
import re
from collections.abc import Mapping, Sequence

import numpy as np

from slim.errors import InputError
from slim.formats.tensorflow.graphdef import tensor_name
from slim.formats.tensorflow.program import (
    PLACEHOLDERS,
    Body,
    Op,
    Program,
    join,
    op_name,
    placeholder,
    split,
)
from slim.formats.tensorflow.shapes import infer
from slim.formats.tensorflow.values import BOOL, FLOAT, STRING, read_shape
from slim.graph import Array, Selection
from slim.graph.names import fresh_name

WITH_DEFAULT = "PlaceholderWithDefault"
_PIPELINES = re.compile(r"IteratorGetNext(Sync)?|QueueDequeue(Many|UpTo)?(V2)?")
_TRAINING_FLAG = re.compile(r"train|learning_phase", re.IGNORECASE)
_KEEP_PROBABILITY = re.compile(r"keep_?prob", re.IGNORECASE)
_TRAINING_OPS = re.compile(r"(Resource)?(Sparse)?Apply[A-Z]\w+|BroadcastGradientArgs|Conv2DBackpropFilter")
_UPKEEP_OPS = re.compile(
    r"Assign\w*|Save(V2|Slices)?|Restore(V2|Slice)?|\w*Summary(V2)?|Assert|NoOp|\w*IsInitializedOp"
    r"|IsVariableInitialized"
)
_UPKEEP_NAMES = re.compile(r"(^|/)(gradients|save|Initializer)(_\d+)?/")
_PIVOTS = re.compile(r"/(Switch|switch_[tf]|pred_id)(_\d+)?$")
_LABELS = re.compile(r"label|target|truth|y_true|sample_weight|^[yY]_?$", re.IGNORECASE)
_FILE_DECODERS = re.compile(r"Decode(Wav|Jpeg|Png|Gif|Bmp|Image)")
# Up to this version of the format, an empty shape on a placeholder may stand for an unknown one.
_LAST_AMBIGUOUS_VERSION = 21


def with_ends(program: Program, selection: Selection) -> Program:
    """The program with the ends that the user chose, those it has already, or else those it seems to have."""
    main = program.main
    known_inputs = dict(zip(program.input_names, main.inputs, strict=True))
    known_outputs = dict(zip(program.output_names, main.outputs, strict=True))
    inputs = _chosen("--input", selection.inputs, known_inputs, program)
    outputs = _chosen("--output", selection.outputs, known_outputs, program) or known_outputs
    sources = [*main.inputs, *_sources(program)]
    fed = {op_name(tensor) for tensor in (*sources, *inputs.values())}
    outputs = outputs or {tensor: tensor for tensor in _find_outputs(program, fed)}

    needed = main.ancestors(outputs.values(), fed) - fed
    read = {tensor for name in needed for tensor in main.ops[name].inputs} | set(outputs.values())
    names = {tensor: name for name, tensor in reversed(known_inputs.items())}
    is_cut = bool(selection.inputs or selection.outputs)
    for tensor in dict.fromkeys(sources):
        # A flag stays an input after pruning has removed its readers, so that callers need not change.
        is_kept = not is_cut and (tensor in names or inference_value(main.producer(tensor)) is not None)
        if tensor not in inputs.values() and (tensor in read or is_kept):
            inputs[names.get(tensor, tensor)] = tensor
    main = main.changed(inputs=tuple(inputs.values()), outputs=tuple(outputs.values()))
    program = _cut(program.changed(main, input_names=tuple(inputs), output_names=tuple(outputs)))
    return program.trimmed() if is_cut else program


def inference_value(op: Op) -> Array | None:
    """What to feed a placeholder that switches training on, or sets dropout's rate."""
    if op.type not in (*PLACEHOLDERS, WITH_DEFAULT) or op.shape:
        return None
    if op.get("dtype") == BOOL and _TRAINING_FLAG.search(op.name):
        return np.array(False)
    if op.get("dtype") == FLOAT and _KEEP_PROBABILITY.search(op.name):
        return np.array(1, np.float32)
    return None


def default_value(op: Op, body: Body) -> Array | None:
    if (value := inference_value(op)) is not None or op.type != WITH_DEFAULT:
        return value
    return body.origin(op.inputs[0]).array()


def unshaped_inputs(program: Program) -> set[str]:
    """The placeholders whose empty shape says nothing, as in graphs from before TensorFlow 1.2."""
    main = program.main
    holders = [op for op in main.ops.values() if op.type == "Placeholder"]
    # Those releases stored a shape only if all of it was known, so any other shape dates the graph.
    is_newer = any("shape" in op.attrs and (op.shape is None or None in op.shape) for op in holders)
    if program.versions.producer > _LAST_AMBIGUOUS_VERSION or is_newer:
        return set()
    return {op.name for op in holders if op.shape == ()}


def holds_a_file(op: Op, body: Body) -> bool:
    """A string that goes to a decoder, all of which take a scalar."""
    readers = body.readers.get(op.name, ())
    return op.get("dtype") == STRING and any(_FILE_DECODERS.fullmatch(reader.type) for reader in readers)


def _tensors(op: Op, program: Program) -> list[str]:
    return [join(op.name, index) for index in range(len(program.output_types(op)))]


def _chosen(option: str, names: Sequence[str], ports: Mapping[str, str], program: Program) -> dict[str, str]:
    chosen = {}
    for name in names:
        tensor = ports.get(name) or tensor_name(name) or ""
        op = program.main.ops.get(op_name(tensor))
        if op is None or tensor not in _tensors(op, program):
            close = difflib.get_close_matches(name, [*ports, *program.main.ops][:5000], cutoff=0.5)
            hint = f"the closest are: {', '.join(close)}" if close else "`slim analyze --layers` lists them"
            raise InputError(f"{option}: the graph has no tensor {name!r}; {hint}")
        chosen[name if name in ports else tensor] = tensor
    return chosen


def _sources(program: Program) -> list[str]:
    """Tensors that a caller feeds. A default that is computed from other inputs is just a step on the way."""
    main = program.main
    sources: list[str] = []
    piped: set[str] = set()
    for op in main.ops.values():
        is_piped = not piped.isdisjoint(op.needs)
        if op.type == WITH_DEFAULT:
            is_source = is_piped or main.origin(op.inputs[0]).type == "Const"
        else:
            is_source = op.type in PLACEHOLDERS or bool(_PIPELINES.fullmatch(op.type))
        if is_source:
            sources += _tensors(op, program)
        if _PIPELINES.fullmatch(op.type) or (is_piped and not is_source):
            piped.add(op.name)
    return sources


def _find_outputs(program: Program, fed: set[str]) -> list[str]:
    """Where the computation from the inputs ends, with losses, gradients, savers and summaries aside."""
    main = program.main
    trains = any(_TRAINING_OPS.fullmatch(op.type) for op in main.ops.values())
    upkeep: set[str] = set()
    computed: set[str] = set()
    for op in main.ops.values():
        operands = set() if op.name in fed else set(map(op_name, op.inputs))
        is_loss = "CrossEntropy" in op.type or (op.name in fed and _LABELS.search(op.name))
        is_upkeep = _UPKEEP_OPS.fullmatch(op.type) or _TRAINING_OPS.fullmatch(op.type)
        if is_upkeep or (trains and is_loss) or _UPKEEP_NAMES.search(op.name) or operands & upkeep:
            upkeep.add(op.name)
        if operands & computed or any(
            name in fed and inference_value(main.ops[name]) is None for name in operands
        ):
            computed.add(op.name)
    read = {op_name(tensor) for tensor in main.readers}
    awaited = {name for op in main.ops.values() for name in op.controls}
    useful = [op for op in main.ops.values() if op.name not in upkeep]
    read_usefully = {name for op in useful for name in map(op_name, op.inputs)}
    ends = [op for op in useful if op.name not in read_usefully and op.name not in awaited]
    ends = [op for op in ends if not _PIVOTS.search(op.name)]
    tiers = (
        [op for op in ends if op.name in computed and op.name not in read],
        [op for op in ends if op.name in computed],
        [op for op in ends if op.inputs and op.name not in fed],
        [op for op in main.ops.values() if op.name not in read],
    )
    for tier in tiers:
        if outputs := [tensor for op in tier for tensor in _results(op, program)]:
            return outputs
    raise InputError("the graph computes nothing that could be an output; name one with --output")


def _results(op: Op, program: Program) -> list[str]:
    """A batch norm's further outputs are for training."""
    return _tensors(op, program)[: 1 if op.type.startswith("FusedBatchNorm") else None]


def _cut(program: Program) -> Program:
    """Makes a placeholder of every input, so that nothing before it is needed."""
    main = program.main

    def is_placeholder(op: Op) -> bool:
        return op.type in PLACEHOLDERS or (
            op.type == WITH_DEFAULT and main.origin(op.inputs[0]).type == "Const"
        )

    cuts = [tensor for tensor in main.inputs if not is_placeholder(main.producer(tensor))]
    if not cuts:
        return program
    unshaped = dict.fromkeys(unshaped_inputs(program))
    shapes = infer(program.changed(main.changed(inputs=())), unshaped).shapes[""]
    taken = set(main.ops)
    holders = {}
    for tensor in cuts:
        op, index = main.producer(tensor), split(tensor)[1]
        code, shape = program.type_of(main, tensor), shapes.get(tensor)
        if not code:
            raise InputError(f"--input: the type of {tensor!r} is unknown; cut at a node after it")
        if _PIPELINES.fullmatch(op.type) and index < len(op.get("output_shapes", ())):
            shape = read_shape(op.get("output_shapes")[index])
        others_are_read = any(other in main.readers for other in _tensors(op, program) if other != tensor)
        name = fresh_name(f"{op.name}_{index}", taken) if index or others_are_read else op.name
        holders[tensor] = placeholder(name, code, shape)
    names = {tensor: holder.name for tensor, holder in holders.items()}
    ends = {key: tuple(names.get(name, name) for name in getattr(main, key)) for key in ("inputs", "outputs")}
    return program.changed(main.changed([*main.rewired(names), *holders.values()], **ends))
