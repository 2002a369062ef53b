"""What a sweep shows in the terminal: live on a screen, a line at a time in a log."""

import shlex
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress import MofNCompleteColumn, Progress
from rich.progress_bar import ProgressBar
from rich.table import Table

from sweeps.engine.journal import Event, Journal
from sweeps.engine.score_table import score_table
from trainables.data.dataset import SPLITS, Dataset
from trainables.training.settings import METRIC

LEADERS = 5
EXAMPLES = 5
PROBLEMS_SHOWN = 5


class Terminal:
    def __init__(self) -> None:
        self._console = Console(markup=False, emoji=False, highlight=False)

    def say(self, text: str) -> None:
        self._console.print(text, soft_wrap=True)

    def describe(self, dataset: Dataset) -> None:
        sizes = ", ".join(f"{len(dataset.split(split)):,} {split}" for split in SPLITS)
        self.say(f"Dataset {dataset.name}: {sizes} images.")
        for line in (*dataset.notes, *dataset.problems[:PROBLEMS_SHOWN]):
            self.say(f"  {line}")
        if (more := len(dataset.problems) - PROBLEMS_SHOWN) > 0:
            self.say(f"  ...and {more:,} more, which `captune inspect` lists.")

    @contextmanager
    def stage(self, title: str) -> Iterator[None]:
        live = self._console.is_terminal
        if not live:
            self.say(f"{title}...")
        with self._console.status(title) if live else nullcontext():
            yield

    @contextmanager
    def bar(self, title: str) -> Iterator[Callable[[int, int], None]]:
        """Yields a function to call with the work done and the work in all."""
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(
            *columns, console=self._console, disable=not self._console.is_terminal
        ) as bar:
            task = bar.add_task(title, visible=False)

            def update(done: int, total: int) -> None:
                bar.update(task, completed=done, total=total, visible=True)
                if bar.disable:
                    self.say(f"{title}: {done:,} of {total:,}")

            yield update

    @contextmanager
    def leaderboard(self, journal: Journal, budget: dict[str, Any]) -> Iterator[None]:
        table = _leaders(journal)

        def listen(event: Event) -> None:
            nonlocal table
            if self._console.is_terminal:
                table = _leaders(journal)
            elif news := _news(event):
                self.say(f"{news} ({_status(journal, budget)[1]})")

        def screen() -> RenderableType:
            share, text = _status(journal, budget)
            line = Table.grid(padding=(0, 1))
            line.add_row("Training", ProgressBar(1, share, width=30), text)
            return Group(line, table)

        journal.listeners.append(listen)
        live = Live(
            get_renderable=screen, console=self._console, refresh_per_second=1, transient=True
        )
        try:
            with live if self._console.is_terminal else nullcontext():
                yield
        finally:
            journal.listeners.remove(listen)
        self._console.print(_leaders(journal))

    def show_examples(self, captions: dict[Any, str], test: Dataset) -> None:
        table = Table("Test image", "The model's caption", "A reference", box=None)
        for image, references in zip(test.ids[:EXAMPLES], test.captions, strict=False):
            table.add_row(str(image), captions[image], references[0])
        self._console.print(table)

    def conclude(self, result: dict[str, Any], out: Path, how_to_browse: str) -> None:
        scores, intervals = result["scores"]["test"], result["intervals"]["test"]
        self.say("Scores on the test images:")
        self._console.print(
            score_table(
                SimpleNamespace(
                    values=scores, intervals=intervals, reasons=result["missing_scores"]
                )
            )
        )
        self.say(f"Results and report: {out}")
        self.say(f"Caption your images: captune caption {shlex.quote(str(out / 'model'))} IMAGE...")
        self.say(f"Browse the trials:   {how_to_browse}")


def _status(journal: Journal, budget: dict[str, Any]) -> tuple[float, str]:
    """The share of the budget that is spent, and the same in words."""
    trials = list(journal.trials.values())
    counts = Counter(trial.status for trial in trials)
    shares = [journal.spent / (60 * budget["minutes"])] if budget["minutes"] else []
    if budget["trials"]:  # a trial counts for half once it is scored, and in full once it ends
        scored = sum(bool(trial.reports) and trial.status == "unfinished" for trial in trials)
        shares.append((len(trials) - counts["unfinished"] + scored / 2) / budget["trials"])
    share = min(1, max(shares))
    text = "1 trial" if len(trials) == 1 else f"{len(trials)} trials"
    text += f", {counts['failed']} failed" if counts["failed"] else ""
    if share >= 1:
        return share, f"{text}, finishing"
    if not share:
        return share, text
    return share, f"{text}, about {timedelta(seconds=round(journal.spent * (1 / share - 1)))} left"


def _news(event: Event) -> str | None:
    match event:
        case {"event": "reported" | "polished" as kind, "number": number, "metrics": metrics}:
            epoch = "epoch" if kind == "reported" else "self-critical epoch"
            return f"Trial {number}, {epoch} {metrics['epoch']:.3g}: CIDEr {metrics[METRIC]:.3f}"
        case {"event": "ended", "number": number, "status": status, "reason": reason}:
            return f"Trial {number} {status}: {reason}"
    return None


def _leaders(journal: Journal) -> Table:
    table = Table("Trial", "Val CIDEr", "Epochs", "Settings", box=None)
    for trial in journal.ranking()[:LEADERS]:
        score = f"{trial.score:.3f}"
        if trial.polishing:
            score += f" → {max(report[METRIC] for report in trial.polishing):.3f}"
        settings = " ".join(
            f"{name}={value:.2g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in trial.config.items()
            if name != "epochs"
        )
        epochs = f"{trial.epochs_run:.3g}/{trial.config['epochs']}"
        table.add_row(str(trial.number), score, epochs, settings)
    return table
