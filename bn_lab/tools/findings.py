"""What a diagnosis reports, and how it is shown."""

from dataclasses import dataclass, field
from textwrap import fill
from typing import TYPE_CHECKING, NamedTuple

from bn_lab.core.markup import summary_with_table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Worst first.
SEVERITY = {
    "non_finite": "error",
    "negative_variance": "error",
    "incomplete": "error",
    "reset": "error",
    "shifted": "error",
    "stale": "error",
    "fp16_range": "warning",
    "few_values": "warning",
    "momentum": "warning",
    "not_frozen": "warning",
    "dropout_before": "warning",
    "unread": "warning",
    "redundant_bias": "note",
}
DRIFT_LIMIT = 0.75  # see `diagnosis.drift`


class Finding(NamedTuple):
    layer: str
    kind: str  # a key of SEVERITY
    cause: str
    fix: str

    @property
    def severity(self) -> str:
        return SEVERITY[self.kind]

    @property
    def message(self) -> str:
        return f"{self.cause} {self.fix}"


class LayerDrift(NamedTuple):
    """How far a layer's running statistics are from its input's."""

    own: float  # with every earlier layer on batch statistics: this layer's own fault
    in_eval: float  # in eval mode, where earlier layers' faults add to it


@dataclass(repr=False)
class Diagnosis:
    """``findings`` is ordered worst first and, within a kind, by the order of the layers."""

    findings: list[Finding]
    layer_count: int
    drift: dict[str, LayerDrift] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.findings.sort(key=lambda finding: list(SEVERITY).index(finding.kind))

    def __repr__(self) -> str:
        blocks = [
            f"{each.severity:8}{each.layer!r}: {each.kind}\n"
            + fill(each.message, 100, initial_indent=" " * 8, subsequent_indent=" " * 8)
            for each in self.findings
        ]
        return "\n".join([self._summary(), *blocks])

    def _repr_html_(self) -> str:
        header = "Severity", "Layer", "Finding", "Cause", "Fix"
        rows = [(each.severity, *each) for each in self.findings]
        return summary_with_table(self._summary(), header, rows)

    def plot(self) -> "Figure":
        """Each layer's drift, in the order that the model runs them."""
        from bn_lab import viz

        with viz.style():
            figure, axes = viz.figure()
            positions = range(len(self.drift))
            axes.plot(positions, [d.own for d in self.drift.values()], "o-", label="its own")
            in_eval = [d.in_eval for d in self.drift.values()]
            axes.plot(positions, in_eval, "s--", label="with earlier layers' added")
            axes.axhline(DRIFT_LIMIT, color=viz.GRAY, linewidth=1, linestyle=":", label="limit")
            step = len(self.drift) // 20 + 1
            labels = [name[-24:].replace("$", r"\$") for name in list(self.drift)[::step]]
            axes.set_xticks(positions[::step], labels, rotation=60, ha="right", fontsize=8)
            axes.set(xlabel="layer", ylabel="drift", ylim=(0, None))
            figure.legend(loc="outside upper center", ncols=3)
        return figure

    def _summary(self) -> str:
        count = len(self.findings)
        layers = f"{self.layer_count} batch norm layer{'s' * (self.layer_count != 1)}"
        return f"{count or 'No'} finding{'s' * (count != 1)} in {layers}."
