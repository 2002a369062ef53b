"""What a trial learns from and is judged on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from trainables.hardware import fast_dtype, to_device
from trainables.models.batches import Batch, Captions, make_batch
from trainables.vocabulary import END, PAD, Sentence, Vocabulary

LONGEST_CAPTION = 300  # tokens; training reads no further
GPU_SHARE = 0.1  # of the card's memory that one trial's copy of the features may take


class Rows(Protocol):
    """An array of activations with a row for each image, in memory or in the cache."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Text:
    """Each image's captions as token numbers. Flat arrays, which Ray shares without copying."""

    tokens: np.ndarray
    caption_starts: np.ndarray  # [captions + 1], into tokens
    image_starts: np.ndarray  # [images + 1], into captions

    @classmethod
    def encode(cls, references: Sequence[Sequence[Sentence]], vocabulary: Vocabulary) -> "Text":
        captions = [vocabulary.encode(s)[:LONGEST_CAPTION] for s in chain(*references)]
        return cls(
            np.fromiter(chain.from_iterable(captions), np.int32),
            np.cumsum([0, *map(len, captions)]),
            np.cumsum([0, *map(len, references)]),
        )

    def __len__(self) -> int:
        return len(self.image_starts) - 1

    @property
    def longest_draft(self) -> int:
        """Room for all but the longest hundredth of the captions."""
        return math.ceil(np.quantile(np.diff(self.caption_starts), 0.99)) + 2

    def counts(self, tokens: int) -> np.ndarray:
        """How often each token is a target."""
        counts = np.bincount(self.tokens, minlength=tokens)
        counts[END] = len(self.caption_starts) - 1
        return counts

    def captions(self, images: np.ndarray) -> Captions:
        counts = self.image_starts[images + 1] - self.image_starts[images]
        owners = np.repeat(np.arange(len(images)), counts)
        rows = np.arange(len(owners)) + (self.image_starts[images + 1] - counts.cumsum())[owners]
        starts, ends = self.caption_starts[rows, None], self.caption_starts[rows + 1, None]
        places = starts + np.arange((ends - starts).max())
        tokens = np.where(places < ends, self.tokens.take(places, mode="clip"), PAD)
        return Captions(tokens, owners, np.ones(len(owners)))


class Examples:
    """One split's activations and captions, served to a device."""

    def __init__(self, activations: Rows, text: Text, device: torch.device) -> None:
        self.text, self.device = text, device
        self._activations = activations
        self._resident: Tensor | None = None
        if device.type == "cuda":
            room = GPU_SHARE * torch.cuda.get_device_properties(device).total_memory
            if 2 * math.prod(activations.shape) <= room:
                pieces = np.array_split(np.arange(len(text)), 1 + len(text) // 1024)
                self._resident = torch.cat([self._from_host(piece) for piece in pieces])

    def __len__(self) -> int:
        return len(self.text)

    def activations(self, images: np.ndarray) -> Tensor:
        if self._resident is None:
            return as_input(self._from_host(images))
        return as_input(self._resident[to_device(torch.from_numpy(images), self.device)])

    def batch(self, images: np.ndarray, directions: int) -> Batch:
        captions = self.text.captions(images)
        return make_batch([captions, captions.reversed()][:directions], len(images), self.device)

    def _from_host(self, images: np.ndarray) -> Tensor:
        return to_device(torch.from_numpy(self._activations[images]), self.device)


def as_input(activations: Tensor) -> Tensor:
    """Cached activations in the precision and layout that their device works fastest in."""
    layout = torch.channels_last if activations.ndim == 4 else torch.preserve_format
    return activations.to(fast_dtype(activations.device), memory_format=layout)


def in_batches(images: np.ndarray, size: int) -> list[np.ndarray]:
    return [images[start : start + size] for start in range(0, len(images), size)]
