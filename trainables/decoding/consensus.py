"""Chooses the draft that agrees best with what people would probably have said.

That is minimum-risk decoding with CIDEr as the gain. Two kinds of sentence stand in for the
references, and vote: the networks' own samples, and the captions of similar training images.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from trainables.decoding.search import Writer
from trainables.hardware import mixed_precision
from trainables.metrics.cider import Cider, Rarity
from trainables.models.network import CaptionNetwork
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
    neighbours_share: float = 0.5  # of the vote


class Ballot(NamedTuple):
    """One network's drafts for one image. All may win; only the samples vote."""

    beams: list[Words]
    samples: list[Words]


def draft(
    network: CaptionNetwork, activations: Tensor, vocabulary: Vocabulary, decoding: Decoding
) -> list[Ballot]:
    ballots = [Ballot([], []) for _ in activations]
    with torch.no_grad(), mixed_precision(activations.device):
        sight = network.look(activations)
        for direction in range(len(network.cores)):
            writer = Writer(network, sight, direction, decoding.longest, steady=True)
            noise = _fixed_noise(decoding).to(activations.device).expand(-1, len(activations), -1)
            beams = writer.beams(decoding.beams).sentences(vocabulary, direction)
            samples = writer.samples(noise, decoding.temperature).sentences(vocabulary, direction)
            for ballot, its_beams, its_samples in zip(ballots, beams, samples, strict=True):
                ballot.beams.extend(its_beams)
                ballot.samples.extend(its_samples)
    return ballots


def _fixed_noise(decoding: Decoding) -> Tensor:
    """The same for every image, and spread evenly over the samples at each step."""
    # NumPy promises that RandomState's stream never changes, so saved models keep their captions.
    random = np.random.RandomState(0)
    strata = [random.permutation(decoding.samples) for _ in range(decoding.longest)]
    noise = (strata + random.random_sample(np.shape(strata))) / decoding.samples
    return torch.from_numpy(noise).float()[:, None]


@dataclass(frozen=True)
class Memory:
    """Training images' pooled features and captions."""

    features: Tensor  # [images, channels]
    captions: Sequence[Sequence[Sentence]]

    @cached_property
    def rarity(self) -> Rarity:
        return Rarity(self.captions)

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
        return [dict(zip(*row, strict=True)) for row in zip(images.tolist(), shares.tolist(), strict=True)]


def elect(
    ballots: Sequence[Sequence[Ballot]], features: Tensor, memory: Memory, decoding: Decoding
) -> list[Words]:
    """One caption for each image, from every network's ballots, [networks][images]."""
    candidates: list[list[Words]] = []
    voters: list[list[Sentence]] = []
    weights: list[float] = []
    # A small dataset has few look-alikes of any one image.
    neighbours = min(decoding.neighbours, 1 + len(memory.captions) // 100)
    for nearest, *cast in zip(memory.nearest(features, neighbours), *ballots, strict=True):
        samples = [sample for ballot in cast for sample in ballot.samples]
        drafts = chain(*(ballot.beams for ballot in cast), samples)
        candidates.append(list(dict.fromkeys(filter(None, drafts))) or [()])
        blocs: list[tuple[Sequence[Sentence], float]] = [(samples, 1 - decoding.neighbours_share)]
        blocs += [(memory.captions[i], decoding.neighbours_share * nearest[i]) for i in nearest]
        voters.append([voter for bloc, _ in blocs for voter in bloc])
        weights += [share / len(bloc) for bloc, share in blocs for _ in bloc]
    counts = [len(group) for group in candidates]
    scores = Cider(voters, memory.rarity, np.array(weights)).score(
        list(chain.from_iterable(candidates)), np.repeat(np.arange(len(counts)), counts)
    )
    by_image = np.split(scores, np.cumsum(counts)[:-1])
    return [group[votes.argmax()] for group, votes in zip(candidates, by_image, strict=True)]
