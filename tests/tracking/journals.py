"""Journals of sweeps that train nothing, and what a store holds of them."""

import math
import random
import sys
import time
from pathlib import Path

from mlflow import MlflowClient

from sweeps.engine import tracking
from sweeps.engine.journal import Journal
from sweeps.engine.tracking import recorder

EPOCHS = 3
SETTINGS = {"dataset": {"digest": "0" * 64}, "seed": 0, "space": {"lr": {"uniform": [0, 1]}}}


def start(out):
    out.mkdir(parents=True, exist_ok=True)
    journal = Journal(out / "journal.jsonl")
    if not journal.events:
        journal.begin(SETTINGS)
    journal.append("started", budget={"trials": 9, "minutes": None}, command="captune", version="1")
    return journal


def step(journal, number):
    """Takes a trial one event further."""
    trial = journal.trials.get(number)
    if trial is None:
        journal.append("proposed", number=number, config={"lr": number / 7}, origin="swarm")
    elif len(trial.reports) < EPOCHS:
        epoch = len(trial.reports) + 1
        metrics = {"epoch": epoch, "val_cider": random.Random(f"{number} {epoch}").random()}
        journal.append("reported", number=number, metrics=metrics)
    elif trial.status == "unfinished":
        journal.append("ended", number=number, status="completed", reason="it ran all its epochs")


def complete(journal, numbers, pause=0):
    for number in numbers:
        for _ in range(EPOCHS + 2):
            step(journal, number)
            time.sleep(pause)


def runs_of(uri, journal):
    """The parent run, and its children in order. Fails if any is there twice."""
    client = MlflowClient(uri)
    experiments = [experiment.experiment_id for experiment in client.search_experiments()]
    runs = client.search_runs(
        experiments, f"tags.`captune.sweep` = '{journal.id}'", max_results=5000
    )
    [parent] = [run for run in runs if "captune.trial" not in run.data.tags]
    children = sorted(
        (run for run in runs if run is not parent), key=lambda r: int(r.data.tags["captune.trial"])
    )
    assert [run.info.run_name for run in children] == [f"trial {n}" for n in sorted(journal.trials)]
    assert all(run.data.tags["mlflow.parentRunId"] == parent.info.run_id for run in children)
    return parent, children


def assert_mirrored(uri, journal):
    client = MlflowClient(uri)
    parent, children = runs_of(uri, journal)
    for run, number in zip(children, sorted(journal.trials), strict=True):
        trial = journal.trials[number]
        history = sorted(
            client.get_metric_history(run.info.run_id, "val_cider"), key=lambda m: m.step
        )
        assert [metric.value for metric in history] == [r["val_cider"] for r in trial.reports]
        assert run.data.params == {name: str(value) for name, value in trial.config.items()}
    assert all(run.info.status != "RUNNING" for run in (parent, *children))
    return parent, children


if __name__ == "__main__":
    recorder.QUIET_WAIT = math.inf  # as in conftest.py
    out, uri, trials, pause = sys.argv[1:]
    journal = start(Path(out))
    print("ready", flush=True)
    sys.stdin.readline()
    with tracking.recording(journal, print, uri):
        complete(journal, range(int(trials)), float(pause))
