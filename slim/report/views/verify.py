"""What `slim verify` shows."""

from slim.api.verify import Verification
from slim.report.document import Document, Notes, Outcome, Section, Table
from slim.report.views import comparison
from slim.report.views.figures import figure, shortened
from slim.verifier.layers import Divergence

_SCREEN_LAYERS = 12


def document(result: Verification) -> Document:
    before, after = result.before, result.after
    sections = comparison.sections(result)
    if result.layers is not None:
        sections += _layers(result.layers)
    sections.append(Notes("Failed", result.failures))
    outcome = Outcome(
        "verify", str(after.path), "pass" if result.passed else "fail", "; ".join(result.failures)
    )
    title = f"{before.path} ({before.format}) -> {after.path} ({after.format})"
    return Document(title, tuple(sections), (outcome,))


def _layers(layers: tuple[Divergence, ...]) -> list[Section]:
    total = sum(layer.added_noise for layer in layers) or 1
    rows = tuple(
        (
            shortened(layer.node),
            layer.op + " *" * layer.rescaled,
            comparison.decibel_figure(layer.input_sqnr_db),
            comparison.decibel_figure(layer.sqnr_db),
            figure(layer.added_noise / total, "{:.1%}".format),
        )
        for layer in layers
    )
    title = f"Where they diverge, of {len(layers):,} tensors in common"
    remark = "* The second model rescales this tensor's channels and undoes it later; that is not counted."
    return [
        Table(title, ("Node", "Op", "SQNR in", "SQNR out", "Share of added noise"), rows, _SCREEN_LAYERS),
        Notes("", (remark,) if any(layer.rescaled for layer in layers) else ()),
    ]
