"""The search stage: Ray Tune runs the trials, and the journal hears of everything."""

import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray import tune
from ray.air.execution._internal.actor_manager import RayActorManager
from ray.exceptions import OutOfMemoryError, RayActorError
from ray.tune.experiment import Trial
from ray.tune.search import ConcurrencyLimiter, Searcher

from sweeps.engine.journal import Journal, TrialRecord
from sweeps.engine.placement import Placement
from sweeps.engine.searching import JournalledSearch, make_scheduler, make_searcher
from sweeps.engine.space import Config
from sweeps.engine.sweep import Sweep
from trainables.errors import UserError
from trainables.training.checkpoints import TUNE_FOLDER, CheckpointStore
from trainables.training.job import Job
from trainables.training.tune_trainable import CaptionTrainable

KEPT_TRIALS = 6  # whose best weights are kept, for the last stages to choose from
RESTARTS = 3  # of a trial whose process or node dies
HOPELESS_FAILURES = 8  # with no trial scored by then, a sweep gives up


class Recorder(tune.Callback):
    """Journals results and endings, and discards the checkpoints that nothing will need."""

    def __init__(self, journal: Journal, store: CheckpointStore, deadline: float) -> None:
        self._journal, self._store, self._deadline = journal, store, deadline
        self._kept = [trial for trial in journal.ranking() if trial.status != "unfinished"][
            :KEPT_TRIALS
        ]

    def on_trial_result(self, trial: Trial, result: dict[str, Any], **info: Any) -> None:  # type: ignore[override]
        record = self._journal.trials[trial.config["number"]]
        if "storage_error" in result:
            raise UserError(
                f"Trial {record.number} couldn't use its files: {result['storage_error']}\n"
                "Put that right (is the disk full?), and run the same command again."
            )
        if "failure" in result:
            self._end(record, "failed", result["failure"])
        elif result["epoch"] > record.epochs_run:
            ours = [key for key in result if key == "epoch" or key.startswith(("train_", "val_"))]
            self._journal.append(
                "reported", number=record.number, metrics={k: result[k] for k in ours}
            )

    def on_trial_complete(self, trial: Trial, **info: Any) -> None:  # type: ignore[override]
        record = self._journal.trials[trial.config["number"]]
        if record.epochs_run >= record.config["epochs"]:
            self._end(record, "completed", "it ran all its epochs")
        elif time.time() < self._deadline:  # else it stays unfinished, for a larger budget
            self._end(record, "stopped", "other trials were more promising")

    def on_trial_error(self, trial: Trial, **info: Any) -> None:  # type: ignore[override]
        # `get_error` looks in storage, which Tune hasn't copied this file to yet.
        lines = Path(trial.error_file).read_text().strip().splitlines()
        cause = "out of memory" if "memory" in str(lines) else lines[-1]
        record = self._journal.trials[trial.config["number"]]
        self._end(record, "failed", f"its process died {RESTARTS + 1} times: {cause}")

    def _end(self, record: TrialRecord, status: str, reason: str) -> None:
        if record.status != "unfinished":
            return
        self._journal.append("ended", number=record.number, status=status, reason=reason)
        self._store.discard(record.number, "state")
        self._kept.append(record)
        self._kept.sort(key=lambda trial: -(trial.score or 0))
        if len(self._kept) > KEPT_TRIALS:
            self._store.discard(self._kept.pop().number, "best")


def search(
    sweep: Sweep,
    space: Config,
    first: Config,
    job: Job,
    journal: Journal,
    placement: Placement,
    seconds: float | None,
    trainable: type[tune.Trainable] = CaptionTrainable,
) -> None:
    """Runs trials until the budget's trials are done, or the sweep has spent `seconds` in all."""
    deadline = math.inf if seconds is None else time.time() + seconds - journal.spent
    tried = journal.trials.values()

    def is_over() -> bool:
        if any(trial.reports for trial in tried):
            return time.time() > deadline
        return sum(trial.status == "failed" for trial in tried) >= HOPELESS_FAILURES or (
            bool(tried) and time.time() > deadline
        )

    if seconds is not None and not any(trial.reports for trial in tried):
        seconds = max(seconds, journal.spent + 1)
    searcher = make_searcher(sweep, space, first, journal, seconds)
    search_alg: Searcher = JournalledSearch(searcher, journal, sweep.budget["trials"], is_over)
    if placement.most_trials and not searcher.set_max_concurrency(placement.most_trials):
        search_alg = ConcurrencyLimiter(search_alg, placement.most_trials)
    parameters = {"job": job, "home_node": placement.home_node, "deadline": deadline}
    placed = tune.with_resources(
        tune.with_parameters(trainable, **parameters), placement.trial_resources
    )
    tune_config = tune.TuneConfig(
        search_alg=search_alg,
        scheduler=make_scheduler(sweep, space, journal, 1 / job.reports_per_epoch),
        num_samples=-1,
        reuse_actors=True,
        trial_dirname_creator=lambda trial: trial.trial_id,
    )
    run_config = tune.RunConfig(
        name=TUNE_FOLDER,
        storage_path=job.store.location,
        callbacks=[Recorder(journal, job.store, deadline)],
        failure_config=tune.FailureConfig(max_failures=RESTARTS),
        checkpoint_config=tune.CheckpointConfig(num_to_keep=1, checkpoint_at_end=False),
        verbose=0,
    )
    try:
        with _quiet_tune(placement), _memory_kills_as_deaths():
            tune.Tuner(placed, tune_config=tune_config, run_config=run_config).fit()
    except tune.TuneError as error:  # what a callback raises comes back inside a traceback
        if isinstance(error.__context__, UserError | OSError):
            raise error.__context__ from None
        raise
    if not journal.ranking():
        reasons = dict.fromkeys(trial.reason for trial in tried if trial.reason)
        raise UserError(
            f"All {len(tried)} trials failed, so there is no model. The first: "
            f"{next(iter(reasons), 'it ran out of time')}\n"
            f"Change the search space, and use another --out. The rest are in {journal.path}."
        )


def _memory_kills_as_deaths() -> AbstractContextManager[Any]:
    """Tune ends the whole search when Ray kills a trial to free memory. Restart that trial."""
    handle_failure = RayActorManager._actor_task_failed

    def translate(manager: RayActorManager, tracked_actor_task: Any, exception: Exception) -> None:
        if isinstance(exception, OutOfMemoryError):
            exception = RayActorError(error_msg="out of memory")
        handle_failure(manager, tracked_actor_task, exception)

    return patch.object(RayActorManager, "_actor_task_failed", translate)


@contextmanager
def _quiet_tune(placement: Placement) -> Iterator[None]:
    """Undone afterwards, or the program's own Tuners would log nothing."""
    variables = {
        "TUNE_MAX_PENDING_TRIALS_PG": str(placement.pending_trials),
        "TUNE_DISABLE_SIGINT_HANDLER": "1",  # the journal is always up to date, so just stop
        "TUNE_GLOBAL_CHECKPOINT_S": str(10**9),  # Tune's own snapshots are never read
        "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
        "TUNE_WARN_EXCESSIVE_EXPERIMENT_CHECKPOINT_SYNC_THRESHOLD_S": "0",
        "RAY_AIR_NEW_OUTPUT": "0",
    }
    with ExitStack() as undo:
        # Not `patch.dict`, which empties the environment for a moment under other threads.
        for name, value in variables.items():
            if name in os.environ:
                undo.callback(os.environ.update, {name: os.environ[name]})
            undo.callback(os.environ.pop, name, None)
            os.environ[name] = value
        for logger in map(logging.getLogger, ("ray", "ray.tune", "ray.train", "ray.air")):
            undo.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


def tidy(store: CheckpointStore, journal: Journal) -> None:
    """Leaves only what a larger budget would want most. The rest can be trained again."""
    for trial in journal.ranking()[KEPT_TRIALS:]:
        if trial.status == "unfinished":
            store.discard(trial.number, "state")
            store.discard(trial.number, "best")
    store.clear_leftovers()
