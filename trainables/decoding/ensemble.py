"""One or more networks that caption encoded images by consensus."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from trainables.decoding.consensus import Decoding, Memory, Words, drafts, elect
from trainables.decoding.glossary import Glossary
from trainables.models.network import CaptionNetwork
from trainables.training.examples import Rows, in_batches
from trainables.vocabulary import Vocabulary

IMAGES_PER_ELECTION = 64


def in_elections(activations: Mapping[int, Rows]) -> Iterator[dict[int, Tensor]]:
    """Cached activations, by depth, a few images at a time."""
    count = next(iter(activations.values())).shape[0]
    for rows in in_batches(np.arange(count), IMAGES_PER_ELECTION):
        yield {depth: torch.from_numpy(values[rows]) for depth, values in activations.items()}


@dataclass(frozen=True)
class Ensemble:
    networks: Sequence[CaptionNetwork]
    vocabulary: Vocabulary
    memory: Memory
    decoding: Decoding
    glossary: Glossary | None = None

    @property
    def depths(self) -> set[int]:
        """The encoder's activations that it needs."""
        return {0, *(network.architecture.tuned_blocks for network in self.networks)}

    def caption(self, activations: Mapping[int, Tensor]) -> list[Words]:
        ballots = [
            drafts(n, activations[n.architecture.tuned_blocks], self.vocabulary, self.decoding)
            for n in self.networks
        ]
        return elect(ballots, activations[0][:, 0], self.memory, self.decoding, self.glossary)
