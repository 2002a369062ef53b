"""Captioners that train nothing, to show how much of a score is the model's doing."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from trainables.decoding.consensus import Memory
from trainables.decoding.ensemble import in_elections
from trainables.metrics.cider import Cider
from trainables.training.examples import Rows
from trainables.vocabulary import Sentence

CONSTANT_CANDIDATES = 500
NEIGHBOURS = 20


def constant_sentence(memory: Memory) -> str:
    """The training caption that agrees best with the others, from an even sample of them."""
    captions = list(chain.from_iterable(memory.captions))
    return _most_agreed([captions[:: max(1, len(captions) // CONSTANT_CANDIDATES)]], memory)[0]


def nearest_neighbour(memory: Memory, features: Rows) -> list[str]:
    """For each image, the most typical caption of the training images that look most like it."""
    count = min(NEIGHBOURS, 1 + len(memory.captions) // 100)  # a small set has few look-alikes
    captions = []
    for batch in in_elections({0: features}):
        pools = [
            [caption for image in nearest for caption in memory.captions[image]]
            for nearest in memory.nearest(batch[0][:, 0], count)
        ]
        captions += _most_agreed(pools, memory)
    return captions


def _most_agreed(pools: Sequence[Sequence[Sentence]], memory: Memory) -> list[str]:
    sizes = [len(pool) for pool in pools]
    scores = Cider(pools, memory.rarity).score(
        list(chain.from_iterable(pools)), np.repeat(np.arange(len(pools)), sizes)
    )
    by_pool = np.split(scores, np.cumsum(sizes)[:-1])
    return [" ".join(pool[int(votes.argmax())]) for pool, votes in zip(pools, by_pool, strict=True)]
