"""The chosen trial as the user sees it: figures, notes, and what to try if it fails."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from slim.graph import Model
from slim.samples.records import Samples
from slim.system.units import format_bytes
from slim.transformer.quantize import account, search
from slim.transformer.quantize.pipeline import Outcome, Request
from slim.transformer.quantize.records import Quantized
from slim.transformer.quantize.trials import Bench
from slim.transformer.signatures import lost_signatures
from slim.verifier import host
from slim.verifier.comparison import bytes_on_disk, model_figures
from slim.verifier.outputs import stored_feeds


def failures(original: Model, written: Model, request: Request, outcome: Outcome) -> tuple[str, ...]:
    best, size, limit = outcome.best, bytes_on_disk(written), request.max_bytes
    found = list(best.verdict.failures)
    if limit is not None and size > limit:
        which = "smallest result that passes the guard" if best.verdict.passed else "result"
        found.append(f"the {which} is {format_bytes(size)} ({size:,} bytes), over {format_bytes(limit)}")
    # Integers are the point on a microcontroller, even where their scales outweigh a tiny model's savings.
    if size >= bytes_on_disk(original) and not request.all_integer:
        found.append(f"the result is no smaller ({size:,} bytes against {bytes_on_disk(original):,})")
    if search.is_slower(best, request.target) and not request.all_integer:
        found.append(f"the result runs at {best.speedup.value:.2f} times the original's speed")
    return tuple(found)


def advice(request: Request, outcome: Outcome, is_synthetic: bool) -> str:
    ways = []
    if any(output.is_resized for output in outcome.best.verdict.accuracy.outputs):
        ways.append("--metric with --data, since outputs of varying length cannot be compared one by one")
    elif not outcome.best.verdict.passed:
        errors = outcome.best.weight_errors
        worst = outcome.weights[max(errors, key=errors.__getitem__)].readers[0].name if errors else None
        ways += ["real samples with --data"] if is_synthetic or not outcome.is_calibrated else []
        if request.all_integer:
            ways.append("--target mobile without --io int8")
        else:
            ways += [f"--keep-float {worst!r}"] if worst else []
            ways += {4: ["--int8"], 8: ["--float16"]}.get(request.bits, [])
        ways.append("your own limit with --max-drop, --min-sqnr or --metric")
    elif request.max_bytes is not None:
        ways.append("a larger --max-size, or a looser --max-drop or --min-sqnr")
    else:
        ways.append("`slim prune`")
    return f"Try {'; '.join(ways)}; or --force to write it anyway"


def summarize(
    original: Model,
    written: Model,
    out: Path,
    request: Request,
    outcome: Outcome,
    bench: Bench,
    calibration: Samples | None,
    notes: Sequence[str],
) -> Quantized:
    best, feeds = outcome.best, bench.timed_feeds
    before, after = (
        model_figures(
            model, bytes_on_disk(model), [stored_feeds(model.inputs, feeds)], bench.runtime, None, timing
        )
        for model, timing in ((original, best.before), (written, best.after))
    )
    return Quantized(
        before=before,
        after=replace(after, path=out),
        size_ratio=after.file_bytes / before.file_bytes,
        speedup=best.speedup,
        cpu=host.cpu_name(),
        threads=1,
        samples=len(bench.samples),
        synthetic=bench.samples.synthetic,
        accuracy=best.verdict.accuracy,
        metric=best.verdict.metric,
        notes=tuple(dict.fromkeys([*notes, *_notes(original, written, request, outcome)])),
        output=str(out),
        c_array=None,
        target=request.target.name,
        plan=best.recipe.label,
        calibration_samples=len(calibration or ()),
        expected_drop=best.verdict.expected_drop,
        attempts=account.attempts(outcome),
        decisions=account.decisions(outcome, request),
        failures=(),
        passed=True,
    )


def _notes(original: Model, written: Model, request: Request, outcome: Outcome) -> Iterator[str]:
    recipe, target = outcome.best.recipe, request.target
    if not target.timed_on_host:
        yield f"Timing on this host says nothing of a {target.name} target, and played no part in the choice."
    if written.format == "tflite" != original.format:
        yield "Accuracy is against the original; the latency before is that of its float TFLite form."
    if not (recipe.static or recipe.dynamic or 4 in recipe.bits.values()):
        yield "Weights are widened on loading: the file is smaller, but memory and speed are as in float."
    if not outcome.is_calibrated and request.bits != 16:
        yield "With --data, the result is more accurate and can often be faster."
    yield from lost_signatures(original, written)
    yield from (f"The runtime refused the plan {refusal}" for refusal in outcome.refusals)
