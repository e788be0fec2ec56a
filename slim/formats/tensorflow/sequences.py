"""What TensorArrays and tensor lists hold. Only the Python code that built them tracked that."""

from collections.abc import Callable, Sequence

from slim.formats.tensorflow.program import Op
from slim.formats.tensorflow.values import common_shape
from slim.graph import Shape

# By op: the input that it stores, and whether that is a stack of elements.
_WRITERS = {
    "TensorArrayWriteV3": (2, False),
    "TensorArrayScatterV3": (2, True),
    "TensorListSetItem": (2, False),
    "TensorListFromTensor": (0, True),
}
_READERS = ("TensorArrayReadV3", "TensorListGetItem")
_STACKERS = ("TensorArrayGatherV3", "TensorListStack")
# By op: the input that gives the length.
_MAKERS = {"TensorArrayV3": 0, "TensorListReserve": 1}
OPS = frozenset((*_WRITERS, *_READERS, *_STACKERS, *_MAKERS))


class Sequences:
    def __init__(self) -> None:
        self._elements: dict[object, Shape | None] = {}
        self._lengths: dict[object, int | None] = {}

    def element(self, handle: object) -> Shape | None:
        return self._elements.get(handle)

    def length(self, handle: object) -> int | None:
        return self._lengths.get(handle)

    def follow(
        self,
        op: Op,
        handle: object,
        made: object,
        shapes: Sequence[Shape | None],
        value: Callable[[int], int | None],
    ) -> Shape | None:
        """The shape of the op's first output, if this knows it.

        `handle` stands for its first input and `made` for its first output. `value` reads a constant input.
        """
        if op.type in _MAKERS:
            self._lengths[made] = None if op.get("dynamic_size") else value(_MAKERS[op.type])
        elif op.type in _WRITERS:
            at, is_stack = _WRITERS[op.type]
            shape = shapes[at]
            element = shape[1:] if shape and is_stack else shape
            key = handle if at else made
            self._elements[key] = common_shape([element, self._elements.get(key, element)])
            if op.get("resize_if_index_out_of_bounds"):
                self._lengths[key] = None
        elif (element := self.element(handle)) is not None:
            length = self.length(handle) if op.type == "TensorListStack" else None
            return element if op.type in _READERS else (length, *element)
        return None
