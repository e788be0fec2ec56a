"""What a built binary holds, set against what the models need, and why it did not shrink."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from slim.errors import InputError
from slim.graph import Model, Selection
from slim.runtimes.binaries import read_images
from slim.runtimes.images import Image
from slim.runtimes.records import Build, Holding, Inventory, Runtime
from slim.runtimes.trial import Trial, try_models, why_not_loadable
from slim.system.units import format_bytes

_BY_STRINGS = (
    "Kernels were found by the strings that they leave, which name a source file or class but not its ops. "
    "A kernel that leaves none cannot be seen."
)
_STRAYS = (
    "So few unneeded entries are usual: kernels borrow code from other kernels' files, and the name of a "
    "file can outlive its code."
)
_STRIPPED = "A stripped binary does not tell a kernel's bytes: audit the same build before it is stripped."


@dataclass(frozen=True)
class Cause:
    """A reason why a binary is larger than it need be."""

    name: Literal[
        "same_file",
        "all_kernels_linked",
        "wider_selection",
        "everything_exported",
        "unused_code_kept",
        "not_stripped",
        "other_code",
    ]
    finding: str
    fix: str


@dataclass(frozen=True)
class Audit:
    """Of one library or executable, for one architecture."""

    name: str
    architecture: str
    bytes: int
    old_bytes: int | None
    evidence: Literal["symbols", "strings"]
    held: tuple[Holding, ...]
    unneeded: tuple[str, ...]
    """Ops if the evidence is symbols, else the names of holdings."""
    missing: tuple[str, ...]
    unconfirmed: tuple[str, ...]
    """Needed ops that are shown neither to be there nor to be missing."""
    causes: tuple[Cause, ...]
    runs: tuple[Trial, ...]
    notes: tuple[str, ...]

    @property
    def failures(self) -> tuple[str, ...]:
        """Symbols are no failure: they are what makes an audit exact."""
        return (
            *([f"it lacks {', '.join(self.missing)}"] if self.missing else []),
            *(f"{run.model} {run.problem}" for run in self.runs if run.problem),
            *(cause.finding for cause in self.causes if cause.name != "not_stripped"),
        )


def audit_binary(
    runtime: Runtime,
    build: Build,
    models: Sequence[Model],
    selection: Selection,
    path: Path,
    old: Path | None = None,
) -> tuple[Audit, ...]:
    old_images = [image for image, _ in _inspected(runtime, build, old)] if old else []
    audits = []
    for image, inventory in _inspected(runtime, build, path):
        before = _counterpart(image, old_images)
        shown = {op for holding in inventory.holdings for op in holding.ops} | (inventory.registered or set())
        unneeded = _unneeded(inventory, build.ops)
        causes = tuple(_causes(runtime, inventory, build.ops, image, before))
        notes = [*inventory.notes, *[_BY_STRINGS] * (inventory.evidence == "strings")]
        if all(held.bytes is None for held in inventory.holdings) and image.is_stripped:
            notes.append(_STRIPPED)
        if 0 < len(unneeded) <= inventory.strays:
            notes.append(_STRAYS)
        if image.kind == "object":
            notes.append("It is not linked yet, and a linker may drop more: audit the program too.")
        if old and before is None:
            notes.append(f"{old} has nothing for {image.architecture} to compare with.")
        runs: tuple[Trial, ...] = ()
        if (obstacle := why_not_loadable(runtime, image)) is None:
            runs = try_models(runtime, build, models, selection, image, path)
        else:
            notes.append(f"No model was run in it, because {obstacle}. Compare outputs on the device.")
        ran = {run.model for run in runs if run.matches}
        shown |= {use.op for use in build.uses if use.model in ran}
        audits.append(
            Audit(
                name=image.member or path.name,
                architecture=image.architecture,
                bytes=len(image.data),
                old_bytes=len(before.data) if before else None,
                evidence=inventory.evidence,
                held=tuple(sorted(inventory.holdings, key=lambda held: (-(held.bytes or 0), held.name))),
                unneeded=unneeded,
                missing=tuple(sorted(inventory.missing)),
                unconfirmed=tuple(sorted(build.ops - shown - set(inventory.missing))),
                causes=causes,
                runs=runs,
                notes=tuple(notes),
            )
        )
    return tuple(audits)


def _inspected(runtime: Runtime, build: Build, path: Path) -> list[tuple[Image, Inventory]]:
    found = [(image, held) for image in read_images(path) if (held := runtime.inspect(image, build))]
    if not found:
        raise InputError(
            f"{path} shows no sign of {runtime.name}; check --runtime, give the library if the runtime is "
            "linked dynamically, or give the build from before it was stripped"
        )
    return found


def _counterpart(image: Image, old_images: Sequence[Image]) -> Image | None:
    """The old image for the same architecture, and among several, the one of the same name."""
    alike = [old for old in old_images if old.architecture == image.architecture]
    return max(alike, key=lambda old: Path(old.member).name == Path(image.member).name, default=None)


def _unneeded(inventory: Inventory, needed: set[str]) -> tuple[str, ...]:
    if inventory.evidence == "symbols":
        return tuple(sorted({op for holding in inventory.holdings for op in holding.ops} - needed))
    return tuple(sorted(holding.name for holding in inventory.holdings if needed.isdisjoint(holding.ops)))


def _causes(
    runtime: Runtime, inventory: Inventory, needed: set[str], image: Image, before: Image | None
) -> list[Cause]:
    causes = list(_kernel_causes(runtime, inventory, needed))
    if not image.is_stripped:
        finding = f"symbols and debug information take {format_bytes(image.strippable_bytes)}"
        causes.append(Cause("not_stripped", finding, "Link with -s, or run strip (strip -x -S for Apple)."))
    if before and before.digest == image.digest:
        fix = "The build made no new file. Check the path, then build again with its cache emptied."
        causes.insert(0, Cause("same_file", "it is the old binary, byte for byte", fix))
    elif before and not causes and len(image.data) >= len(before.data):
        finding = "it is no smaller than the old binary, though no unneeded kernels show"
        fix = "The bytes are in other code. Check that both builds have the same options, such as -Os."
        causes.append(Cause("other_code", finding, fix))
    return causes


def _kernel_causes(runtime: Runtime, inventory: Inventory, needed: set[str]) -> Iterator[Cause]:
    registered = needed | (inventory.registered or set())
    if spare := sorted(registered - needed):
        finding = f"its selection also has {', '.join(spare)}"
        yield Cause("wider_selection", finding, "Name every model that it is for, or select and build again.")
    count = len(_unneeded(inventory, registered))
    if count <= inventory.strays:
        return
    is_exported = any(held.is_exported and not registered.issuperset(held.ops) for held in inventory.holdings)
    if inventory.registers_all:
        finding = f"all kernels are still linked: {count} found that no model needs"
        yield Cause("all_kernels_linked", finding, runtime.how_to_select)
    if is_exported:
        yield Cause(
            "everything_exported",
            "it exports its kernels, and a linker keeps whatever is exported",
            "Link an executable without -rdynamic. Let a library export only its API, with "
            "-Wl,--version-script (-Wl,-exported_symbol for Apple).",
        )
    elif not inventory.registers_all:
        yield Cause(
            "unused_code_kept",
            f"the linker kept kernels that no model needs: {count} found",
            "Compile the runtime with -ffunction-sections -fdata-sections, and link with -Wl,--gc-sections "
            "(-Wl,-dead_strip for Apple)."
            + " Check too that its resolver does not register them."
            * (inventory.registered is None),
        )
