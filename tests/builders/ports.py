"""Inputs of imagined models, and what samples feed them."""

from slim.graph import Port


def port(name, dims, dtype="float32", **fields):
    return Port(name, name, dtype, None if dims is None else tuple(dims), **fields)


def feeds_of(samples, name):
    return [batch.feeds[name] for batch in samples.batches()]
