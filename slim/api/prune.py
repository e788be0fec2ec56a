"""The verb prune: a model without what inference does not need, verified before it is written."""

import contextlib
import functools
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

from slim.analyzer.memory import peak_for_order
from slim.api.arguments import PathLike, SelectionArguments, selection_from
from slim.errors import GuardError, InputError, SlimError
from slim.formats.open import MODEL_SUFFIXES, open_model
from slim.graph import Model, Selection
from slim.samples.load import load_samples, portable
from slim.samples.records import DataSource, Preprocessing, Samples
from slim.samples.user_code import files_named
from slim.system import isolation
from slim.system.output import check_writable, staged
from slim.transformer.prune import Simplified, simplify
from slim.transformer.prune.confirm import Confirmation, UnverifiableError, blaming_damage, confirm
from slim.transformer.prune.records import Footprint, Pruned, Step
from slim.transformer.signatures import lost_signatures

_MAX_SAMPLES = 16
_FROZEN_ON_WRITING = ("savedmodel", "keras")


class _OutputsChangedError(SlimError):
    """Drops a written result for another attempt."""


@dataclass(frozen=True)
class _Job:
    path: Path
    out: Path | None
    selection: Selection
    data: DataSource | None
    preprocessing: Preprocessing | None
    force: bool

    @property
    def is_cut(self) -> bool:
        return bool(self.selection.inputs or self.selection.outputs)


def prune(
    model: PathLike | None = None,
    out: PathLike | None = None,
    *,
    data: DataSource | None = None,
    preprocessing: Preprocessing | None = None,
    force: bool = False,
    **selection: Unpack[SelectionArguments],
) -> Pruned | tuple[Pruned, ...]:
    """Write the pruned model to `out`, by default NAME.pruned.EXT beside it.

    With no `model`, the project's configured ones are pruned, and there is a result for each. Raises
    GuardError, with the figures as its `result`, if outputs cannot be shown to be unchanged.
    """
    chosen, target = selection_from(selection), None if out is None else Path(out)
    data = None if data is None else portable(data)
    if model is not None:
        return isolation.isolated(_prune, _Job(Path(model), target, chosen, data, preprocessing, force))

    from slim.budget.config import configured_models

    items = configured_models()
    if target is not None and len(items) > 1:
        raise InputError(f"-o names one file, but {len(items)} models are configured; name one model")
    jobs = [
        _Job(
            item.path,
            target,
            chosen if selection else item.selection,
            item.data if data is None else data,
            preprocessing or item.preprocessing,
            force,
        )
        for item in items
    ]
    return isolation.isolated(lambda: tuple(map(_prune, jobs)))


def _prune(job: _Job) -> Pruned:
    original = open_model(job.path, job.selection)
    out = job.out or _default_output(original)
    _check_suffix(original, out)
    data_files = files_named(job.data)
    check_writable(out, [*original.files, *data_files])
    with blaming_damage(original, job.selection):
        return _prune_opened(original, out, job)


def _prune_opened(original: Model, out: Path, job: _Job) -> Pruned:
    samples = None
    if job.data is not None:
        samples = load_samples(job.data, original.inputs, job.preprocessing, job.selection)
        samples = samples.take(range(0, len(samples), -(-len(samples) // _MAX_SAMPLES)))
    before = _footprint(_uncut(original, job))
    simplified = simplify(original)
    if _is_best_as_it_is(original, simplified, before, job):
        with staged(out, original.files) as temporary:
            shutil.copyfile(original.path, temporary)
        note = "Nothing makes it smaller, so the result is a copy."
        return Pruned(str(job.path), str(out), before, before, 0, (), (), (), (), None, (note,))

    write = functools.partial(_write, original, before, samples, out)
    if not simplified.has_folded_scales:
        return write(simplified, job)
    try:
        return write(simplified, job, is_last_attempt=False)
    except _OutputsChangedError:
        # Folded scales round differently, which a threshold or a quantizer further on can magnify.
        result = write(simplify(original, folds_scales=False), job)
    note = "Batch norms and scales were left unfolded, after a first attempt changed the outputs."
    return replace(result, notes=(*result.notes, note))


def _write(
    original: Model,
    before: Footprint,
    samples: Samples | None,
    out: Path,
    simplified: Simplified,
    job: _Job,
    is_last_attempt: bool = True,
) -> Pruned:
    """What is checked is the file itself, read back before it gets its name."""
    with staged(out, original.files) as temporary:
        simplified.model.save(temporary)
        signature = None if original.format in _FROZEN_ON_WRITING else job.selection.signature
        written = open_model(temporary, replace(job.selection, signature=signature))
        after = _footprint(written)
        checks: tuple[Confirmation, ...] = ()
        try:
            checks = tuple(_confirm_signatures(original, written, samples, job.selection))
            failure = next((check.failure for check in checks if check.failure), None)
        except UnverifiableError as error:
            failure = f"the outputs cannot be verified ({error})"
            if not job.force:
                remedy = "give --data or --shape that it runs on, or " * error.may_need_data
                raise InputError(_refusal(job, failure, remedy)) from error
        if checks and failure and not is_last_attempt:
            raise _OutputsChangedError
        # Past 2 GB, each weight must state the name of its side file, which the user may have made longer.
        if failure is None and after.file_bytes > before.file_bytes and len(written.files) == 1:
            failure = f"the result is {after.file_bytes - before.file_bytes:,} bytes larger"
        result = Pruned(
            model=str(job.path),
            output=str(out),
            before=before,
            after=after,
            bytes_saved=before.file_bytes - after.file_bytes,
            steps=tuple(Step(*step) for step in simplified.steps),
            kernels_removed=tuple(sorted(before.ops.keys() - after.ops.keys())),
            kernels_added=tuple(sorted(after.ops.keys() - before.ops.keys())),
            checks=checks,
            failure=failure,
            notes=(*(samples.notes if samples else ()), *lost_signatures(original, written)),
        )
        if failure and not job.force:
            raise GuardError(_refusal(job, failure), replace(result, output=None))
    return result


def _refusal(job: _Job, failure: str, remedy: str = "") -> str:
    return f"{job.path}: nothing was written, because {failure}; {remedy}--force writes it anyway"


def _confirm_signatures(
    original: Model, written: Model, samples: Samples | None, selection: Selection
) -> Iterator[Confirmation]:
    """The user's data and sizes belong to the selected signature."""
    yield confirm(original, written, samples, selection)
    for name in written.signatures[1:]:
        other = original.with_signature(name)
        yield confirm(other, written.with_signature(name), None, Selection())


def _suffix(model: Model) -> str:
    return f".{model.format}" if model.format in ("onnx", "tflite") else ".pb"


def _default_output(model: Model) -> Path:
    path = model.path if model.path.name else model.path.absolute()
    if model.format == "savedmodel" and not path.is_dir():
        path = path.absolute().parent
    return path.with_name(f"{path.name if path.is_dir() else path.stem}.pruned{_suffix(model)}")


def _check_suffix(model: Model, out: Path) -> None:
    if out.suffix.lower() in set(MODEL_SUFFIXES) - {_suffix(model)}:
        raise InputError(
            f"slim prune writes {model.path} as a {_suffix(model)} file and converts nothing; "
            f"end the output's name in {_suffix(model)}"
        )


def _uncut(model: Model, job: _Job) -> Model:
    """A cut model has lost some ops already, and those count as removed too."""
    if job.is_cut:
        with contextlib.suppress(InputError):
            return open_model(job.path, Selection(signature=job.selection.signature))
    return model


def _is_best_as_it_is(original: Model, simplified: Simplified, before: Footprint, job: _Job) -> bool:
    if job.is_cut or original.files != (original.path,) or original.format in _FROZEN_ON_WRITING:
        return False
    saved = before.file_bytes - simplified.model.stored_bytes()
    return saved < 0 or (saved == 0 and not simplified.steps)


def _footprint(model: Model) -> Footprint:
    view = model.view()
    ops = Counter(node.op for node in view.nodes) + Counter(view.constant_ops)
    return Footprint(
        file_bytes=sum(file.stat().st_size for file in model.files),
        nodes=ops.total(),
        activation_peak_bytes=peak_for_order(view, view.graph.nodes),
        ops=dict(sorted(ops.items())),
    )
