"""Questions about a view that several passes ask."""

from slim.graph import Array, Graph, Kind, Node, View


def graphs(view: View) -> list[Graph]:
    """Every graph once, each before those that it calls."""
    roots = (view.graph, *view.other_graphs)
    return list({id(graph): graph for root in roots for graph in root.walk()}.values())


def pinned_tensors(view: View) -> set[str]:
    """Tensors that must stay as they are: the ends of graphs, state, and control dependencies."""
    pinned = {name for graph in graphs(view) for name in graph.inputs + graph.outputs}
    pinned.update(port.tensor for port in view.inputs + view.outputs)
    pinned.update(name for name, tensor in view.tensors.items() if tensor.is_state)
    pinned.update(name for node in view.nodes if not node.subgraphs for name in node.captures)
    return pinned


def touches_state(node: Node, view: View) -> bool:
    return any(view.tensors[name].is_state for name in node.inputs + node.outputs if name)


def is_pure(node: Node, view: View) -> bool:
    """Its outputs are a known function of its inputs alone."""
    impure = node.kind in (Kind.STATEFUL, Kind.OPAQUE, Kind.CONTROL)
    return not (impure or node.captures or node.subgraphs or touches_state(node, view))


def stored_value(name: str, view: View) -> Array | None:
    constant = view.tensors[name].constant if name else None
    return None if constant is None else constant.load()


def users(constant: str, view: View) -> list[Node]:
    """Its readers, without those that only hand it on to their subgraphs."""
    return [node for node in view.readers(constant) if constant in node.inputs or not node.subgraphs]


def has_one_result(node: Node, view: View, pinned: set[str]) -> bool:
    """No output after the first, such as a dropout mask or batch statistics, is used."""
    return not any(view.readers(name) or name in pinned for name in node.outputs[1:] if name)
