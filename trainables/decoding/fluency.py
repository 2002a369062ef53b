"""Tells drafts that read as sentences from those that don't.

It goes by how people used words in the training captions, so it suits any language.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, pairwise

from trainables.vocabulary import Sentence

USES_PER_ENDING = 200  # a word that ends a caption more rarely than this leaves one unfinished
RARER_THAN_CHANCE = 10  # times, for two words that don't belong together
USES_PER_ECHO = 10  # an echo passes if people make it more often than this: "side by side"
_STUTTER = re.compile(r"(?<!\S)(\S+(?: \S+){0,2}) \1(?!\S)")


def stutters(draft: Sentence) -> bool:
    """As in "eating a eating a toy"."""
    return bool(_STUTTER.search(" ".join(draft)))


class Usage:
    def __init__(self, sentences: Sequence[Sentence]) -> None:
        self._words = Counter(chain.from_iterable(sentences))
        self._endings = Counter(sentence[-1] for sentence in sentences if sentence)
        self._pairs = Counter(chain.from_iterable(map(pairwise, sentences)))
        self._echoes = Counter(chain.from_iterable(map(_echoes, sentences)))
        self._total = self._words.total()

    def trails_off(self, draft: Sentence) -> bool:
        """It stops where people all but never do: "a boy is holding a"."""
        return self._words[draft[-1]] > USES_PER_ENDING * (self._endings[draft[-1]] + 0.5)

    def stumbles(self, draft: Sentence) -> bool:
        """It joins words that people keep apart: "watching a in a stadium", "a red and red hat"."""
        return any(map(self._is_odd_pair, pairwise(draft))) or any(
            USES_PER_ECHO * self._echoes[pair] <= self._pairs[pair] for pair in _echoes(draft)
        )

    def _is_odd_pair(self, pair: tuple[str, str]) -> bool:
        # The half lets rare words through: that they never met says nothing.
        by_chance = self._words[pair[0]] * self._words[pair[1]]
        return by_chance > RARER_THAN_CHANCE * (self._pairs[pair] + 0.5) * self._total


def _echoes(words: Sentence) -> Iterator[tuple[str, str]]:
    """The pairs of words that are followed by their first one again."""
    triples = zip(words, words[1:], words[2:], strict=False)
    return ((first, second) for first, second, third in triples if first == third)
