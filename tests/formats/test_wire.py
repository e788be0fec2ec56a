import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import ModelProto, TensorProto

from slim.formats import wire
from tests.builders.onnx_models import mlp


@given(st.integers(0, 2**63 - 1), st.binary(max_size=300))
def test_fields_agree_with_protobuf(size, raw):
    data = TensorProto(dims=[size], raw_data=raw).SerializeToString()
    dims, values = wire.fields(data)
    assert (dims.number, wire.read_varint(data, dims.body)[0]) == (1, size)
    assert data[values.start : values.end] == wire.header(9, len(raw)) + raw


@pytest.mark.parametrize("data", [b"\x0a\x05abc", b"\x08\x80", b"\x00\x00", b"\x0f", b"\x08" + b"\xff" * 11])
def test_broken_messages_are_refused(data):
    with pytest.raises(wire.WireError):
        list(wire.fields(data))


def test_rewrite_corrects_the_lengths_of_enclosing_messages():
    model = mlp().model()
    tensor = TensorProto(name="other")
    schema = {"model": {7: "graph"}, "graph": {5: "tensor"}}
    pieces = wire.rewrite(
        model.SerializeToString(), schema, "model", lambda _: True, lambda _: [tensor.SerializeToString()]
    )
    for initializer in model.graph.initializer:
        initializer.CopyFrom(tensor)
    assert ModelProto.FromString(b"".join(pieces)) == model
