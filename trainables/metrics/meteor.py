"""METEOR 1.5, from the jar that pycocoevalcap ships.

pycocoevalcap's wrapper talks to the jar line by line, and hangs when an answer doesn't come.
Here the jar gets all captions at once, and gives the counts that the bootstrap needs too.
"""

import numpy as np

from trainables.metrics.bootstrap import Tally
from trainables.metrics.java import Unavailable, run_java, scorer_folder

# The English parameters of Denkowski and Lavie (2014).
_ALPHA, _BETA, _GAMMA, _DELTA = 0.85, 0.2, 0.6, 0.75
_STAGE_WEIGHTS = np.array([1.0, 0.6, 0.8, 0.6])  # exact, stem, synonym, paraphrase
# The jar's counts. Those in pairs are for the caption, then for the reference.
_LENGTHS, _FUNCTION_WORDS, _STAGES = slice(0, 2), slice(2, 4), slice(4, 20)
_CHUNKS, _MATCHES, _WIDTH = 20, slice(21, 23), 23


def meteor_tally(captions: list[str], references: list[list[str]]) -> Tally:
    """Takes tokenised text, in which `|||` can't occur."""
    lines = [
        " ||| ".join(["SCORE", *theirs, ours]) + "\n"
        for ours, theirs in zip(captions, references, strict=True)
    ]
    jar = scorer_folder("meteor") / "meteor-1.5.jar"
    answer = run_java(
        ["-Xmx2G", "-jar", str(jar), "-", "-", "-stdio", "-l", "en", "-norm"],
        text="".join(lines),
        seconds=120 + sum(map(len, lines)) / 5_000,
    )
    try:
        counts = np.array(answer.split(), dtype=float).reshape(len(lines), _WIDTH)
    except ValueError:
        raise Unavailable(f"Java gave an unexpected answer: {answer[:80]!r}") from None
    # A caption that matches a reference whole counts as having no chunk.
    whole = (counts[:, _MATCHES] == counts[:, _LENGTHS]).all(axis=1) & (counts[:, _CHUNKS] == 1)
    counts[whole, _CHUNKS] = 0
    return Tally(counts, _meteor)


def _meteor(sums: np.ndarray) -> np.ndarray:
    stages = sums[:, _STAGES].reshape(-1, 4, 2, 2)  # [sets, stage, content or function, side]
    matched = np.einsum("nskx,s,k->nx", stages, _STAGE_WEIGHTS, [_DELTA, 1 - _DELTA])
    function_words = sums[:, _FUNCTION_WORDS]
    length = _DELTA * (sums[:, _LENGTHS] - function_words) + (1 - _DELTA) * function_words
    with np.errstate(divide="ignore", invalid="ignore"):
        precision, recall = (matched / length).T
        mean = precision * recall / (_ALPHA * precision + (1 - _ALPHA) * recall)
        fragmentation = sums[:, _CHUNKS] / sums[:, _MATCHES].mean(axis=1)
        return np.nan_to_num(mean * (1 - _GAMMA * fragmentation**_BETA))
