"""Prints scores for a person."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from rich import box
from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from trainables.metrics.scores import Difference


class Scored(Protocol):
    """`Scores`, or the same figures read back from a sweep's result."""

    @property
    def values(self) -> Mapping[str, float | None]: ...
    @property
    def intervals(self) -> Mapping[str, Sequence[float]]: ...
    @property
    def reasons(self) -> Mapping[str, str]: ...


def metric_label(metric: str) -> str:
    """`Bleu_4` as papers write it."""
    return metric.replace("Bleu", "BLEU").replace("_", "-")


def score_table(scores: Scored) -> RenderableType:
    table = _table("Score", "95% interval")
    for metric, value in scores.values.items():
        if value is not None:
            interval = scores.intervals.get(metric)
            span = "{:.3f} to {:.3f}".format(*interval) if interval else ""
            table.add_row(metric_label(metric), f"{value:.3f}", span)
    missing = [Text(f"No {metric_label(m)}: {why}.", "dim") for m, why in scores.reasons.items()]
    return Group(table, *missing)


def difference_table(differences: dict[str, Difference]) -> RenderableType:
    table = _table("Difference", "95% interval", "p")
    for metric, gap in differences.items():
        span = "{:+.3f} to {:+.3f}".format(*gap.interval)
        table.add_row(metric_label(metric), f"{gap.value:+.3f}", span, f"{gap.p_value:.4f}")
    return table


def _table(*headings: str) -> Table:
    table = Table("Metric", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in headings:
        table.add_column(heading, justify="right")
    return table
