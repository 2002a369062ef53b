"""Joins a trial to Ray Tune."""

import math
import os
import time
from functools import partial
from typing import Any

from ray import tune
from ray.exceptions import RayError

from trainables.encoders.distributed import fetch_features
from trainables.training.job import Job
from trainables.training.settings import METRIC, Settings
from trainables.training.trial import Diverged, Trial, Workbench


class CaptionTrainable(tune.Trainable):
    """Its config holds `number`, `settings`, and the `latest` report of an earlier run, if any.

    A trial saves itself to the job's store at every report, which outlives any one Tune run, so
    Tune's checkpoint need only say how far Tune has heard.

    A result with `failure` ends its trial. One with `storage_error` should end the sweep.
    """

    def setup(  # type: ignore[override]
        self, config: dict[str, Any], job: Job, home_node: str, deadline: float = math.inf
    ) -> None:
        # No two batches have quite the same shape, and kernels for each take up much memory.
        os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "256")
        self._bench = Workbench(job, partial(fetch_features, home_node=home_node))
        self._deadline = deadline
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        self._trial = Trial(self._bench, new_config["number"], Settings(**new_config["settings"]))
        self._to_repeat = new_config.get("latest")  # for the scheduler to decide on afresh
        self._epoch = 0.0
        return True

    def step(self) -> dict[str, Any]:
        no_news = {"epoch": self._epoch, METRIC: math.nan, "done": True}
        if time.time() > self._deadline and (self._epoch or self._trial.number):
            return no_news  # the first trial trains a little in any case, so there is a model
        try:
            report = self._to_repeat or self._trial.advance_past(self._epoch, self._deadline)
        except RayError:
            raise  # Tune starts the trial again
        except OSError as error:
            return no_news | {"storage_error": str(error)}
        except Exception as error:
            return no_news | {"failure": _reason(error)}
        self._to_repeat, self._epoch = None, report["epoch"]
        return {**report, "done": self._epoch >= self._trial.settings.epochs}

    def save_checkpoint(self, checkpoint_dir: str) -> dict[str, float]:
        return {"epoch": self._epoch}

    def load_checkpoint(self, checkpoint: Any) -> None:
        self._to_repeat, self._epoch = None, checkpoint["epoch"]


def _reason(error: Exception) -> str:
    message = str(error).strip().partition("\n")[0]
    if isinstance(error, Diverged):
        return f"diverged: {message}"
    if isinstance(error, MemoryError) or "out of memory" in message or "allocate memory" in message:
        return f"out of memory: {message}"
    return f"{type(error).__name__}: {message}"
