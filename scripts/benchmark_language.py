"""Perplexity and size of a language model in int8 and int4, from slim and from ONNX Runtime's quantizers.

    python scripts/benchmark_language.py ZOO_DIR/gpt2 WORK_DIR --peer-python PYTHON

Nothing here relies on slim's own measurements.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from benchmark_onnx import session
from processes import run_measured
from run_onnx_peer import INT4_PEERS, read_samples
from tabulate import tabulate


def log_chances(model: Path, feeds: list[dict[str, np.ndarray]]) -> np.ndarray:
    """Of each token that really comes next."""
    loaded, found = session(model), []
    for sample in feeds:
        logits = loaded.run(None, sample)[0][0, :-1]
        logits -= logits.max(axis=-1, keepdims=True)
        chosen = logits[np.arange(len(logits)), sample["input_ids"][0, 1:]]
        found.append(chosen - np.log(np.exp(logits).sum(axis=-1)))
    return np.concatenate(found).astype(float)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("work", type=Path)
    parser.add_argument("--peer-python", default=sys.executable)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    model, data = arguments.folder / "model.onnx", arguments.folder / "calib.npz"
    slim = [sys.executable, "-m", "slim", "quantize", model, "--data", data]
    peer = [arguments.peer_python, Path(__file__).with_name("run_onnx_peer.py")]
    commands = {
        "slim --int8": [*slim, "--int8", "-o"],
        "slim --int4": [*slim, "--int4", "-o"],
        **{name: [*peer, name, model, data] for name in ("ort-tuned", *INT4_PEERS)},
    }
    feeds = read_samples(str(arguments.folder / "eval.npz"))
    before = log_chances(model, feeds)
    rows = [["float", f"{model.stat().st_size / 1e6:.1f}", f"{np.exp(-before.mean()):.2f}", ""]]
    for tool, command in commands.items():
        output = arguments.work / f"{tool.replace(' ', '')}.onnx"
        if tool.startswith("slim") or not output.exists():
            run_measured([*command, output])
        after = log_chances(output, feeds)
        rise = np.exp(before.mean() - after.mean()) - 1
        rows.append(
            [tool, f"{output.stat().st_size / 1e6:.1f}", f"{np.exp(-after.mean()):.2f}", f"{rise:+.2%}"]
        )
        print(*rows[-1], file=sys.stderr, flush=True)
    print(tabulate(rows, ("Tool", "MB", "Perplexity", "Rise"), tablefmt="github", disable_numparse=True))


if __name__ == "__main__":
    main()
