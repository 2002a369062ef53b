"""Numbers the words, or the characters, of the training captions."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

Sentence = Sequence[str]

SPECIAL_TOKENS = ("<pad>", "<start>", "<end>", "<unk>")
PAD, START, END, UNKNOWN = range(len(SPECIAL_TOKENS))
MOST_TOKENS = 20_000


@dataclass(frozen=True)
class Vocabulary:
    tokens: tuple[str, ...]
    characters: bool = False

    @classmethod
    def build(cls, sentences: Sequence[Sentence], characters: bool = False) -> "Vocabulary":
        """Keeps the tokens that are common enough to learn, commonest first."""
        counts = Counter(chain.from_iterable(map(" ".join, sentences) if characters else sentences))
        # Five sightings is the custom for Flickr8k and up. It would leave a small dataset mute.
        least = min(5, 1 + counts.total() // 25_000)
        common = sorted((t for t in counts if counts[t] >= least), key=lambda t: (-counts[t], t))
        return cls((*SPECIAL_TOKENS, *common[:MOST_TOKENS]), characters)

    def __len__(self) -> int:
        return len(self.tokens)

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {token: number for number, token in enumerate(self.tokens)}

    def encode(self, sentence: Sentence) -> list[int]:
        numbers = self._numbers
        return [
            numbers.get(t, UNKNOWN) for t in (" ".join(sentence) if self.characters else sentence)
        ]

    def decode(self, numbers: Iterable[int]) -> tuple[str, ...]:
        """The words, without any special token."""
        tokens = [self.tokens[number] for number in numbers if number > UNKNOWN]
        return tuple("".join(tokens).split() if self.characters else tokens)
