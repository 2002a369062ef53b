"""The text steps of training: lower case, no punctuation, no numbers."""

import re
import unicodedata
from functools import lru_cache

# These follow the scoring tokeniser, so that a generated word can match a reference's.
_CLITICS = ("'s", "n't", "'re", "'ve", "'ll", "'d", "'m")
FUSED_WORDS = ("cannot", "gimme", "gonna", "gotta", "lemme", "wanna")  # split after three letters
_JOINED = re.compile(r"[^ '/&-]+(?:['/&-][^ '/&-]+)*")
_SPELLINGS = {"’": "'", "‐": "-", "‑": "-", "\N{SOFT HYPHEN}": ""}
_JOINERS = "\N{ZERO WIDTH NON-JOINER}\N{ZERO WIDTH JOINER}"  # part of Persian and Indic spelling


def words(caption: str) -> list[str]:
    """`"A dog's 2 T-shirts."` gives `a dog 's t-shirts`. Every alphabet keeps its marks."""
    return [word for chunk in caption.split() for word in _words_of_chunk(chunk)]


def has_words(caption: str) -> bool:
    return any(map(_words_of_chunk, caption.split()))


@lru_cache(maxsize=1 << 17)
def _words_of_chunk(chunk: str) -> tuple[str, ...]:
    text = unicodedata.normalize("NFC", "".join(map(_simplify, chunk.lower())))
    if (alone := text.strip()) in _CLITICS:
        return (alone,)
    parts = (part for word in _JOINED.findall(text) for part in _split_clitics(word))
    return tuple(part for part in parts if _is_word(part))


def _simplify(character: str) -> str:
    if character in _SPELLINGS:
        return _SPELLINGS[character]
    if character in "'/&-" + _JOINERS or unicodedata.category(character)[0] in "LMN":
        return character
    return " "


def _split_clitics(word: str) -> list[str]:
    clitics: list[str] = []
    while clitic := next((c for c in _CLITICS if word.endswith(c) and word != c), None):
        clitics.insert(0, clitic)
        word = word.removesuffix(clitic).rstrip("'/&-")
    return [word[:3], word[3:], *clitics] if word in FUSED_WORDS else [word, *clitics]


def _is_word(part: str) -> bool:
    kinds = {unicodedata.category(character)[0] for character in part}
    return "L" in kinds and "N" not in kinds
