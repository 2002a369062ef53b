"""Lays a comparison's results out as Markdown, LaTeX and CSV."""

import csv
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from sweeps.engine.compare.replay import Method
from sweeps.engine.compare.statistics import METRICS, Estimate, estimate, holm
from sweeps.engine.score_table import metric_label
from trainables.files import replacing
from trainables.training.settings import METRIC

FILES = ("tables.md", "tables.tex", "scores.csv", "differences.csv")
UNTUNED = "Untuned"
_DECODER_LABELS = {"bilstm": "Bi-LSTM", "lstm": "LSTM", "char": "c-RNN", "cnn": "CNN"}

Pair = tuple[str, str]


class Row(NamedTuple):
    validation: np.ndarray  # [seeds]
    test: np.ndarray  # [seeds, sizes, metrics, 1 + resamples]


class Results(NamedTuple):
    searchers: dict[str, Row]
    decoders: dict[str, Row]
    sizes: list[int]
    searching: str  # each study's protocol, in words
    decoding: str


class _Table(NamedTuple):
    title: str
    note: str
    lines: list[list[str]]  # the first is the heading


class _Measure(NamedTuple):
    metric: str
    images: int | None  # of the test split; None for the validation score


def decoder_label(decoder: str) -> str:
    return _DECODER_LABELS.get(decoder, decoder)


def write_tables(out: Path, results: Results) -> str:
    """Returns the Markdown."""
    first, *others = results.decoders
    studies = {
        "Searchers": (results.searchers, _searcher_pairs(), results.searching),
        "Decoders": (results.decoders, [(first, other) for other in others], results.decoding),
    }
    tables: list[_Table] = []
    scores: list[Sequence[Any]] = [
        ("study", "row", "seeds", *_Measure._fields, "mean", "low", "high")
    ]
    gaps: list[Sequence[Any]] = [
        ("study", "row", "against", *_Measure._fields, "difference", "low", "high", "p", "p_holm")
    ]
    for study, (rows, pairs, protocol) in studies.items():
        values = {label: _by_measure(row, results.sizes) for label, row in rows.items()}
        measures = list(values[next(iter(rows))])
        means = {label: {m: estimate(values[label][m]) for m in measures} for label in rows}
        differences = {
            (a, b): {m: estimate(values[a][m], values[b][m]) for m in measures} for a, b in pairs
        }
        adjusted = {
            m: dict(zip(pairs, holm([differences[p][m].p_value for p in pairs]), strict=True))
            for m in measures
        }
        tables += _score_tables(study, protocol, means, results.sizes)
        tables.append(_difference_table(study, differences, adjusted, results.sizes[-1]))
        scores += [
            (study, label, len(row.validation), *m, *means[label][m][:3])
            for label, row in rows.items()
            for m in measures
        ]
        gaps += [
            (study, *p, *m, *differences[p][m], adjusted[m][p]) for p in pairs for m in measures
        ]

    markdown = "\n".join(map(_markdown, tables))
    latex = "% Needs \\usepackage{booktabs}.\n" + "\n".join(map(_latex, tables))
    for name, text in zip(FILES, (markdown, latex, _csv(scores), _csv(gaps)), strict=True):
        with replacing(out / name) as scratch:
            scratch.write_text(text, "utf-8")
    return markdown


def _searcher_pairs() -> list[Pair]:
    """The papers' claims, and then what guidance adds."""
    pairs = []
    for ours, parent in (("nmfo", "mfo"), ("ohho", "hho")):
        published, guided = Method(ours).label, Method(ours, guided=True).label
        pairs += [(published, other) for other in (Method(parent).label, UNTUNED)]
        pairs += [(published, Method("random").label)]
        pairs += [(guided, other) for other in (published, Method("tpe").label)]
    return pairs


def _by_measure(row: Row, sizes: list[int]) -> dict[_Measure, np.ndarray]:
    return {_Measure(METRIC, None): row.validation[:, None]} | {
        _Measure(metric, size): row.test[:, i, j]
        for i, size in enumerate(sizes)
        for j, metric in enumerate(METRICS)
    }


def _score_tables(
    study: str, protocol: str, means: dict[str, dict[_Measure, Estimate]], sizes: list[int]
) -> list[_Table]:
    def lines(columns: dict[str, _Measure]) -> list[list[str]]:
        body = [[label, *(_cell(row[m]) for m in columns.values())] for label, row in means.items()]
        return [["", *columns], *body]

    whole = {"Validation CIDEr": _Measure(METRIC, None)}
    whole |= {metric_label(metric): _Measure(metric, sizes[-1]) for metric in METRICS}
    note = f"{protocol} Means and 95% intervals, over seeds and test images."
    return [_Table(f"{study} on {sizes[-1]:,} test images", note, lines(whole))] + [
        _Table(
            f"{study}: {metric_label(metric)} by the number of test images",
            "Each set of images is random, and holds the smaller ones.",
            lines({f"{size:,}": _Measure(metric, size) for size in sizes}),
        )
        for metric in ("Bleu_1", "CIDEr")
        if len(sizes) > 1
    ]


def _difference_table(
    study: str,
    differences: dict[Pair, dict[_Measure, Estimate]],
    adjusted: dict[_Measure, dict[Pair, float]],
    images: int,
) -> _Table:
    lines = [["", "Against", "Validation CIDEr", "p", "Test CIDEr", "p"]]
    for pair, by_measure in differences.items():
        lines.append([*pair])
        for measure in (_Measure(METRIC, None), _Measure("CIDEr", images)):
            p_value = adjusted[measure][pair]
            lines[-1] += [_cell(by_measure[measure], "+"), f"{max(p_value, 0.001):.3f}"]
    note = "Paired by test image. Holm's method adjusts each column of p, shown down to 0.001."
    return _Table(f"{study}: differences", note, lines)


def _cell(mean: Estimate, sign: str = "") -> str:
    return f"{mean.value:{sign}.3f} ± {mean.high - mean.value:.3f}"


def _markdown(table: _Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table.lines, strict=True)]
    lines = [table.lines[0], ["-" * width for width in widths], *table.lines[1:]]
    text = "".join(
        f"| {' | '.join(map(str.ljust, line, widths, strict=True))} |\n" for line in lines
    )
    return f"## {table.title}\n\n{table.note}\n\n{text}"


def _latex(table: _Table) -> str:
    """No cell holds the user's text, so these are all the characters that need care."""
    heading, *body = (" & ".join(line) + r" \\" for line in table.lines)
    lines = [
        r"\begin{table}\centering\small",
        rf"\caption{{{table.title}. {table.note}}}",
        rf"\begin{{tabular}}{{l{'r' * (len(table.lines[0]) - 1)}}}",
        *(r"\toprule", heading, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}",
        "\\end{table}\n",
    ]
    return "\n".join(lines).replace("%", r"\%").replace("±", r"$\pm$")


def _csv(lines: list[Sequence[Any]]) -> str:
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(
        [f"{cell:.6g}" if isinstance(cell, float) else cell for cell in line] for line in lines
    )
    return text.getvalue()
