"""The format-neutral view of a model, and the records that describe changes to it."""

from slim.graph.changes import Edits, Grid, InputMap, LayerEdit, Mode, Plan, QuantizedWeight
from slim.graph.layer import Layer
from slim.graph.model import Feeds, Model, Runner, RunOptions, Selection
from slim.graph.ops import OPAQUE, Kind, OpFacts, ScaleRule
from slim.graph.target import Target
from slim.graph.tensor import Array, Constant, Port, Quantization, Shape, Tensor
from slim.graph.view import Graph, Node, View

__all__ = [
    "OPAQUE",
    "Array",
    "Constant",
    "Edits",
    "Feeds",
    "Graph",
    "Grid",
    "InputMap",
    "Kind",
    "Layer",
    "LayerEdit",
    "Mode",
    "Model",
    "Node",
    "OpFacts",
    "Plan",
    "Port",
    "Quantization",
    "QuantizedWeight",
    "RunOptions",
    "Runner",
    "ScaleRule",
    "Selection",
    "Shape",
    "Target",
    "Tensor",
    "View",
]
