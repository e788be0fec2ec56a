"""Analyze, quantize and verify every model in some folders, and tell the outcomes apart.

    python scripts/sweep.py FOLDER... [--calibrate] [--target mcu] [--suffix .tflite]

A model either quantizes, fails the guard, or is refused with a reason. Anything else is a fault: an
exception, a model that does not analyze, or a result that is broken on samples that quantizing never saw.
The exit status is 1 if there is a fault. Nothing is written to the folders.
"""

import argparse
import re
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tabulate import tabulate

import slim
from slim.errors import GuardError, SlimError
from slim.formats.open import open_model
from slim.samples.synthetic import synthetic_samples
from slim.system.isolation import isolated

SUFFIXES = (".onnx", ".tflite", ".pb", ".pbtxt", ".keras", ".h5")
SEEN, FRESH = range(64), range(64, 80)
"""Seeds of random samples: those that quantizing may use, and those that check its result."""
BROKEN_BELOW_DB = 6.0
FAULT = "FAULT"


def models_in(path: Path) -> Iterator[Path]:
    if path.is_dir() and not any(path.glob("saved_model.pb*")):
        for entry in sorted(path.iterdir()):
            yield from models_in(entry)
    elif path.is_dir() or path.suffix in SUFFIXES:
        yield path


def random_feeds(model: Path, seeds: range) -> list[dict[str, np.ndarray]] | None:
    """None for a graph of constants, which takes nothing."""
    samples = synthetic_samples(open_model(model), seeds.stop).take(seeds)
    return [dict(batch.feeds) for batch in samples.batches() if batch.feeds] or None


def outcome(model: Path, scratch: Path, arguments: argparse.Namespace) -> tuple[str, str]:
    """The kind of outcome, and its figures or reason."""
    try:
        kind = slim.analyze(model).format
    except SlimError as error:
        return FAULT, f"does not analyze: {error}"
    out = scratch / f"result{arguments.suffix or {'onnx': '.onnx', 'graphdef': '.pb'}.get(kind, '.tflite')}"
    try:
        data = isolated(random_feeds, model, SEEN) if arguments.calibrate else None
        result = slim.quantize(model, out, data=data, target=arguments.target)
    except GuardError as error:
        return "failed the guard", str(error)
    except SlimError as error:
        return "refused", str(error)
    try:
        fresh = isolated(random_feeds, model, FRESH)
        check = slim.verify(model, out, data=fresh, min_sqnr=BROKEN_BELOW_DB, seconds=0)
    except SlimError as error:
        return FAULT, f"was written but does not verify: {error}"
    return "quantized", f"{check.size_ratio:.2f} of the size, {check.accuracy.sqnr_db:.0f} dB, {result.plan}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--calibrate", action="store_true", help="give random samples as --data")
    parser.add_argument("--target")
    parser.add_argument("--suffix", help="of the results, such as .tflite to convert frozen graphs")
    arguments = parser.parse_args()
    counts: Counter[tuple[str, str]] = Counter()
    for model in (model for folder in arguments.folders for model in models_in(folder)):
        with tempfile.TemporaryDirectory() as scratch:
            try:
                kind, detail = outcome(model, Path(scratch), arguments)
            except Exception:
                kind, detail = FAULT, traceback.format_exc()
        detail = detail.replace(str(model), "").lstrip(": ")
        print(f"{model}: {kind}: {detail}", file=sys.stderr, flush=True)
        reason = re.split("[;:(]", detail.replace(model.name, "it"))[0].strip()
        counts[kind, reason if kind == "refused" else ""] += 1
    rows = [(kind, count, reason) for (kind, reason), count in sorted(counts.items())]
    print(tabulate(rows, ("Outcome", "Models", "Reason"), "github"))
    sys.exit(any(kind == FAULT for kind, _ in counts))


if __name__ == "__main__":
    main()
