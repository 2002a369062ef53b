"""Everything that a sweep's trials share, and that a worker needs in place of the dataset."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import numpy as np
from torch import nn

from trainables.data.dataset import Dataset
from trainables.data.text import words
from trainables.encoders.cache import CachedFeatures, FeatureCache
from trainables.encoders.encoder import Encoder
from trainables.errors import UserError
from trainables.metrics.tokenizer import tokenize
from trainables.models.decoders import DECODERS
from trainables.training.checkpoints import CheckpointStore
from trainables.training.examples import Text
from trainables.vocabulary import SPECIAL_TOKENS, Sentence, Vocabulary

MOST_VALIDATION_IMAGES = 1_000  # for choosing; final scores use the whole split
MOST_REMEMBERED_IMAGES = 20_000  # for consensus and self-critical training
IMAGES_PER_REPORT = 8_000

References = Sequence[Sequence[Sentence]]


class Part(NamedTuple):
    """Some images of one split."""

    activations: Mapping[int, CachedFeatures]  # by depth
    text: Text


@dataclass(frozen=True)
class Job:
    decoder: str
    seed: int
    vocabulary: Vocabulary
    train: Part
    val: Part
    val_references: References
    tops: Mapping[int, nn.Module]  # by depth: the encoder's blocks above it
    store: CheckpointStore

    @property
    def reports_per_epoch(self) -> int:
        """On a large dataset, an epoch is too long to wait before judging a trial."""
        return max(1, round(len(self.train.text) / IMAGES_PER_REPORT))


class Remembered(NamedTuple):
    """The training images that the last stages need as words, which trials needn't carry."""

    part: Part
    references: References


def prepare_job(
    dataset: Dataset,
    encoder: Encoder,
    caches: Mapping[int, FeatureCache],
    *,
    decoder: str,
    seed: int,
    store: CheckpointStore,
) -> tuple[Job, Remembered]:
    """The test split plays no part in this."""
    train, val = dataset.split("train"), dataset.split("val")
    sentences = [[words(caption) for caption in group] for group in train.captions]
    vocabulary = Vocabulary.build(list(chain(*sentences)), DECODERS[decoder].characters)
    if len(vocabulary) == len(SPECIAL_TOKENS):
        raise UserError("The training captions hold no words, only numbers and punctuation.")

    def part(split: Dataset, rows: Sequence[int], references: References) -> Part:
        digests = [split.digests[row] for row in rows]
        activations = {depth: cache.features(digests) for depth, cache in caches.items()}
        return Part(activations, Text.encode(references, vocabulary))

    judged = _spread(len(val), MOST_VALIDATION_IMAGES)
    job = Job(
        decoder,
        seed,
        vocabulary,
        train=part(train, range(len(train)), sentences),
        val=part(val, judged, [[words(c) for c in val.captions[row]] for row in judged]),
        val_references=[[tokenize(c) for c in val.captions[row]] for row in judged],
        tops={depth: encoder.top(depth) for depth in caches},
        store=store,
    )
    kept = _spread(len(train), MOST_REMEMBERED_IMAGES)
    references = [sentences[row] for row in kept]
    return job, Remembered(part(train, kept, references), references)


def _spread(count: int, most: int) -> list[int]:
    return np.linspace(0, count, min(count, most), endpoint=False, dtype=int).tolist()
