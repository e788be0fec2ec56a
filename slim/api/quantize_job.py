"""Quantizing one model file: its samples, the search, the checks and the output."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, cast

from slim.errors import GuardError, InputError
from slim.formats.open import open_model
from slim.graph import Model, Selection
from slim.samples.load import load_samples
from slim.samples.records import DataSource, Preprocessing, Samples
from slim.samples.synthetic import synthetic_samples
from slim.samples.user_code import files_named
from slim.system.output import check_writable, staged
from slim.transformer.prune import simplify
from slim.transformer.prune.confirm import blaming_damage
from slim.transformer.quantize import confirm, holdout, summary
from slim.transformer.quantize.guard import Guard
from slim.transformer.quantize.pipeline import Outcome, Request, quantize_model, refuse_if_weightless
from slim.transformer.quantize.records import Quantized
from slim.transformer.quantize.trials import Bench
from slim.transformer.quantize.widths import TYPE_NAMES
from slim.verifier.metric import MetricSource, load_metric
from slim.verifier.outputs import stored_feeds

if TYPE_CHECKING:
    from slim.formats.tflite.model import TfliteModel

_SYNTHETIC_SAMPLES = 8
_SUFFIXES = {"onnx": ".onnx", "tflite": ".tflite", "graphdef": ".pb"}


@dataclass(frozen=True)
class Job:
    path: Path
    out: Path | None
    selection: Selection
    bits: int
    data: DataSource | None
    eval_data: DataSource | None
    preprocessing: Preprocessing | None
    target: str | None
    integer_ports: bool
    keep_float: tuple[str, ...]
    max_bytes: int | None
    max_drop: float | None
    min_sqnr: float | None
    metric: MetricSource | None
    c_array: bool
    force: bool

    def run(self) -> Quantized:
        original = open_model(self.path, self.selection)
        refuse_if_weightless(original)
        with blaming_damage(original, self.selection):
            return self._quantize(original)

    def _quantize(self, original: Model) -> Quantized:
        out = self.out or self._default_output(original)
        inputs = [*original.files, *files_named(self.data, self.eval_data, self.metric)]
        check_writable(out, inputs)
        converts = self._converts(original, out)
        calibration, held_out = self._samples(original)
        base = _to_tflite(original) if converts else original
        request = Request(
            self.bits, base.target(self.target), self.keep_float, self.max_bytes, self.integer_ports
        )
        self._check_request(request, base)
        if request.target.name == "mcu":
            feeds = stored_feeds(base.inputs, next(held_out.batches()).feeds)
            base = cast("TfliteModel", base).for_micro(feeds)
        metric = None if self.metric is None else load_metric(self.metric)
        bench = Bench(
            original,
            base,
            held_out,
            Guard(self.max_drop, self.min_sqnr, metric, self.bits == 4, not request.all_integer),
        )
        outcome = quantize_model(simplify(base, for_quantization=True).model, request, calibration, bench)
        bench.unload()

        with staged(out, inputs) as temporary:
            outcome.best.model.save(temporary)
            written = self._reopened(temporary, original)
            notes = [*(calibration.notes if calibration else ()), *held_out.notes]
            failures = summary.failures(original, written, request, outcome)
            failures = failures or tuple(_file_failures(original, written, request, outcome, bench, notes))
            result = summary.summarize(original, written, out, request, outcome, bench, calibration, notes)
            result = replace(result, failures=failures, passed=not failures)
            if failures and not self.force:
                advice = summary.advice(request, outcome, held_out.synthetic)
                message = f"{self.path}: nothing was written, because {'; '.join(failures[:2])}. {advice}"
                raise GuardError(message, replace(result, output=None))
            if self.c_array:
                result = replace(result, c_array=str(out.with_name(_write_c_array(temporary).name)))
        return result

    def _needs_tflite(self) -> bool:
        return self.target in ("mobile", "mcu") or self.integer_ports or self.c_array

    def _default_output(self, model: Model) -> Path:
        path = model.path if model.path.name else model.path.absolute()
        if path.name.startswith("saved_model.pb") and model.format == "savedmodel":
            path = path.absolute().parent
        converts = model.format == "graphdef" and self._needs_tflite()
        suffix = ".tflite" if converts else _SUFFIXES.get(model.format, ".tflite")
        infix = TYPE_NAMES[self.bits] if self.max_bytes is None else "mixed"
        return path.with_name(f"{path.name if path.is_dir() else path.stem}.{infix}{suffix}")

    def _converts(self, model: Model, out: Path) -> bool:
        suffix = out.suffix.lower()
        if model.format in ("onnx", "tflite"):
            if suffix in {".onnx", ".tflite", ".keras", ".h5"} - {_SUFFIXES[model.format]}:
                raise InputError(
                    f"{model.path} is {model.format}, which slim does not convert; "
                    f"end the output's name in {_SUFFIXES[model.format]}"
                )
            return False
        if suffix in (".onnx", ".keras", ".h5", ".pbtxt"):
            raise InputError(f"slim does not write {suffix} from {model.path}; end -o in .tflite or .pb")
        return suffix == ".tflite" or (model.format != "graphdef" and suffix != ".pb")

    def _check_request(self, request: Request, model: Model) -> None:
        if (self.integer_ports or self.c_array) and model.format != "tflite":
            raise InputError("--io int8 and --emit c-array need a .tflite output, from TensorFlow or TFLite")
        if request.all_integer and self.data is None:
            raise InputError("an integer-only model needs real samples to calibrate on; give --data")
        if request.all_integer and self.bits == 16:
            raise InputError("an integer-only model cannot be float16; use --int8")
        if self.max_bytes is None and self.bits not in request.target.weight_bits:
            where = f"{model.format} on target {request.target.name}"
            raise InputError(f"{where} has no {TYPE_NAMES[self.bits]} weights; use --int8")

    def _samples(self, model: Model) -> tuple[Samples | None, Samples]:
        """To calibrate on, and to verify with."""
        sources = (self.data, None if _is_same(self.data, self.eval_data) else self.eval_data)
        data, held_out = (
            None if source is None else load_samples(source, model.inputs, self.preprocessing, self.selection)
            for source in sources
        )
        if data is not None:
            return holdout.split(data) if held_out is None else (holdout.for_calibration(data), held_out)
        if held_out is None and (self.metric is not None or self.max_drop is not None):
            raise InputError(
                "--metric and --max-drop mean nothing on synthetic samples; give --data or --eval"
            )
        return None, held_out or synthetic_samples(model, _SYNTHETIC_SAMPLES, self.selection)

    def _reopened(self, path: Path, original: Model) -> Model:
        written = open_model(path)
        if written.format == "graphdef":  # a frozen graph does not record its ends
            return open_model(path, replace(self.selection, signature=None))
        selected = original.signatures[:1]
        return written.with_signature(selected[0]) if set(selected) & set(written.signatures) else written


def _file_failures(
    original: Model, written: Model, request: Request, outcome: Outcome, bench: Bench, notes: list[str]
) -> Iterator[str]:
    yield from confirm.file_failures(written, outcome.best, bench.samples)
    yield from confirm.signature_failures(original, written)
    if others := written.signatures[1:]:
        notes.append(f"Other signatures ({', '.join(others)}) were checked on synthetic samples only.")
    if request.target.name == "mcu":
        from slim.formats.tflite import micro

        if micro.is_installed():
            yield from confirm.micro_failures(written, outcome.best, bench)
            notes.append("The result was also checked in TFLite Micro.")
        else:
            notes.append(f"The result ran in LiteRT only: {micro.NOT_INSTALLED}.")


def _to_tflite(model: Model) -> Model:
    from slim.formats.tensorflow.convert import to_tflite

    return to_tflite(model)


def _write_c_array(model: Path) -> Path:
    from slim.formats.tflite import c_array

    path = model.with_name(f"{model.stem}.cc" if model.suffix != ".cc" else f"{model.name}.cc")
    path.write_text(c_array.source(model.read_bytes(), model.stem))
    return path


def _is_same(first: DataSource | None, second: DataSource | None) -> bool:
    if isinstance(first, str | os.PathLike) and isinstance(second, str | os.PathLike):
        return Path(first).resolve() == Path(second).resolve()
    return first is second
