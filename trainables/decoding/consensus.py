"""Chooses the draft that agrees best with what people would probably have said.

That is minimum-risk decoding with CIDEr as the gain. Two kinds of sentence stand in for the
references, and vote: the networks' own samples, and the captions of similar training images.
Self-critical networks have a casting vote.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, filterfalse
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from trainables.decoding.fluency import Usage, stutters
from trainables.decoding.glossary import Glossary
from trainables.decoding.prefixes import Tiles
from trainables.decoding.search import Writer
from trainables.hardware import best_device, mixed_precision
from trainables.metrics.cider import Cider, Rarity
from trainables.models.network import CaptionNetwork, Sight
from trainables.training.examples import as_input
from trainables.vocabulary import Sentence, Vocabulary

Words = tuple[str, ...]

NEIGHBOUR_SHARPNESS = 10


@dataclass(frozen=True)
class Decoding:
    longest: int  # tokens
    beams: int = 4  # in each direction, like samples
    samples: int = 32
    temperature: float = 0.8
    neighbours: int = 40
    neighbours_share: float = 0.6  # of the vote
    casting_vote: float = 0.04  # small, since self-critical drafts all say much the same
    glossary_weight: float = 2.0  # CIDEr for each unit of its cosine, if there is a glossary
    finished_only: bool = True  # whether drafts that trail off ("is holding a") are passed over
    fluent_only: bool = True  # and those that stumble ("a red and red hat")


class Ballot(NamedTuple):
    """One network's drafts for one image. Any may win, those that vote too."""

    proposals: list[Words]
    votes: list[Words]  # a self-critical network has none: its proposals share the casting vote


def drafts(
    network: CaptionNetwork, activations: Tensor, vocabulary: Vocabulary, decoding: Decoding
) -> list[Ballot]:
    """A ballot for each image's cached activations. Its neighbours can't affect it."""
    device = best_device()
    # Self-critical training makes good candidates, but its samples no longer resemble people's.
    voting = not network.architecture.self_critical
    noise = _fixed_noise(decoding.longest, decoding.samples if voting else decoding.samples // 4)
    noise = noise.to(device).expand(-1, len(activations), -1)
    ballots = [Ballot([], []) for _ in activations]
    with torch.no_grad(), mixed_precision(device):
        sight = _steady_look(network.to(device), activations.to(device))
        for direction in range(len(network.cores)):
            writer = Writer(network, sight, direction, decoding.longest, steady=True)
            beams = writer.beams(decoding.beams).sentences(vocabulary, direction)
            samples = writer.samples(noise, decoding.temperature if voting else 1)
            drafts = zip(ballots, beams, samples.sentences(vocabulary, direction), strict=True)
            for ballot, its_beams, its_samples in drafts:
                ballot.proposals.extend(its_beams)
                (ballot.votes if voting else ballot.proposals).extend(its_samples)
    return ballots


def _steady_look(network: CaptionNetwork, activations: Tensor) -> Sight:
    size = 64 if activations.is_cuda else 8
    images = torch.arange(len(activations), device=activations.device)
    return Sight(*Tiles(size, size).map(lambda i: network.look(as_input(activations[i])), images))


def _fixed_noise(steps: int, samples: int) -> Tensor:
    """The same for every image, and spread evenly over the samples at each step."""
    # NumPy promises that RandomState's stream never changes, so saved models keep their captions.
    random = np.random.RandomState(0)
    strata = np.array([random.permutation(samples) for _ in range(steps)])
    return torch.from_numpy((strata + random.random_sample(strata.shape)) / samples).float()[
        :, None
    ]


@dataclass(frozen=True)
class Memory:
    """Training images' pooled features and captions."""

    features: Tensor  # [images, channels]
    captions: Sequence[Sequence[Sentence]]

    @cached_property
    def rarity(self) -> Rarity:
        return Rarity(self.captions)

    @cached_property
    def usage(self) -> Usage:
        return Usage(list(chain.from_iterable(self.captions)))

    @cached_property
    def _centre(self) -> Tensor:
        return self.features.double().mean(0)

    @cached_property
    def _directions(self) -> Tensor:
        return F.normalize(self.features.double() - self._centre)

    def nearest(self, features: Tensor, count: int) -> list[dict[int, float]]:
        """Each image's look-alikes, closest first, with shares that add up to one."""
        # In double precision, so that rounding, which varies by batch, changes nothing.
        similarity = F.normalize(features.double() - self._centre) @ self._directions.T
        closest, images = similarity.topk(min(count, len(self.captions)))
        shares = (NEIGHBOUR_SHARPNESS * closest).softmax(1).float()
        return [
            dict(zip(*row, strict=True))
            for row in zip(images.tolist(), shares.tolist(), strict=True)
        ]


def elect(
    ballots: Sequence[Sequence[Ballot]],
    features: Tensor,
    memory: Memory,
    decoding: Decoding,
    glossary: Glossary | None = None,
) -> list[Words]:
    """One caption for each image, from every network's ballots, [networks][images]."""
    candidates: list[list[Words]] = []
    voters: list[list[Sentence]] = []
    weights: list[float] = []
    # A small dataset has few look-alikes of any one image.
    neighbours = min(decoding.neighbours, 1 + len(memory.captions) // 100)
    for nearest, *cast in zip(memory.nearest(features, neighbours), *ballots, strict=True):
        samples = [sample for ballot in cast for sample in ballot.votes]
        proposals = chain(*(ballot.proposals for ballot in cast), samples)
        candidates.append(_presentable(proposals, memory.usage, decoding))
        blocs: list[tuple[Sequence[Sentence], float]] = [(samples, 1 - decoding.neighbours_share)]
        blocs += [(memory.captions[i], decoding.neighbours_share * nearest[i]) for i in nearest]
        polished = [draft for ballot in cast if not ballot.votes for draft in ballot.proposals]
        blocs.append((polished, decoding.casting_vote))
        voters.append([voter for bloc, _ in blocs for voter in bloc])
        weights += [share / len(bloc) for bloc, share in blocs for _ in bloc]
    counts = [len(group) for group in candidates]
    scores = Cider(voters, memory.rarity, np.array(weights)).score(
        list(chain.from_iterable(candidates)), np.repeat(np.arange(len(counts)), counts)
    )
    by_image = np.split(scores, np.cumsum(counts)[:-1])
    if glossary:
        for votes, group, image in zip(by_image, candidates, features, strict=True):
            votes += decoding.glossary_weight * glossary.match(group, image)
    return [group[votes.argmax()] for group, votes in zip(candidates, by_image, strict=True)]


def _presentable(drafts: Iterable[Words], usage: Usage, decoding: Decoding) -> list[Words]:
    """The distinct drafts that read as sentences. A test that none passes is waived."""
    kept = list(dict.fromkeys(filter(None, drafts)))
    kept = [
        draft
        for draft in kept
        if not (stutters(draft) or (decoding.finished_only and usage.trails_off(draft)))
    ] or kept
    if decoding.fluent_only:
        kept = list(filterfalse(usage.stumbles, kept)) or kept
    return kept or [()]
