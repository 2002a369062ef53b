"""After the search: polishes the best trials, and picks the networks that caption best together.

Every choice here is made on validation images.
"""

import math
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import ray
import torch

from sweeps.engine.journal import Journal, TrialRecord
from sweeps.engine.placement import Placement
from trainables.decoding.consensus import Ballot, Decoding, Memory, Words, drafts, elect
from trainables.decoding.ensemble import IMAGES_PER_ELECTION, Ensemble, in_elections
from trainables.decoding.glossary import Glossary
from trainables.encoders.distributed import fetch_features
from trainables.encoders.encoder import Encoder
from trainables.metrics.cider import Cider
from trainables.models.network import CaptionNetwork
from trainables.training.examples import in_batches
from trainables.training.job import Job, Remembered
from trainables.training.settings import METRIC, Settings
from trainables.training.trial import Trial, Workbench

FINALISTS = 3
POLISHED = 2
POLISHING_EPOCHS = 4  # without a time budget
PATIENCE = 4  # rounds of polishing with no gain
CONTENDING = 0.85  # of the best trial's score
LEAST_GAIN = 0.002  # in CIDEr, for which one more network is worth its time


class Member(NamedTuple):
    trial: int
    polished: bool


class Choice(NamedTuple):
    ensemble: Ensemble
    members: list[Member]
    val_captions: list[str]  # of the validation images that it was chosen on


class _Finalist(NamedTuple):
    number: int
    settings: Settings
    epoch: float  # of its best report

    @classmethod
    def of(cls, record: TrialRecord) -> _Finalist:
        return cls(record.number, Settings(**record.config), record.best_report["epoch"])

    def trial(self, job: Job, home_node: str) -> Trial:
        bench = Workbench(job, partial(fetch_features, home_node=home_node))
        return Trial(bench, self.number, self.settings)


def _polish(
    job: Job, home_node: str, finalist: _Finalist, remembered: Remembered, deadline: float
) -> dict[str, float]:
    return finalist.trial(job, home_node).polish(finalist.epoch, remembered, deadline)


def _draft(
    job: Job, home_node: str, finalist: _Finalist, polished: bool, decoding: Decoding
) -> tuple[CaptionNetwork, list[Ballot]] | None:
    trial, depth = finalist.trial(job, home_node), finalist.settings.tuned_blocks
    network = (trial.polished_network if polished else trial.best_network)(finalist.epoch)
    if network is None:
        return None
    fetch_features(job.val.activations[depth], home_node)
    ballots = []
    for batch in in_elections({depth: job.val.activations[depth]}):
        ballots += drafts(network, batch[depth], job.vocabulary, decoding)
    return network.cpu(), ballots


def polish(
    job: Job, remembered: Remembered, journal: Journal, placement: Placement, seconds: float | None
) -> None:
    """Self-critical training, a round at a time, until the sweep has spent `seconds` in all."""
    deadline = math.inf if seconds is None else time.time() + seconds - journal.spent
    count = POLISHED if seconds is None else min(POLISHED, placement.slots)
    task, shared = placement.remote(_polish), (ray.put(job), placement.home_node)
    shared_memory = ray.put(remembered)
    running: dict[Any, TrialRecord] = {}

    def go_on(record: TrialRecord) -> None:
        finalist = _Finalist.of(record)
        scores = [r[METRIC] for r in record.polishing if r["from_epoch"] == finalist.epoch]
        stalled = len(scores) > PATIENCE and max(scores[-PATIENCE:]) <= max(scores[:-PATIENCE])
        enough = seconds is None and len(scores) >= min(POLISHING_EPOCHS, record.epochs_run / 2)
        if not (stalled or enough or time.time() > deadline):
            running[task.remote(*shared, finalist, shared_memory, deadline)] = record

    for record in journal.ranking()[:count]:
        go_on(record)
    while running:
        [done], _ = ray.wait(list(running))
        record = running.pop(done)
        metrics = ray.get(done) | {"from_epoch": record.best_report["epoch"]}
        journal.append("polished", number=record.number, metrics=metrics)
        go_on(record)


def choose_ensemble(
    job: Job, remembered: Remembered, journal: Journal, placement: Placement, encoder: Encoder
) -> Choice:
    """Starts from the best trial's network. Others, and a glossary, join only if they help."""
    decoding = Decoding(job.train.text.longest_draft)
    members = _contenders(journal.ranking())
    task, shared = placement.remote(_draft), (ray.put(job), placement.home_node)
    tasks = [
        task.remote(*shared, _Finalist.of(journal.trials[number]), polished, decoding)
        for number, polished in members
    ]
    memory = Memory(_pooled(remembered.part.activations[0]), remembered.references)
    pooled, cider = _pooled(job.val.activations[0]), Cider(job.val_references)
    offered = _glossary(encoder, remembered)
    drafted = {m: result for m, result in zip(members, ray.get(tasks), strict=True) if result}

    @cache
    def captions(team: tuple[Member, ...], glossed: bool) -> list[Words]:
        elected = []
        for rows in in_batches(np.arange(len(pooled)), IMAGES_PER_ELECTION):
            ballots = [[drafted[member][1][row] for row in rows] for member in team]
            elected += elect(ballots, pooled[rows], memory, decoding, offered if glossed else None)
        return elected

    def score(team: list[Member], glossed: bool) -> float:
        return float(cider.score(captions(tuple(team), glossed)).mean())

    # CLIP reads English, so on other captions its glossary may do harm.
    first = list(drafted)[:1]
    glossed = bool(offered) and score(first, True) >= score(first, False) + LEAST_GAIN
    team = _grow_team(list(drafted), lambda team: score(team, glossed))
    networks = [drafted[member][0] for member in team]
    ensemble = Ensemble(networks, job.vocabulary, memory, decoding, offered if glossed else None)
    return Choice(ensemble, team, [" ".join(words) for words in captions(tuple(team), glossed)])


def _glossary(encoder: Encoder, remembered: Remembered) -> Glossary | None:
    if not encoder.text_weights:
        return None
    from trainables.encoders.clip_text import clip_glossary  # slow to import

    return clip_glossary(encoder.text_weights, list(chain.from_iterable(remembered.references)))


def _contenders(ranking: list[TrialRecord]) -> list[Member]:
    """The best trial first. Drafting is slow, so networks far behind it aren't tried."""
    scores = {Member(r.number, False): r.best_report[METRIC] for r in ranking[:FINALISTS]}
    for record in ranking:
        if record.polishing:
            scores[Member(record.number, True)] = max(r[METRIC] for r in record.polishing)
    least = CONTENDING * ranking[0].best_report[METRIC]
    return [member for member, score in scores.items() if score >= least]


def _grow_team(candidates: list[Member], score: Callable[[list[Member]], float]) -> list[Member]:
    team: list[Member] = []
    reached = -math.inf
    for member in candidates:
        if (together := score([*team, member])) >= reached + LEAST_GAIN:
            team, reached = [*team, member], together
    return team


def _pooled(features: Any) -> torch.Tensor:
    return torch.cat([batch[0][:, 0].clone() for batch in in_elections({0: features})])
