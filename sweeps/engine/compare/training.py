"""A comparison's units of work: training one network, and scoring one on the test images."""

import math
import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from sweeps.engine.compare.statistics import Sample, sample_scores
from trainables.decoding.search import beam_captions
from trainables.encoders.cache import CachedFeatures
from trainables.hardware import best_device, mixed_precision
from trainables.metrics.scores import score_captions
from trainables.models.network import Architecture, CaptionNetwork
from trainables.training.checkpoints import Checkpoint, CheckpointStore
from trainables.training.examples import as_input, in_batches
from trainables.training.job import Job
from trainables.training.settings import METRIC, Settings
from trainables.training.trainer import Trainer, new_network
from trainables.training.trial import Workbench
from trainables.training.validation import BEAMS, IMAGES_AT_ONCE


class TestSplit(NamedTuple):
    features: CachedFeatures
    references: Sequence[Sequence[str]]


def train(job: Job, name: str, settings: Settings, seed: int, keep_all: bool) -> dict[str, Any]:
    """Returns the validation score after each epoch.

    The weights of the best epoch are kept. With `keep_all`, so are those of every epoch that was
    the best so far, since a search may stop the run at any of them.
    """
    start, bench = time.process_time(), Workbench(job)
    examples, store = bench.examples(job.train, 0), _store(job, name)
    network = new_network(settings, job.decoder, len(job.vocabulary), examples, job.tops[0], seed)
    trainer = Trainer(network, examples, settings, seed)
    curve: list[float] = []
    for epoch in range(1, settings.epochs + 1):
        diverged = not math.isfinite(trainer.train(trainer.batches())["train_loss"])
        score = 0.0 if diverged else bench.validate(trainer.average)[METRIC]
        if score > max(curve, default=-1):
            facts = {"architecture": asdict(network.architecture)}
            store.save(epoch, "best", Checkpoint(trainer.average.state_dict(), facts))
            if curve and not keep_all:
                store.discard(best_epoch(curve), "best")
        curve.append(score)
    return {"config": asdict(settings), "curve": curve, "cpu_seconds": time.process_time() - start}


def best_epoch(curve: Sequence[float]) -> int:
    return 1 + int(np.argmax(curve))


@torch.no_grad()
def score_on_test(job: Job, name: str, epoch: int, test: TestSplit) -> Sample | None:
    """Captions with validation's beam search. None if the weights are gone."""
    checkpoint, device = _store(job, name).load(epoch, "best"), best_device()
    if checkpoint is None:
        return None
    network = CaptionNetwork(Architecture(**checkpoint.facts["architecture"]), job.tops[0])
    network.load_state_dict(checkpoint.tensors)
    network.to(device).eval()
    captions = []
    for rows in in_batches(np.arange(len(test.features)), IMAGES_AT_ONCE):
        with mixed_precision(device):
            sight = network.look(as_input(torch.from_numpy(test.features[rows]).to(device)))
            longest = job.train.text.longest_draft
            captions += beam_captions(network, sight, job.vocabulary, longest, BEAMS)
    texts = dict(enumerate(map(" ".join, captions)))
    return sample_scores(score_captions(texts, dict(enumerate(test.references)), meteor=False))


def _store(job: Job, name: str) -> CheckpointStore:
    """A run's own folder, in which checkpoints are numbered by epoch."""
    return replace(job.store, location=f"{job.store.location}/{name}")
