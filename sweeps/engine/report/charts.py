"""The report's charts, as SVG."""

import base64
import io
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from sweeps.engine.journal import Journal, TrialRecord
from trainables.training.settings import METRIC

BLUE, ORANGE, GREY, INK = "#2166ac", "#d95f02", "#a0a7b0", "#1d2430"
ORIGINS = {
    "given": ("First guess", ORANGE),
    "initial": ("Spread-out start", GREY),
    "swarm": ("Searcher's move", BLUE),
}
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "captune",
    "text.parse_math": False,
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": GREY,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.color": "#eceef1",
    "legend.frameon": False,
}
SCORE = "Validation CIDEr"
WIDE, SMALL = (9.9, 3.2), (3.3, 2.5)  # inches


class Chart(NamedTuple):
    description: str
    svg: str  # in base64


def draw_charts(journal: Journal) -> dict[str, list[Chart]]:
    ranking = journal.ranking()
    space = {k: v for k, v in journal.settings["space"].items() if isinstance(v, dict)}
    return {
        "progress": [_chart("Validation CIDEr against training time", WIDE, _progress, journal)],
        "path": [
            _chart(f"{name} of each trial", SMALL, _path, ranking, name, domain)
            for name, domain in space.items()
        ],
        "effects": [
            _chart(f"Validation CIDEr against {name}", SMALL, _effect, ranking, name, domain)
            for name, domain in space.items()
        ],
        "curves": [
            _chart("The best trial's loss", SMALL, _curves, ranking[0], "loss", "Loss per word"),
            _chart("Its word accuracy", SMALL, _curves, ranking[0], "accuracy", "Word accuracy"),
            _chart("Its validation CIDEr", SMALL, _score_curve, ranking[0]),
        ],
    }


def _chart(
    description: str, size: tuple[float, float], draw: Callable[..., None], *what: Any
) -> Chart:
    with matplotlib.rc_context(STYLE):
        figure = Figure(size)
        # Fixed margins line the charts up, and take half the time of a fitted layout.
        figure.subplots_adjust(0.85 / size[0], 0.48 / size[1], 1 - 0.12 / size[0], 0.96)
        draw(figure.add_subplot(), *what)
        file = io.BytesIO()
        figure.savefig(file, format="svg", metadata={"Date": None})
    return Chart(description, base64.b64encode(file.getvalue()).decode())


def _progress(axes: Axes, journal: Journal) -> None:
    unit, seconds = ("minutes", 60) if journal.spent > 300 else ("seconds", 1)

    def points(kind: str) -> tuple[list[float], list[float]]:
        events = [event for event in journal.events if event["event"] == kind]
        return [e["spent"] / seconds for e in events], [e["metrics"][METRIC] for e in events]

    times, scores = points("reported")
    axes.plot(times, scores, ".", color=GREY, label="A trial's report")
    best = np.maximum.accumulate(scores)
    axes.plot(times, best, drawstyle="steps-post", color=BLUE, label="Best so far")
    if (polished := points("polished"))[0]:
        axes.plot(*polished, ".", color=ORANGE, label="Self-critical training")
    axes.set(xlabel=f"Training time, {unit}", ylabel=SCORE, xlim=(0, None))
    axes.legend(loc="best")


def _path(axes: Axes, ranking: list[TrialRecord], name: str, domain: dict[str, Any]) -> None:
    trials = sorted(ranking, key=lambda trial: trial.number)
    numbers = [trial.number for trial in trials]
    values = _place(axes, "y", trials, name, domain)
    scores = np.array([trial.score for trial in trials])
    leaders = np.maximum.accumulate(
        np.where(scores == np.maximum.accumulate(scores), np.arange(len(scores)), 0)
    )
    axes.plot(numbers, np.take(values, leaders), drawstyle="steps-post", color=INK, linewidth=1)
    _dots(axes, numbers, values, trials, ranking[0])
    axes.set(xlabel="Trial", ylabel=name)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))


def _effect(axes: Axes, ranking: list[TrialRecord], name: str, domain: dict[str, Any]) -> None:
    trials = ranking[::-1]  # the best are drawn last, on top
    values = _place(axes, "x", trials, name, domain)
    _dots(axes, values, [trial.score for trial in trials], trials, ranking[0])
    axes.set(xlabel=name, ylabel=SCORE)


def _place(
    axes: Axes, side: str, trials: list[TrialRecord], name: str, domain: dict[str, Any]
) -> list[float]:
    """Sets one axis up for a setting, and returns each trial's place on it."""
    axis = getattr(axes, f"{side}axis")
    values = [trial.config[name] for trial in trials]
    if choices := domain.get("choice"):
        axis.set_ticks(range(len(choices)), list(map(str, choices)))
        axes.set(**{f"{side}lim": (-0.5, len(choices) - 0.5)})
        return list(map(choices.index, values))
    if ends := domain.get("loguniform"):
        axes.set(**{f"{side}scale": "log"})
        axis.set_major_locator(LogLocator(subs=(1, 2, 5) if ends[1] < 30 * ends[0] else (1,)))
        axis.set_major_formatter(StrMethodFormatter("{x:g}"))
        axis.set_minor_formatter(NullFormatter())
    else:
        ends = next(iter(domain.values()))
        axis.set_major_locator(MaxNLocator(5, integer=isinstance(values[0], int)))
    # The whole range shows where the search didn't go.
    axes.update_datalim(np.column_stack([ends, ends]), updatex=side == "x", updatey=side == "y")
    return values


def _dots(
    axes: Axes, xs: Sequence[Any], ys: Sequence[Any], trials: list[TrialRecord], best: TrialRecord
) -> None:
    most = max(trial.epochs_run for trial in trials)
    axes.scatter(
        xs,
        ys,
        s=[10 + 60 * trial.epochs_run / most for trial in trials],
        c=[ORIGINS[trial.origin][1] for trial in trials],
        edgecolors=[INK if trial is best else "white" for trial in trials],
        linewidths=[1.8 if trial is best else 0.5 for trial in trials],
        alpha=0.85,
        zorder=3,
    )
    axes.margins(0.08)


def _curves(axes: Axes, trial: TrialRecord, kind: str, label: str) -> None:
    for split, name, colour in (("train", "Training", GREY), ("val", "Validation", BLUE)):
        _by_epoch(axes, trial.reports, f"{split}_{kind}", 0, color=colour, label=name)
    axes.set(ylabel=label)
    axes.legend()


def _score_curve(axes: Axes, trial: TrialRecord) -> None:
    _by_epoch(axes, trial.reports, METRIC, 0, color=BLUE, label="Validation")
    start = trial.best_report["epoch"]
    if rounds := [report for report in trial.polishing if report["from_epoch"] == start]:
        rounds = [trial.best_report | {"epoch": 0}, *rounds]
        _by_epoch(axes, rounds, METRIC, start, color=ORANGE, label="Self-critical")
    axes.set(ylabel="CIDEr")
    axes.legend()


def _by_epoch(
    axes: Axes, reports: list[dict[str, float]], key: str, start: float, **style: Any
) -> None:
    epochs = [start + report["epoch"] for report in reports]
    axes.plot(epochs, [report.get(key, np.nan) for report in reports], ".-", **style)
    axes.set(xlabel="Epoch")
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
