"""Runs a slim command on damaged copies of models. Any end but a result or slim's own message fails.

    python scripts/fuzz.py models/fashion.onnx models/fashion.tflite --count 10000
    python scripts/fuzz.py models/fashion.onnx --count 200 --command "quantize --int8 -o {folder}/out"

Mutant N of a model is the same on every run. Those that fail are kept in the folder given by --keep.
"""

import argparse
import contextlib
import io
import math
import multiprocessing
import os
import resource
import shlex
import shutil
import sys
import tempfile
import traceback
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.message import Message

from slim.formats.onnx.proto import pb
from slim.formats.tensorflow.protos import message

MEMORY_CAP = 4 << 30
BLOCK = 32
EXTREMES = [b"\0", b"\1", b"\x7f", b"\xff", b"\0" * 4, b"\xff" * 4, b"\xff\xff\xff\x7f", b"\xff" * 9 + b"\1"]
NUMBERS = [-(2**63), -(2**31), -5, -2, -1, 0, 0, 1, 2, 3, 5, 7, 8, 10, 16, 1000, 2**31 - 1, 2**40, 2**63 - 1]
ENDINGS = {0: "result", 1: "guard failed", 2: "refused"}


def mutate(file: Path, seed: int) -> bytes:
    """Damaged bytes seldom parse, so half of a protobuf's mutants are whole messages with wrong contents."""
    rng, original = np.random.default_rng(seed), file.read_bytes()
    if file.suffix not in (".onnx", ".pb") or rng.random() < 0.5:
        return mutate_bytes(original, rng)
    kind = "SavedModel" if file.name == "saved_model.pb" else "GraphDef"
    root = (pb.ModelProto if file.suffix == ".onnx" else message(kind)).FromString(original)
    for _ in range(rng.choice([1, 1, 2, 4])):
        mutate_field(root, rng)
    return root.SerializeToString(deterministic=True)


def set_fields(owner: Message) -> Iterator[tuple[Message, FieldDescriptor]]:
    for field, value in owner.ListFields():
        yield owner, field
        if field.message_type is None:
            continue
        is_map = field.message_type.GetOptions().map_entry
        children = (
            [value[key] for key in sorted(value)] if is_map else value if field.is_repeated else [value]
        )
        for child in children:
            yield from set_fields(child) if isinstance(child, Message) else ()


def mutate_field(root: Message, rng: np.random.Generator) -> None:
    """Drops a field or one of its entries, or gives it an extreme value or that of a field of its kind."""

    def pick(choices: Sequence) -> Any:
        return choices[rng.integers(len(choices))]

    if not (places := list(set_fields(root))):
        return
    owner, field = pick(places)
    value = getattr(owner, field.name)
    if isinstance(value, Mapping):
        del value[pick(sorted(value))]
        return
    donor = getattr(pick([other for other, its in places if its is field]), field.name)
    new = pick(donor) if field.is_repeated else donor
    if isinstance(new, int | float) and rng.random() < 0.7:
        new = pick(NUMBERS) if isinstance(new, int) else pick([0.0, -1.0, 1e38, math.inf, math.nan])
    # The field's type may have no room for the number.
    with contextlib.suppress(ValueError, TypeError):
        if field.message_type or rng.random() < 0.2:
            value.pop(rng.integers(len(value))) if field.is_repeated else owner.ClearField(field.name)
        elif not field.is_repeated:
            setattr(owner, field.name, new)
        elif rng.random() < 0.8:
            value[rng.integers(len(value))] = new
        else:
            value.append(new)


def mutate_bytes(original: bytes, rng: np.random.Generator) -> bytes:
    if rng.random() < 0.05:
        return original[: rng.integers(len(original))]
    # Changed weights break nothing, so aim at the blocks that look like text or small numbers.
    blocks = np.frombuffer(original + bytes(-len(original) % BLOCK), np.uint8).reshape(-1, BLOCK)
    odds = np.where((blocks < 0x7F).mean(axis=1) > 0.85, 1, 0.001)
    data = bytearray(original)
    for block in rng.choice(len(blocks), rng.choice([1, 1, 1, 2, 3, 8]), p=odds / odds.sum()):
        at = min(block * BLOCK + rng.integers(BLOCK), len(data) - 1)
        kind = rng.random()
        if kind < 0.5:
            data[at] ^= 1 << rng.integers(8)
        elif kind < 0.7:
            data[at] = rng.integers(256)
        elif kind < 0.85:
            extreme = EXTREMES[rng.integers(len(EXTREMES))]
            data[at : at + len(extreme)] = extreme
        else:
            source, length = rng.integers(len(data)), rng.integers(1, 16)
            data[at : at + (length if kind < 0.96 else 0)] = data[source : source + length]
    return bytes(data)


def write_mutant(model: Path, seed: int, folder: Path) -> Path:
    """A damaged copy of a file, or a copy of a folder with one file damaged."""
    copy = damaged = folder / f"{seed}-{model.name}"
    source = model
    if model.is_dir():
        shutil.copytree(model, copy, copy_function=shutil.copyfile, dirs_exist_ok=True)
        files = sorted(file for file in model.rglob("*") if file.is_file() and file.stat().st_size)
        source = files[seed % len(files)]
        damaged = copy / source.relative_to(model)
    damaged.write_bytes(mutate(source, seed))
    return copy


def attempt(arguments: list[str]) -> str:
    """How the command ends: one of ENDINGS, or else a traceback. Needs SLIM_DEBUG set."""
    from slim.cli.main import run

    messages = io.StringIO()
    try:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(messages):
            status = run(arguments)
    except Exception:
        return traceback.format_exc(limit=-4)
    return "out of memory" if "ran out of memory" in messages.getvalue() else ENDINGS[status]


def serve(pipe) -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    os.environ |= {"SLIM_DEBUG": "1", "ORT_DISABLE_TELEMETRY": "1"}
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    while True:
        arguments, environment = pipe.recv()
        os.environ |= environment
        pipe.send(attempt(arguments))


class Worker:
    """One process for many mutants, replaced when a mutant takes it down."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.start()

    def start(self) -> None:
        self.pipe, theirs = multiprocessing.Pipe()
        self.process = multiprocessing.get_context("spawn").Process(target=serve, args=(theirs,), daemon=True)
        self.process.start()
        theirs.close()

    def ending(self, arguments: list[str]) -> str:
        """Only a crash or hang that also gets past slim's own isolation counts as one."""
        isolating = {"SLIM_IN_PROCESS": "", "SLIM_TIMEOUT_SECONDS": str(self.seconds / 3)}
        for environment in ({"SLIM_IN_PROCESS": "1"}, isolating):
            self.pipe.send((arguments, environment))
            answered = self.pipe.poll(self.seconds)
            with contextlib.suppress(EOFError, ConnectionError):
                if answered:
                    return self.pipe.recv()
            self.process.kill()
            self.process.join()
            self.start()
        return "crash" if answered else "hang"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, nargs="+")
    parser.add_argument(
        "--command", default="analyze", help="{folder} is a temporary folder, {model} the original"
    )
    parser.add_argument("--count", type=int, default=1000, help="mutants in all, spread over the models")
    parser.add_argument("--first", type=int, default=0, help="the number of the first mutant")
    parser.add_argument("--seconds", type=float, default=60, help="when to call a run a hang")
    parser.add_argument("--keep", type=Path, default=Path("fuzz-failures"))
    options = parser.parse_args()

    worker, endings = Worker(options.seconds), Counter()
    for seed in range(options.first, options.first + options.count):
        model = options.models[seed % len(options.models)]
        with tempfile.TemporaryDirectory() as folder:
            verb, *rest = (word.format(folder=folder, model=model) for word in shlex.split(options.command))
            ending = worker.ending([verb, str(write_mutant(model, seed, Path(folder))), *rest])
        if ending not in ENDINGS.values():
            options.keep.mkdir(parents=True, exist_ok=True)
            print(f"FAILED {write_mutant(model, seed, options.keep)}: {ending}", flush=True)
            ending = "FAILED"
        endings[ending] += 1
    print(", ".join(f"{count} {ending}" for ending, count in endings.most_common()))
    return 1 if endings["FAILED"] else 0


if __name__ == "__main__":
    sys.exit(main())
