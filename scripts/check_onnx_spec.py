"""Hold slim to the examples of every op that ship with the onnx package, which define the standard.

    python scripts/check_onnx_spec.py [PART_OF_A_NAME]

Each example is tried with its integer inputs stored, as exporters store axes and sizes, with all inputs
stored, and with free sizes. Inferred shapes must be those of the expected outputs, and the pruned model must
give those outputs wherever ONNX Runtime gives them for the original. Exits with 1 otherwise.
"""

import argparse
import os
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

os.environ["SLIM_IN_PROCESS"] = "1"

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from tabulate import tabulate

from slim.errors import SlimError
from slim.formats.open import open_model
from slim.graph import Model, RunOptions
from slim.transformer.prune import simplify

FORMS = {
    "integers stored": lambda values: values.dtype in (np.int32, np.int64),
    "all stored": lambda values: True,
    "free sizes": lambda values: values.dtype in (np.int32, np.int64),
}


def as_arrays(values: list) -> list[np.ndarray] | None:
    """None for an example with sequences or optionals at its ends."""
    arrays = [numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]
    are_tensors = all(isinstance(array, np.ndarray | np.generic) for array in arrays)
    return list(map(np.asarray, arrays)) if are_tensors else None


def rewritten(example: onnx.ModelProto, inputs: list[np.ndarray], form: str) -> tuple[bytes, dict]:
    """The example in this form, and its feeds. Outputs lose their shapes, and so have to be inferred."""
    model, feeds = onnx.ModelProto.FromString(example.SerializeToString()), {}
    graph = model.graph
    for value, array in zip(list(graph.input), inputs, strict=False):
        if FORMS[form](array):
            graph.initializer.append(numpy_helper.from_array(array, value.name))
            graph.input.remove(value)
            continue
        feeds[value.name] = array
        for axis, dim in enumerate(value.type.tensor_type.shape.dim if form == "free sizes" else ()):
            dim.dim_param = f"{value.name}_{axis}"
    for value in graph.output:
        # A graph's outputs are never folded, so the example's own ones become inner tensors.
        graph.node.append(helper.make_node("Identity", [value.name], [f"{value.name}_copy"]))
        value.name += "_copy"
        value.type.tensor_type.ClearField("shape")
    if not any(entry.domain in ("", "ai.onnx") for entry in model.opset_import):
        model.opset_import.add(version=21)
    return model.SerializeToString(), feeds


def is_close(found: np.ndarray, expected: np.ndarray) -> bool:
    """The runtime computes runs of float16 nodes in float32, so folding one moves where they round."""
    tolerance = max(1e-3, 2 * float(np.finfo(expected.dtype).eps))
    return np.allclose(found, expected, tolerance, 1e-6, equal_nan=True)


def gives(model: Model, feeds: dict, expected: list[np.ndarray]) -> bool:
    try:
        found = model.runner(RunOptions()).run(feeds).values()
    except SlimError:
        return False
    return all(
        a.shape == b.shape and (is_close(a, b) if b.dtype.kind == "f" else np.array_equal(a, b))
        for a, b in zip(found, expected, strict=True)
    )


def verdicts(path: Path, feeds: dict, expected: list[np.ndarray]) -> Iterator[str]:
    model = open_model(path)
    for view in (model.symbolic_view(), model.view({name: array.shape for name, array in feeds.items()})):
        pairs = [(view.tensors[p.tensor].shape, e.shape) for p, e in zip(view.outputs, expected, strict=True)]
        if not all(
            len(found) == len(true) and all(a in (None, b) for a, b in zip(found, true, strict=True))
            for found, true in pairs
            if found is not None
        ):
            yield f"WRONG SHAPES {pairs}"
    yield "shapes inferred" if all(found == true for found, true in pairs) else "shapes left open"
    pruned = simplify(model).model
    if gives(model, feeds, expected):
        yield "outputs kept" if pruned is model or gives(pruned, feeds, expected) else "WRONG OUTPUTS"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", nargs="?", default="")
    part = parser.parse_args().part
    warnings.simplefilter("ignore")
    counts: Counter[str] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "model.onnx")
        for example in collect_testcases(None):
            inputs, expected = map(as_arrays, example.data_sets[0])
            if part not in example.name or inputs is None or expected is None:
                continue
            counts["examples"] += 1
            for form in FORMS:
                data, feeds = rewritten(example.model, inputs, form)
                path.write_bytes(data)
                try:
                    found = list(verdicts(path, feeds, expected))
                except Exception as error:
                    found = [f"WRONG END {error!r}"]
                for verdict in found:
                    counts["WRONG" if verdict.startswith("WRONG") else verdict] += 1
                    if verdict.startswith("WRONG"):
                        print(example.name, form, verdict, sep=": ", flush=True)
    print(tabulate(counts.items(), ("", "Count"), tablefmt="pipe", intfmt=","))
    raise SystemExit("WRONG" in counts)


if __name__ == "__main__":
    main()
