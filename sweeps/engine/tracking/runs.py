"""What MLflow should show for each event of the journal."""

import math
from dataclasses import dataclass, field
from typing import Any

from mlflow.entities import Metric

from sweeps.engine.journal import Event
from sweeps.engine.redaction import without_logins
from trainables.training.settings import METRIC

SWEEP, TRIAL = "captune.sweep", "captune.trial"  # the tags that a run is known by
BEST = f"best_{METRIC}"


@dataclass
class Run:
    """The state that a run should be in. Its metrics only grow."""

    name: str
    start: int  # in milliseconds, as are all of MLflow's times
    params: dict[str, str]
    tags: dict[str, str]
    metrics: list[Metric] = field(default_factory=list)
    status: str = "RUNNING"
    end: int = 0
    steps: dict[str, int] = field(default_factory=dict)
    best: float = -math.inf


class Runs:
    """Folds events into runs: the sweep's under the key None, and each trial's under its number."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.all: dict[int | None, Run] = {}
        self.changed: dict[int | None, None] = {}  # a set that keeps its order
        self._open: set[int] = set()

    def apply(self, event: Event) -> None:
        time = round(1000 * event["time"])
        match event["event"]:
            case "sweep":
                self.all[None] = Run(self._name, time, _sweep_params(event["settings"]), {})
                self._touch(None, time)
            case "started":
                budget = ", ".join(f"{n:g} {unit}" for unit, n in event["budget"].items() if n)
                self._touch(None, time).tags |= {
                    "budget": budget,
                    "command": without_logins(event["command"]),
                    "code_version": event["version"],
                    "mlflow.source.name": f"captune {event['version']}",
                }
                self._set_open("RUNNING", "unfinished", "it is training or paused", time)
            case "proposed":
                number = event["number"]
                params = {name: str(value) for name, value in event["config"].items()}
                tags = {"origin": event["origin"], "status": "unfinished"}
                self.all[number] = Run(f"trial {number}", time, params, tags)
                self._open.add(number)
                self._touch(number, time)
            case "reported":
                self._report(event, "", time)
            case "polished":
                self._report(event, "self_critical/", time)
            case "ended":
                trial = self._touch(event["number"], time)
                trial.status = "FAILED" if event["status"] == "failed" else "FINISHED"
                trial.tags |= {"status": event["status"], "reason": event["reason"]}
                self._open.discard(event["number"])
            case "finished":
                self._set_open("FINISHED", "stopped", "the time ran out", time)

    def cut_short(self, status: str) -> None:
        """Ends whatever is still running, with `status` for the sweep itself."""
        if (sweep := self.all[None]).status == "RUNNING":
            self._set_open("KILLED", "unfinished", "the sweep was interrupted", sweep.end)
            sweep.status = status

    def _set_open(self, run_status: str, status: str, reason: str, time: int) -> None:
        self._touch(None, time).status = run_status
        for number in sorted(self._open):
            self.changed[number] = None
            self.all[number].status = run_status
            self.all[number].tags |= {"status": status, "reason": reason}

    def _report(self, event: Event, prefix: str, time: int) -> None:
        trial, sweep = self._touch(event["number"], time), self._touch(None, time)
        step = trial.steps[prefix] = trial.steps.get(prefix, 0) + 1
        metrics, seconds = event["metrics"], round(event["spent"])
        trial.metrics += [Metric(prefix + k, value, time, step) for k, value in metrics.items()]
        if prefix:
            return
        trial.best = max(trial.best, metrics[METRIC])
        trial.metrics.append(Metric(BEST, trial.best, time, step))
        if trial.best > sweep.best:
            sweep.best = trial.best
            sweep.tags |= {f"best.{name}": value for name, value in trial.params.items()}
            sweep.tags["best.trial"] = str(event["number"])
        if trial.best == sweep.best or seconds > sweep.steps.get("seconds", -1):
            sweep.steps["seconds"] = seconds
            sweep.metrics.append(Metric(f"{BEST}_by_training_second", sweep.best, time, seconds))

    def _touch(self, key: int | None, time: int) -> Run:
        self.changed[key] = None
        self.all[key].end = time
        return self.all[key]


def _sweep_params(settings: dict[str, Any]) -> dict[str, str]:
    plain = {name: v for name, v in settings.items() if v is not None and not isinstance(v, dict)}
    space = {f"space.{name}": _in_words(domain) for name, domain in settings["space"].items()}
    params = {"dataset_digest": settings["dataset"]["digest"], **plain, **space}
    return {name: str(value) for name, value in params.items()}


def _in_words(domain: Any) -> str:
    if not isinstance(domain, dict):
        return str(domain)
    return ", ".join(f"{kind} {value}" for kind, value in domain.items())
