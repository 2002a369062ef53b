"""Picks the networks that caption best together, from the best trials of a search.

Every choice here is made on validation images.
"""

import math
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

FINALISTS = 4
CONTENDING = 0.85  # of the best trial's score
LEAST_GAIN = 0.002  # in CIDEr, for which one more network is worth its time


class Member(NamedTuple):
    trial: int
    polished: bool


class Choice(NamedTuple):
    ensemble: Ensemble
    members: list[Member]
    val_captions: list[str]  # of the validation images that it was chosen on


class Finalist(NamedTuple):
    number: int
    settings: Settings
    epoch: float  # of its best report

    @classmethod
    def of(cls, record: TrialRecord) -> Finalist:
        return cls(record.number, Settings(**record.config), record.best_report["epoch"])

    def trial(self, job: Job, home_node: str) -> Trial:
        bench = Workbench(job, partial(fetch_features, home_node=home_node))
        return Trial(bench, self.number, self.settings)


def finalists(ranking: list[TrialRecord]) -> list[TrialRecord]:
    """The best trial first. Polishing and drafting are slow, so those far behind it get neither."""
    least = CONTENDING * ranking[0].best_report[METRIC]
    return [record for record in ranking[:FINALISTS] if record.best_report[METRIC] >= least]


def _draft(
    job: Job, home_node: str, finalist: Finalist, polished: bool, decoding: Decoding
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


def choose_ensemble(
    job: Job, remembered: Remembered, journal: Journal, placement: Placement, encoder: Encoder
) -> Choice:
    """Starts from the best trial's network. Others, and a glossary, join only if they help."""
    decoding = Decoding(job.train.text.longest_draft)
    members = _contenders(journal.ranking())
    task, shared = placement.remote(_draft), (ray.put(job), placement.home_node)
    tasks = [
        task.remote(*shared, Finalist.of(journal.trials[number]), polished, decoding)
        for number, polished in members
    ]
    memory = Memory(_pooled(remembered.part.activations[0]), remembered.references)
    pooled, cider = _pooled(job.val.activations[0]), Cider(job.val_references)
    glossary = _glossary(encoder, remembered)
    drafted = {m: result for m, result in zip(members, ray.get(tasks), strict=True) if result}

    @cache
    def captions(team: tuple[Member, ...], glossary: Glossary | None) -> list[Words]:
        elected = []
        for rows in in_batches(np.arange(len(pooled)), IMAGES_PER_ELECTION):
            ballots = [[drafted[member][1][row] for row in rows] for member in team]
            elected += elect(ballots, pooled[rows], memory, decoding, glossary)
        return elected

    def score(team: list[Member], glossary: Glossary | None) -> float:
        return float(cider.score(captions(tuple(team), glossary)).mean())

    # CLIP reads English, so on other captions its glossary may do harm.
    if glossary and score(members[:1], glossary) < score(members[:1], None) + LEAST_GAIN:
        glossary = None
    team = _grow_team(list(drafted), partial(score, glossary=glossary))
    networks = [drafted[member][0] for member in team]
    ensemble = Ensemble(networks, job.vocabulary, memory, decoding, glossary)
    return Choice(ensemble, team, [" ".join(words) for words in captions(tuple(team), glossary)])


def _glossary(encoder: Encoder, remembered: Remembered) -> Glossary | None:
    if not encoder.text_weights:
        return None
    from trainables.encoders.clip_text import clip_glossary  # slow to import

    return clip_glossary(encoder.text_weights, list(chain.from_iterable(remembered.references)))


def _contenders(ranking: list[TrialRecord]) -> list[Member]:
    """The finalists, then each polished network that comes as close to the best of them."""
    least = CONTENDING * ranking[0].best_report[METRIC]
    polished = [r for r in ranking if any(report[METRIC] >= least for report in r.polishing)]
    return [
        *(Member(record.number, False) for record in finalists(ranking)),
        *(Member(record.number, True) for record in polished),
    ]


def _grow_team(candidates: list[Member], score: Callable[[list[Member]], float]) -> list[Member]:
    team: list[Member] = []
    reached = -math.inf
    for member in candidates:
        if (together := score([*team, member])) >= reached + LEAST_GAIN:
            team, reached = [*team, member], together
    return team


def _pooled(features: Any) -> torch.Tensor:
    return torch.cat([batch[0][:, 0].clone() for batch in in_elections({0: features})])
