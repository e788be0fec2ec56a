"""The part of a model between the tensors that --input and --output name."""

from collections.abc import Sequence

from slim.errors import InputError
from slim.formats.onnx.draft import Draft
from slim.formats.onnx.model import OnnxModel
from slim.formats.onnx.proto import captures, defined_names, pb, retain
from slim.formats.onnx.steps import Type, write_type


def cut(model: OnnxModel, inputs: Sequence[str], outputs: Sequence[str]) -> OnnxModel:
    """Inputs of the whole model stay as long as the outputs still depend on them."""
    draft, types = Draft(model), model.symbolic_shapes.types
    graph = draft.graph
    known = set(defined_names(graph))
    starts = [_tensor(draft, known, "--input", name) for name in dict.fromkeys(inputs)]
    ends = [_tensor(draft, known, "--output", name) for name in dict.fromkeys(outputs)]
    ends = ends or [port.tensor for port in model.outputs]

    needed, unneeded, fed = set(ends), [], {"", *starts}
    for node in reversed(graph.node):
        if not any(name in needed and name not in fed for name in node.output):
            unneeded.append(node.name)
            continue
        needed.update(node.input, captures(node))
        node.output[:] = [draft.unique(name) if name in starts else name for name in node.output]
    draft.remove_nodes(unneeded)
    retain(graph.initializer, lambda tensor: tensor.name not in fed)

    starts += [value.name for value in graph.input if value.name in needed - fed]
    declared = {value.name: value for value in (*model.proto.graph.input, *model.proto.graph.output)}
    for ports, names in ((graph.input, starts), (graph.output, ends)):
        del ports[:]
        ports.extend(declared[name] if name in declared else _port(name, types[name]) for name in names)
    for value in graph.input:
        if not value.HasField("type"):
            raise InputError(f"--input: the type of {value.name!r} is unknown; choose another tensor")
    return draft.finish()


def constant_part(model: OnnxModel, outputs: Sequence[str]) -> OnnxModel:
    """What computes these tensors from constants alone, lifted out of whichever subgraphs hold it."""
    draft = Draft(model)
    main, *inner = draft.graphs()
    # Names are unique in the whole model, so nodes and constants mean the same in any graph.
    producers = {name: node for graph in (main, *inner) for node in graph.node for name in node.output}
    needed, pending = {}, list(outputs)
    while pending:
        if (name := pending.pop()) and name in producers and producers[name].name not in needed:
            needed[producers[name].name] = producers[name]
            pending += producers[name].input
    part = pb.GraphProto(name=main.name, node=needed.values(), output=[{"name": name} for name in outputs])
    for graph in (main, *inner):
        part.initializer.extend(graph.initializer)
        part.sparse_initializer.extend(graph.sparse_initializer)
    main.CopyFrom(part)
    return draft.finish()


def _tensor(draft: Draft, known: set[str], option: str, name: str) -> str:
    """A tensor of the main graph by its own name, or by that of the node whose first output it is."""
    if name in known:
        return name
    for node in draft.graph.node:
        if node.name == name and node.output:
            return node.output[0]
    raise InputError(
        f"{option}: the main graph has no tensor {name!r}; `slim analyze --layers` lists its nodes"
    )


def _port(name: str, given: Type) -> pb.ValueInfoProto:
    value = pb.ValueInfoProto(name=name)
    write_type(value.type, given)
    return value
