"""The benchmark's tables, in Markdown, and its figure."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from tuning.comparison import OURS, Bench, Regrets, final_regret, interval, mean_curve, speed_up
from tuning.latency import suggestion_milliseconds
from tuning.peers import PEERS
from tuning.swarms import SWARMS

NAMES = {
    "nmfo": "NMFO",
    "ohho": "OHHO",
    "mfo": "MFO",
    "hho": "HHO",
    "gp": "Optuna GP",
    "tpe": "Optuna TPE",
    "cma": "CMA-ES",
    "random": "Random",
    "uniform": "Guided, uniform moves",
    "gaussian": "Guided, Gaussian moves",
}
PUBLISHED = ("nmfo", "ohho", "mfo", "hho")
PANELS = {
    "4 workers": ("four_workers", None),
    "1 worker": ("one_worker", None),
    "10 reports a trial": ("ten_reports", None),
    "TaskSet alone": ("four_workers", "taskset"),
}


def panels(bench: Bench, everything: bool) -> Iterator[tuple[str, dict[str, Regrets]]]:
    for title, (setting, kind) in list(PANELS.items())[: None if everything else 1]:
        if any(kind in (None, task.kind) for task in bench.tasks):
            yield title, bench.contenders(setting, kind)


def speed_table(bench: Bench, everything: bool) -> str:
    rows = [
        [title, NAMES[name]]
        + [_estimate(".1f", speed_up, regrets[name], regrets[peer]) for peer in PEERS]
        for title, regrets in panels(bench, everything)
        for name in OURS
    ]
    return _table(["Speed-up", "Of", *(f"Over {NAMES[peer]}" for peer in PEERS)], rows)


def regret_table(bench: Bench, everything: bool) -> str:
    columns = dict(panels(bench, everything))
    rows = [
        [NAMES[name], *(_regret(column[name]) for column in columns.values())]
        for name in (*OURS, *PEERS)
    ]
    return _table(["Final regret", *columns], rows)


def published_table(bench: Bench) -> str:
    rows = [
        [label, _regret(regrets[..., :500]), _regret(regrets)]
        for label, regrets in _published(bench).items()
    ]
    return _table(["Regret, 4 workers", "After 500 steps", "After 1,000 steps"], rows)


def alone_table(bench: Bench) -> str:
    contenders = _alone(bench)
    tpe = contenders[NAMES["tpe"]]
    rows = [
        [label, _regret(regrets), "1" if regrets is tpe else _regret_share(regrets, tpe)]
        for label, regrets in contenders.items()
    ]
    return _table(["Searcher alone", "Regret after 50 full trials", "As a share of TPE's"], rows)


def latency_table() -> str:
    rows = []
    for name in OURS:
        times = [suggestion_milliseconds(SWARMS[name], trials) for trials in (200, 2000)]
        rows.append([NAMES[name], *(f"{ms.mean():.1f} (slowest {ms.max():.0f})" for ms in times)])
    return _table(["Milliseconds a suggestion", "At 200 trials", "At 2,000 trials"], rows)


def draw(bench: Bench, path: Path) -> None:
    contenders = bench.contenders("four_workers")
    charts = {
        "4 workers": {NAMES[name]: regrets for name, regrets in contenders.items()},
        "4 workers: guided and as published": _published(bench),
        "Searcher alone, 50 full trials": _alone(bench),
    }
    figure = Figure(figsize=(13, 4.4), layout="constrained")
    for axes, (title, chart) in zip(figure.subplots(1, 3), charts.items(), strict=True):
        for rank, (label, regrets) in enumerate(chart.items()):
            curve = mean_curve(regrets)
            width = 2.2 if rank < len(OURS) else 1.1
            axes.plot(np.arange(1, len(curve) + 1), curve, label=label, linewidth=width)
        axes.set(title=title, xlabel="Training steps in all", ylabel="Mean regret", ylim=(0, 0.8))
        axes.grid(alpha=0.3)
        axes.legend(frameon=False, fontsize="small", ncols=1 + (len(chart) > 6))
    figure.savefig(path, dpi=90)


def _published(bench: Bench) -> dict[str, Regrets]:
    guided = {NAMES[name]: bench.regrets(name, "swarm", "four_workers") for name in OURS}
    return guided | {
        f"{NAMES[name]}, as published": bench.under_asha(f"{name}-published", "four_workers")
        for name in PUBLISHED
    }


def _alone(bench: Bench) -> dict[str, Regrets]:
    labels = {name: NAMES[name] for name in (*OURS, "uniform", "gaussian", "tpe", "random")}
    labels |= {f"{name}-published": f"{NAMES[name]}, as published" for name in PUBLISHED}
    return {label: bench.regrets(name, "none", "searcher_alone") for name, label in labels.items()}


def _regret_share(regrets: Regrets, other: Regrets) -> str:
    finals = regrets[..., -1:], other[..., -1:]
    return _estimate(".2f", lambda a, b: final_regret(a) / final_regret(b), *finals)


def _regret(regrets: Regrets) -> str:
    return _estimate(".3f", final_regret, regrets[..., -1:])


def _estimate(style: str, statistic: Callable[..., float], *samples: Regrets) -> str:
    low, high = interval(statistic, *samples)
    return f"{statistic(*samples):{style}} ({low:{style}}–{high:{style}})"


def _table(header: list[str], rows: Iterable[list[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) + "\n"
