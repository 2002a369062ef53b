"""A comparison's units of work: training one network, and scoring one on the test images."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from sweeps.engine.compare.statistics import Sample, sample_scores
from trainables.decoding.beams import beam_captions
from trainables.encoders.cache import CachedFeatures
from trainables.hardware import best_device
from trainables.metrics.scores import score_captions
from trainables.training.checkpoints import Checkpoint, CheckpointStore
from trainables.training.examples import as_input
from trainables.training.job import Job
from trainables.training.settings import METRIC, Settings
from trainables.training.trial import Workbench


class TestSplit(NamedTuple):
    features: CachedFeatures
    references: Sequence[Sequence[str]]


class Run(NamedTuple):
    job: Job
    settings: Settings
    seed: int
    replayed: bool = False


def train(run: Run, name: str) -> dict[str, Any]:
    """Returns the validation score after each epoch.

    The weights of the best epoch are kept. In a replayed run, so are those of every epoch that was
    the best so far, since a search may stop it at any of them.
    """
    start, settings, store = time.process_time(), run.settings, _store(run.job, name)
    bench = Workbench(run.job)
    trainer = bench.trainer(settings, run.seed)
    curve: list[float] = []
    for epoch in range(1, settings.epochs + 1):
        diverged = not math.isfinite(trainer.train(trainer.batches())["train_loss"])
        score = 0.0 if diverged else bench.validate(trainer.average)[METRIC]
        if score > max(curve, default=-1):
            store.save(epoch, "best", Checkpoint(trainer.average.state_dict(), {}))
            if curve and not run.replayed:
                store.discard(best_epoch(curve), "best")
        curve.append(score)
    return {"config": asdict(settings), "curve": curve, "cpu_seconds": time.process_time() - start}


def best_epoch(curve: Sequence[float]) -> int:
    return 1 + int(np.argmax(curve))


def score_on_test(run: Run, name: str, epoch: int, test: TestSplit) -> Sample:
    """Captions with validation's beam search. Weights that were deleted are trained again."""
    job, device = run.job, best_device()
    trainer = Workbench(job).trainer(run.settings, run.seed)
    network = trainer.average
    if checkpoint := _store(job, name).load(epoch, "best"):
        network.load_state_dict(checkpoint.tensors)
    else:
        while trainer.epoch < epoch:
            trainer.train(trainer.batches())

    def activations(rows: np.ndarray) -> torch.Tensor:
        return as_input(torch.from_numpy(test.features[rows]).to(device))

    longest = job.train.text.longest_draft
    captions = beam_captions(network, activations, len(test.features), job.vocabulary, longest)
    texts = dict(enumerate(map(" ".join, captions)))
    return sample_scores(score_captions(texts, dict(enumerate(test.references)), meteor=False))


def _store(job: Job, name: str) -> CheckpointStore:
    """A run's own folder, in which checkpoints are numbered by epoch."""
    return replace(job.store, location=f"{job.store.location}/{name}")
