"""Tells how well a draft's words suit an image, by CLIP's own idea of what each word looks like."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, chain

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from trainables.vocabulary import SPECIAL_TOKENS, Sentence, Vocabulary


@dataclass(frozen=True, eq=False)
class Glossary:
    """A sum of word vectors stands in for CLIP's text encoder, which a model then needn't run."""

    words: Sequence[str]
    vectors: Tensor  # [words, width]: longer for rarer words
    projection: Tensor  # [channels, width]: takes an image's pooled features to the same space

    @classmethod
    def build(
        cls, captions: Sequence[Sentence], embed: Callable[[list[str]], Tensor], projection: Tensor
    ) -> "Glossary":
        words = Vocabulary.build(captions).tokens[len(SPECIAL_TOKENS) :]
        users = Counter(chain.from_iterable(map(set, captions)))
        rarity = torch.tensor([len(captions) / users[word] for word in words]).log()
        vectors = F.normalize(embed([f"a photo of {word}" for word in words]))
        return cls(words, (vectors - vectors.mean(0)) * rarity[:, None], projection)

    @cached_property
    def _rows(self) -> dict[str, int]:
        return {word: row for row, word in enumerate(self.words)}

    def match(self, drafts: Sequence[Sentence], features: Tensor) -> np.ndarray:
        """Each draft's cosine similarity to one image. A word said twice counts once."""
        bags = [sorted({self._rows[w] for w in draft if w in self._rows}) for draft in drafts]
        rows = torch.tensor(list(chain.from_iterable(bags)), dtype=torch.int64)
        starts = torch.tensor([0, *accumulate(map(len, bags[:-1]))])
        meanings = F.embedding_bag(rows, self.vectors, starts, mode="sum")
        return F.cosine_similarity(meanings, features[None].float() @ self.projection).numpy()
