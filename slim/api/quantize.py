"""The verb quantize: a smaller model, verified before it is written."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal, Unpack

from slim.api.arguments import PathLike, SelectionArguments, selection_from
from slim.api.quantize_job import Job
from slim.errors import InputError
from slim.samples.load import portable
from slim.samples.records import DataSource, Preprocessing
from slim.system import isolation
from slim.system.units import parse_bytes
from slim.transformer.quantize.records import Quantized
from slim.transformer.quantize.widths import TYPE_NAMES
from slim.verifier.metric import MetricSource

_BITS = {name: bits for bits, name in TYPE_NAMES.items()}


def quantize(
    model: PathLike | None = None,
    out: PathLike | None = None,
    *,
    precision: Literal["int8", "int4", "float16"] | None = None,
    data: DataSource | None = None,
    eval_data: DataSource | None = None,
    preprocessing: Preprocessing | None = None,
    target: str | None = None,
    io: Literal["float", "int8"] = "float",
    keep_float: Sequence[str] = (),
    max_size: str | int | None = None,
    max_drop: float | None = None,
    min_sqnr: float | None = None,
    metric: MetricSource | None = None,
    c_array: bool = False,
    force: bool = False,
    **selection: Unpack[SelectionArguments],
) -> Quantized | tuple[Quantized, ...]:
    """Write the quantized model to `out`, by default NAME.int8.EXT beside it.

    `precision` is the narrowest type to use: int8, or int4 under a `max_size`. With no `model`, the
    project's configured ones are quantized, and there is a result for each. Raises GuardError, with the
    best result's figures as its `result`, if none passes the guard.
    """
    if precision not in (None, *_BITS) or io not in ("float", "int8"):
        raise InputError(f"the precision must be one of {', '.join(_BITS)}, and --io float or int8")
    if any(limit is not None and not math.isfinite(limit) for limit in (max_drop, min_sqnr)):
        raise InputError("--max-drop and --min-sqnr must be finite numbers")
    if max_drop is not None and max_drop < 0:
        raise InputError(
            f"--max-drop {max_drop:g} asks for a gain; give the points that may be lost, such as 1"
        )
    job = Job(
        path=Path(model or ""),
        out=None if out is None else Path(out),
        selection=selection_from(selection),
        bits=_BITS[precision] if precision else 8 if max_size is None else 4,
        data=portable(data),
        eval_data=portable(eval_data),
        preprocessing=preprocessing,
        target=target and target.lower(),
        integer_ports=io == "int8",
        keep_float=(keep_float,) if isinstance(keep_float, str) else tuple(keep_float),
        max_bytes=None if max_size is None else parse_bytes(max_size),
        max_drop=max_drop,
        min_sqnr=min_sqnr,
        metric=metric,
        c_array=c_array,
        force=force,
    )
    if model is not None:
        return isolation.isolated(job.run)

    from slim.budget.config import configured_models

    items = configured_models()
    if out is not None and len(items) > 1:
        raise InputError(f"-o names one file, but {len(items)} models are configured; name one model")
    jobs = [
        replace(
            job,
            path=item.path,
            selection=job.selection if selection else item.selection,
            data=item.data if data is None else job.data,
            eval_data=item.eval_data if eval_data is None else job.eval_data,
            preprocessing=preprocessing or item.preprocessing,
            target=job.target or item.target,
        )
        for item in items
    ]
    return tuple(isolation.isolated(each.run) for each in jobs)
