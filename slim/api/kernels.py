"""`slim.kernels`: the kernel selection for a runtime, and proof that a binary has it."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Unpack, get_args

from slim.api.arguments import PathLike, SelectionArguments, selection_from
from slim.errors import GuardError, InputError
from slim.formats.open import family, open_model
from slim.graph import Selection
from slim.runtimes import catalog
from slim.runtimes.audit import audit_binary
from slim.runtimes.binaries import check_binary
from slim.runtimes.records import Build, Options, Platform, Runtime
from slim.runtimes.summary import Kernels, kernels_of
from slim.system import output
from slim.system.isolation import isolated

DEFAULT_FOLDER = Path("slim-kernels")


def kernels(
    *models: PathLike,
    runtime: str,
    out: PathLike | None = None,
    platform: Platform = "arm",
    source: PathLike | None = None,
    audit: PathLike | None = None,
    against: PathLike | None = None,
    **selection: Unpack[SelectionArguments],
) -> Kernels:
    """Write to the folder `out` what `runtime` needs to be built with only these models' kernels.

    With no models, it takes the project's configured ones that the runtime runs.
    With `audit`, inspect that binary, and write only if `out` is given; a bad binary raises nothing: see
    `passed`. Raises GuardError, and writes nothing, if the runtime (or its `source`) cannot run an op.
    """
    chosen, ends = catalog.runtime_named(runtime), selection_from(selection)
    if ends.inputs or ends.outputs:
        raise InputError(
            "a runtime loads the whole file, so cut it first: slim prune --input ... --output ..."
        )
    if platform not in get_args(Platform):
        raise InputError(f"there is no platform {platform!r}; choose {' or '.join(get_args(Platform))}")
    if against is not None and audit is None:
        raise InputError("--against names the old binary; name the new one with --audit")
    binaries = [Path(path) for path in (audit, against) if path is not None]
    for binary in binaries:
        check_binary(binary)
    options = Options(
        DEFAULT_FOLDER if out is None else Path(out), platform, None if source is None else Path(source)
    )
    if writes := out is not None or audit is None:
        output.check_writable(options.folder / chosen.selection_file)
    paths = list({Path(model).resolve(): Path(model) for model in models or _configured(chosen)}.values())
    return isolated(_kernels, runtime, paths, ends, options, binaries, writes)


def _configured(runtime: Runtime) -> list[Path]:
    from slim.budget.config import configured_models

    paths = [model.path for model in configured_models() if family(model.path) == runtime.family]
    if not paths:
        raise InputError(f"no configured model is for {runtime.name}; name every model that it must run")
    return paths


def _kernels(
    name: str,
    paths: Sequence[Path],
    ends: Selection,
    options: Options,
    binaries: Sequence[Path],
    writes: bool,
) -> Kernels:
    runtime, models = catalog.RUNTIMES[name], [open_model(path, ends) for path in paths]
    build = catalog.select(runtime, models, options)
    errors = [gap for gap in build.gaps if gap.is_error]
    audits = audit_binary(runtime, build, models, ends, *binaries) if binaries and not errors else ()
    inputs = [*(file for model in models for file in model.files), *binaries]
    files = _write(runtime, build, options.folder, inputs) if writes and not errors else ()
    result = Kernels(
        runtime=name,
        models=tuple(paths),
        kernels=kernels_of(build.uses),
        gaps=tuple(build.gaps),
        arena_bytes=build.arena_bytes,
        files=files,
        flags=build.flags if files else (),
        audits=audits,
        notes=tuple(dict.fromkeys((*build.arena_notes, *(build.notes if files else ())))),
        passed=not errors and not any(audit.failures for audit in audits),
    )
    if errors:
        others = f" (and {len(errors) - 1} more)" * (len(errors) > 1)
        raise GuardError(f"{errors[0].op}{others}: {errors[0].remedy} Nothing was written.", result)
    return result


def _write(runtime: Runtime, build: Build, folder: Path, inputs: Sequence[Path]) -> tuple[Path, ...]:
    with output.staged(folder / runtime.selection_file, inputs) as temporary:
        temporary.write_text(build.selection, encoding="utf-8")
        for name, file in build.side_files.items():
            shutil.copyfile(file, temporary.with_name(name))
    return tuple(folder / name for name in (runtime.selection_file, *build.side_files))
