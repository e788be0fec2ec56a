"""Prune every model of other tools' test suites, and compare the results with their expected outputs.

    python scripts/check_prune_suites.py SUITE_DIR ...

A suite holds index.json (each model's "name", "inputs" and "outputs"), NAME.onnx or NAME.pb, and NAME.npz
(in0..., out0...). A model whose input is stored in it ("input_is_const") is pruned twice: as it is, and
with that constant as an input. Exits with 1 if a result differs or is larger.
"""

import argparse
import json
import os
import tempfile
from collections import Counter
from pathlib import Path

os.environ |= {"SLIM_IN_PROCESS": "1", "TF_CPP_MIN_LOG_LEVEL": "3"}

import numpy as np

import slim
from slim.formats.open import open_model
from slim.graph import RunOptions, Selection


def gives_expected(path: Path, selection: Selection, feeds: list, expected: list) -> bool:
    model = open_model(path, selection)
    results = model.runner(RunOptions()).run({p.name: x for p, x in zip(model.inputs, feeds, strict=False)})
    found = [results[port.name] for port in model.outputs]
    return all(
        a.size == b.size and np.allclose(a.ravel(), b.ravel(), rtol=1e-3, atol=1e-4, equal_nan=True)
        for a, b in zip(found, expected, strict=True)
    )


def check(path: Path, entry: dict, feeds_inputs: bool, scratch: Path) -> str:
    arrays = np.load(path.with_suffix(".npz"))
    ends = {"inputs": tuple(entry["inputs"]) * feeds_inputs, "outputs": tuple(entry["outputs"])}
    ends = ends if path.suffix == ".pb" else {}
    feeds = [arrays[f"in{index}"] for index in range(len(entry["inputs"]) * feeds_inputs)]
    expected = [arrays[f"out{index}"] for index in range(len(entry["outputs"]))]
    try:
        if not gives_expected(path, Selection(**ends), feeds, expected):
            return "original differs"
    except slim.SlimError:
        return "original does not run"
    out = scratch / path.name
    needs = ""
    try:
        try:
            slim.prune(path, out, **ends)
        except slim.InputError:
            # Some graphs run on no input that can be guessed, such as one that inverts a permutation.
            names = [port.name for port in open_model(path, Selection(**ends)).inputs]
            slim.prune(path, out, data=[dict(zip(names, feeds, strict=False))], **ends)
            needs = ", verified with --data"
    except slim.SlimError as error:
        print(error)
        return "refused"
    if not gives_expected(out, Selection(**ends), feeds, expected):
        return "WRONG"
    growth = out.stat().st_size - path.stat().st_size
    return "LARGER" if growth > 0 else f"kept, {'smaller' if growth else 'same size'}{needs}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("suites", nargs="+", type=Path)
    counts: Counter[tuple[str, str]] = Counter()
    with tempfile.TemporaryDirectory() as scratch:
        for suite in parser.parse_args().suites:
            for entry in json.loads((suite / "index.json").read_text()):
                paths = [suite / f"{entry['name']}{suffix}" for suffix in (".onnx", ".pb")]
                path = next(filter(Path.exists, paths))
                for feeds_inputs in (True, False) if entry.get("input_is_const") else (True,):
                    verdict = check(path, entry, feeds_inputs, Path(scratch))
                    counts[suite.name + ("" if feeds_inputs else ", input left stored"), verdict] += 1
                    if verdict.isupper():
                        print(path, verdict)
    print("| Suite | Result | Models |\n|---|---|---:|")
    for (suite_name, verdict), count in sorted(counts.items()):
        print(f"| {suite_name} | {verdict} | {count} |")
    raise SystemExit(any(verdict.isupper() or verdict == "refused" for _, verdict in counts))


if __name__ == "__main__":
    main()
