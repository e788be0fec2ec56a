"""How often a loop runs, where it counts from one constant to another."""

from collections.abc import Callable
from dataclasses import dataclass

from slim.formats.tensorflow.program import Body, Op

_HANDING_ON = ("Identity", "Switch")
Evaluate = Callable[[str], int | None]
"""A tensor's value, if it is a constant integer."""


@dataclass(frozen=True)
class Counter:
    start: int | None
    step: int | None


def step_of(body: Body, result: str, variable: str, evaluate: Evaluate) -> int | None:
    """The constant that `result` adds to a loop variable."""
    op = body.origin(result)
    if op.type in ("Add", "AddV2") and body.origin(op.inputs[0], _HANDING_ON).name == variable:
        return evaluate(op.inputs[1])
    return None


def trip_count(
    body: Body, condition: str, counter: Callable[[Op], Counter], evaluate: Evaluate
) -> int | None:
    """For a condition that is one `counter < limit`, or a conjunction of them."""
    op = body.origin(condition)
    is_conjunction = op.type == "LogicalAnd"
    counts = []
    for test in [body.origin(name) for name in op.inputs] if is_conjunction else [op]:
        if test.type != "Less":
            return None
        counted, limit = counter(body.origin(test.inputs[0])), evaluate(test.inputs[1])
        if counted.start is None or limit is None or counted.step is None or counted.step <= 0:
            return None
        counts.append(max(-((counted.start - limit) // counted.step), 0))
    return min(counts)


def frames(body: Body) -> dict[str, tuple[bytes, ...]]:
    """By op: the TensorFlow 1 loops that its outputs are in, outermost first."""
    found: dict[str, tuple[bytes, ...]] = {}
    for op in body.ops.values():
        inside = max((found.get(name, ()) for name in op.needs), key=len, default=())
        if op.type in ("Enter", "RefEnter"):
            inside = (*inside, op.get("frame_name"))
        found[op.name] = inside[:-1] if op.type in ("Exit", "RefExit") else inside
    return found


def flat_loop_repeats(body: Body, evaluate: Evaluate) -> dict[str, int | None]:
    """How often each op inside a TensorFlow 1 loop runs."""
    conditions = [op for op in body.ops.values() if op.type == "LoopCond"]
    if not conditions:
        return {}

    def counter(merge: Op) -> Counter:
        ends = {body.producer(name).type: body.producer(name).inputs for name in merge.inputs}
        if merge.type != "Merge" or ends.keys() != {"Enter", "NextIteration"}:
            return Counter(None, None)
        return Counter(
            evaluate(ends["Enter"][0]), step_of(body, ends["NextIteration"][0], merge.name, evaluate)
        )

    inside = frames(body)
    counts: dict[tuple[bytes, ...], int | None] = {(): 1}
    for op in sorted(conditions, key=lambda op: len(inside[op.name])):
        outer, own = counts.get(inside[op.name][:-1]), trip_count(body, op.inputs[0], counter, evaluate)
        counts[inside[op.name]] = None if outer is None or own is None else outer * own
    return {name: counts.get(loops) for name, loops in inside.items() if loops}
