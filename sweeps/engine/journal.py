"""The sweep's record: one JSON event on each line, appended as things happen.

The searcher, the scheduler, MLflow's view and the report are all rebuilt from it. Each event has
its `event` kind, its Unix `time`, and `spent`, the seconds of training that the sweep has used.

    sweep      format, id, settings     the first line
    started    budget, command, version each run of the command that has work to do
    proposed   number, config, origin
    reported   number, metrics
    ended      number, status, reason   "completed", "stopped" or "failed"
    polished   number, metrics          a round of self-critical training
    finished   budget                   the results for this budget are written
"""

import json
import os
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from trainables.errors import UserError
from trainables.training.settings import METRIC

FORMAT_VERSION = 1

Event = dict[str, Any]


@dataclass
class TrialRecord:
    number: int
    config: dict[str, Any]
    origin: str
    status: str = "unfinished"  # running, paused, or cut short by the time budget
    reason: str = ""
    reports: list[dict[str, float]] = field(default_factory=list)
    polishing: list[dict[str, float]] = field(default_factory=list)

    @property
    def epochs_run(self) -> float:
        return self.reports[-1]["epoch"] if self.reports else 0

    @property
    def best_report(self) -> dict[str, float]:
        return max(self.reports, key=lambda report: report[METRIC])

    @property
    def score(self) -> float | None:
        return self.best_report[METRIC] if self.reports else None


class Journal:
    def __init__(self, path: Path) -> None:
        """Reads what is there, and writes nothing yet."""
        self.path = path
        self.events: list[Event] = []
        self.trials: dict[int, TrialRecord] = {}
        self.listeners: list[Callable[[Event], None]] = []
        self._spent = 0.0
        self._training_since: float | None = None
        content = path.read_bytes() if path.exists() else b""
        self._size = content.rfind(b"\n") + 1  # a kill or a full disk may have cut the last line
        for number, line in enumerate(content[: self._size].splitlines(), start=1):
            try:
                event = json.loads(line)
                if number == 1 and event["format"] > FORMAT_VERSION:
                    raise UserError(f"{path} was written by a newer captune. Upgrade captune.")
                self._apply(event)
            except ValueError, KeyError, TypeError:
                raise UserError(
                    f"Line {number} of {path} is damaged. Delete it and the lines after it "
                    "to go on from there, or use another --out."
                ) from None
        if self.events:
            self._spent = self.events[-1]["spent"]

    def __reduce__(self) -> tuple[Any, ...]:
        return Journal, (self.path,)  # Tune pickles whatever it is given; listeners can't be

    @property
    def id(self) -> str:
        return self.events[0]["id"]

    @property
    def settings(self) -> dict[str, Any]:
        return self.events[0]["settings"]

    @property
    def spent(self) -> float:
        since = self._training_since
        return self._spent + (0 if since is None else time.monotonic() - since)

    def last(self, kind: str) -> Event | None:
        return next((event for event in reversed(self.events) if event["event"] == kind), None)

    def ranking(self) -> list[TrialRecord]:
        """The trials that have a score, best first."""
        scored = [trial for trial in self.trials.values() if trial.reports]
        return sorted(scored, key=lambda trial: -trial.best_report[METRIC])

    def begin(self, settings: dict[str, Any]) -> None:
        self.append("sweep", format=FORMAT_VERSION, id=uuid.uuid4().hex, settings=settings)

    def append(self, kind: str, **fields: Any) -> None:
        event = {"event": kind, "time": time.time(), "spent": round(self.spent, 3), **fields}
        line = json.dumps(event).encode() + b"\n"
        with self.path.open("ab") as file:
            file.truncate(self._size)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._size += len(line)
        self._apply(json.loads(line))
        for listener in self.listeners:
            listener(self.events[-1])

    @contextmanager
    def training(self) -> Iterator[None]:
        """Time inside this block counts against the budget."""
        self._training_since = time.monotonic()
        try:
            yield
        finally:
            self._spent, self._training_since = self.spent, None

    def _apply(self, event: Event) -> None:
        match event["event"]:
            case "proposed":
                number = event["number"]
                self.trials[number] = TrialRecord(number, event["config"], event["origin"])
            case "reported":
                self.trials[event["number"]].reports.append(event["metrics"])
            case "polished":
                self.trials[event["number"]].polishing.append(event["metrics"])
            case "ended":
                trial = self.trials[event["number"]]
                trial.status, trial.reason = event["status"], event["reason"]
        self.events.append(event)
