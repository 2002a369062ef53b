"""CIDEr-D on arrays of hashed n-grams: pycocoevalcap's scores, fast enough to train on."""

import functools
import hashlib
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from trainables.vocabulary import Sentence

ORDERS = 4
LENGTH_SIGMA = 6.0

_MIXER = np.uint64(0x9E3779B97F4A7C15)
_OWNER_BITS = np.uint64(24)


@functools.lru_cache(maxsize=2**18)
def _word_hash(word: str) -> int:
    return int.from_bytes(hashlib.blake2b(word.encode(), digest_size=8).digest())


def _pair(owners: np.ndarray, hashes: np.ndarray) -> np.ndarray:
    """One sortable key for an n-gram within a sentence or an image."""
    return (owners.astype(np.uint64) << (np.uint64(64) - _OWNER_BITS)) | (hashes >> _OWNER_BITS)


class _Grams(NamedTuple):
    """One entry for each distinct n-gram of each sentence."""

    sentence: np.ndarray
    hash: np.ndarray
    order: np.ndarray  # n − 1
    repeats: np.ndarray


def _grams(sentences: Sequence[Sentence]) -> tuple[_Grams, np.ndarray]:
    """The n-grams, and each sentence's length."""
    lengths = np.fromiter(map(len, sentences), np.int64, len(sentences))
    words = np.fromiter(map(_word_hash, chain.from_iterable(sentences)), np.uint64, lengths.sum())
    owner = np.repeat(np.arange(len(sentences)), lengths)
    rolling, found = words, []
    for n in range(ORDERS):
        if n:
            rolling = rolling[:-1] * _MIXER + words[n:]
        starts = np.flatnonzero(owner[: len(rolling)] == owner[n:])
        found.append((owner[starts], rolling[starts], np.full(len(starts), n)))
    sentence, hashes, order = map(np.concatenate, zip(*found, strict=True))
    _, first, repeats = np.unique(_pair(sentence, hashes), return_index=True, return_counts=True)
    return _Grams(sentence[first], hashes[first], order[first], repeats), lengths


def _flatten(references: Sequence[Sequence[Sentence]]) -> tuple[list[Sentence], np.ndarray]:
    """All the sentences, and the image of each."""
    images = np.repeat(np.arange(len(references)), [len(group) for group in references])
    return list(chain.from_iterable(references)), images


class Rarity:
    """Inverse document frequencies: the fewer images use an n-gram, the more it counts."""

    def __init__(self, references: Sequence[Sequence[Sentence]]) -> None:
        sentences, images = _flatten(references)
        grams, _ = _grams(sentences)
        _, once_an_image = np.unique(_pair(images[grams.sentence], grams.hash), return_index=True)
        hashes, users = np.unique(grams.hash[once_an_image], return_counts=True)
        self._unseen = np.log(len(references))
        # The last entry catches hashes beyond all others.
        self._hashes = np.append(hashes, np.iinfo(np.uint64).max).astype(np.uint64)
        self._values = self._unseen - np.log(np.append(users, 1))

    def __call__(self, hashes: np.ndarray) -> np.ndarray:
        distinct, inverse = np.unique(hashes, return_inverse=True)  # sorted look-ups are quicker
        places = np.searchsorted(self._hashes, distinct)
        return np.where(self._hashes[places] == distinct, self._values[places], self._unseen)[
            inverse
        ]


class Cider:
    """Scores captions against references that are prepared once.

    `weights` gives each reference's share of its image's score, in order; by default they share
    equally. `rarity` by default comes from the references, as in pycocoevalcap.
    """

    def __init__(
        self,
        references: Sequence[Sequence[Sentence]],
        rarity: Rarity | None = None,
        weights: np.ndarray | None = None,
    ) -> None:
        self._rarity = rarity or Rarity(references)
        sentences, images = _flatten(references)
        if weights is None:
            weights = 1 / np.bincount(images)[images]
        grams, lengths = _grams(sentences)
        value, unit = self._vectors(grams)
        keys = _pair(images[grams.sentence], grams.hash)
        length = lengths[grams.sentence]
        # References of one length that use an n-gram equally often reward it alike, so they are
        # merged. With the hundreds that vote in a consensus, that saves most of the matching.
        _, first, merged = np.unique(
            keys + (length * 4096 + grams.repeats).astype(np.uint64) * _MIXER,
            return_index=True,
            return_inverse=True,
        )
        order = np.argsort(keys[first], kind="stable")
        self._share = np.bincount(merged, value * unit * weights[grams.sentence])[order]
        self._keys, self._value, self._length = (a[first[order]] for a in (keys, value, length))

    def score(self, captions: Sequence[Sentence], images: np.ndarray | None = None) -> np.ndarray:
        """Each caption's score. Caption i describes image i, unless `images` says otherwise."""
        grams, lengths = _grams(captions)
        value, unit = self._vectors(grams)
        keys = _pair(grams.sentence if images is None else images[grams.sentence], grams.hash)
        first = np.searchsorted(self._keys, keys)
        matches = np.searchsorted(self._keys, keys, side="right") - first
        ours = np.repeat(np.arange(len(keys)), matches)
        theirs = np.arange(len(ours)) + (first - matches.cumsum() + matches)[ours]
        caption = grams.sentence[ours]
        gap = lengths[caption] - self._length[theirs]
        gain = np.minimum(value[ours], self._value[theirs]) * unit[ours] * self._share[theirs]
        gain *= np.exp(gap * gap / (-2 * LENGTH_SIGMA**2))
        return np.bincount(caption, gain, len(captions)) * (10 / ORDERS)

    def _vectors(self, grams: _Grams) -> tuple[np.ndarray, np.ndarray]:
        """Each entry's tf-idf value, and one over the norm of its sentence's n-grams."""
        value = grams.repeats * self._rarity(grams.hash)
        vector = grams.sentence * ORDERS + grams.order
        norm = np.sqrt(np.bincount(vector, value * value))
        return value, 1 / np.where(norm > 0, norm, 1)[vector]
