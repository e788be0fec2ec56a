"""The note for a result that holds fewer entry points than its original."""

from collections.abc import Iterator

from slim.graph import Model


def lost_signatures(original: Model, written: Model) -> Iterator[str]:
    if lost := [name for name in original.signatures[1:] if name not in written.signatures]:
        yield f"The result holds {original.signatures[0]} only; choose {' or '.join(lost)} with --signature."
