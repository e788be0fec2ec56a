"""Nodes that no output needs: training branches, debugging taps, and all that follows a chosen output."""

from slim.graph import Edits, Kind, Node, View
from slim.transformer.prune.structure import graphs, touches_state


def remove_dead(view: View) -> Edits:
    pending = [name for graph in graphs(view) for name in graph.outputs]
    # A runtime that follows the file runs every node, so effects happen without anything reading them.
    acting = [node for node in view.nodes if view.follows_file_order and _has_effects(node, view)]
    live = {node.name for node in acting}
    pending += [name for node in acting for name in node.reads]
    while pending:
        node = view.producers.get(pending.pop())
        if node is not None and node.name not in live:
            live.add(node.name)
            pending += node.reads
    return Edits(removed=frozenset(node.name for node in view.nodes if node.name not in live))


def _has_effects(node: Node, view: View) -> bool:
    inner = (member for subgraph in node.subgraphs for graph in subgraph.walk() for member in graph.nodes)
    return any(
        member.kind is Kind.STATEFUL or not member.outputs or touches_state(member, view)
        for member in (node, *inner)
    )
