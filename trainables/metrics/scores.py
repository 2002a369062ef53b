"""The scores that papers report, from pycocoevalcap's scorers, with their uncertainty."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from pycocoevalcap.bleu.bleu_scorer import cook_refs, cook_test
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.rouge.rouge import Rouge

from trainables.errors import UserError
from trainables.metrics import bootstrap
from trainables.metrics.bootstrap import Tally
from trainables.metrics.java import Unavailable
from trainables.metrics.meteor import meteor_tally
from trainables.metrics.spice import spice_tally
from trainables.metrics.tokenizer import tokenize

METRICS = ("Bleu_1", "Bleu_2", "Bleu_3", "Bleu_4", "METEOR", "ROUGE_L", "CIDEr", "SPICE")
ImageId = int | str


@dataclass(frozen=True)
class Scores:
    """One system's scores, on pycocoevalcap's scale (0.467, not 46.7)."""

    ids: list[ImageId]
    tallies: dict[str, Tally] = field(repr=False)
    reasons: dict[str, str]  # why each missing metric didn't run

    @cached_property
    def values(self) -> dict[str, float | None]:
        return {m: self.tallies[m].value() if m in self.tallies else None for m in METRICS}

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        """95% bootstrap intervals. One image has none."""
        if len(self.ids) < 2:
            return {}
        return bootstrap.intervals(self._tallies_of(sorted(self.ids, key=str)))

    @cached_property
    def per_image(self) -> dict[str, list[float]]:
        return {metric: tally.per_image() for metric, tally in self.tallies.items()}

    def subset(self, ids: Iterable[ImageId]) -> "Scores":
        """The scores of some of the images. CIDEr keeps the whole set's n-gram weights."""
        chosen = list(ids)
        return Scores(chosen, self._tallies_of(chosen), self.reasons)

    def as_json(self) -> dict[str, Any]:
        details = {"images": len(self.ids), "intervals": self.intervals, "reasons": self.reasons}
        return {**self.values, **details}

    def _tallies_of(self, ids: list[ImageId]) -> dict[str, Tally]:
        row_of = {image: row for row, image in enumerate(self.ids)}
        rows = [row_of[image] for image in ids]
        return {m: self.tallies[m].take(rows) for m in METRICS if m in self.tallies}


@dataclass(frozen=True)
class Difference:
    """The first system's score minus the second's."""

    value: float
    interval: tuple[float, float]
    p_value: float


def score_captions(
    captions: Mapping[Any, str],
    references: Mapping[Any, Sequence[str]],
    *,
    meteor: bool = True,
    spice: bool = False,
) -> Scores:
    """Scores one raw caption per image. References of other images play no part."""
    if not captions:
        raise UserError("There are no captions to score.")
    if unknown := [image for image in captions if not references.get(image)]:
        raise UserError(f"There are no reference captions for image {unknown[0]!r}.")
    ours = [" ".join(tokenize(caption)) for caption in captions.values()]
    theirs = [[" ".join(tokenize(text)) for text in references[image]] for image in captions]

    tallies = _bleu_tallies(ours, theirs)
    reasons = {}
    for metric, wanted, tally in (
        ("METEOR", meteor, meteor_tally),
        ("ROUGE_L", True, partial(_mean_tally, Rouge())),
        ("CIDEr", True, _cider_tally),
        ("SPICE", spice, spice_tally),
    ):
        try:
            if not wanted:
                raise Unavailable("not asked for")
            tallies[metric] = tally(ours, theirs)
        except Unavailable as reason:
            reasons[metric] = str(reason)
    return Scores(list(captions), tallies, reasons)


def check_paired(first: Collection[ImageId], second: Collection[ImageId]) -> None:
    if unshared := set(first) ^ set(second):
        raise UserError(
            f"A paired test needs captions of the same images, but only one system has "
            f"{min(unshared, key=str)!r} ({len(unshared)} such in all)."
        )
    if len(first) < 2:
        raise UserError("A paired test needs captions of at least two images.")


def paired_test(first: Scores, second: Scores) -> dict[str, Difference]:
    """Compares two systems image by image, on each metric that both have."""
    check_paired(first.ids, second.ids)
    ids = sorted(first.ids, key=str)
    theirs = second._tallies_of(ids)
    ours = {metric: tally for metric, tally in first._tallies_of(ids).items() if metric in theirs}
    return {
        metric: Difference(
            ours[metric].value() - theirs[metric].value(),
            interval,
            bootstrap.p_value(ours[metric], theirs[metric]),
        )
        for metric, interval in bootstrap.difference_intervals(ours, theirs).items()
    }


def _bleu_tallies(captions: list[str], references: list[list[str]]) -> dict[str, Tally]:
    matches = [
        cook_test(ours, cook_refs(theirs), eff="closest")
        for ours, theirs in zip(captions, references, strict=True)
    ]
    counts = np.array(
        [[m["testlen"], m["reflen"], *m["correct"], *m["guess"]] for m in matches], dtype=float
    )
    return {f"Bleu_{order}": Tally(counts, partial(_bleu, order)) for order in (1, 2, 3, 4)}


def _bleu(order: int, sums: np.ndarray) -> np.ndarray:
    # The small terms are pycocoevalcap's, which keep an empty caption from dividing by zero.
    precisions = (sums[:, 2 : 2 + order] + 1e-15) / (sums[:, 6 : 6 + order] + 1e-9)
    brevity = np.exp(np.minimum(0, 1 - (sums[:, 1] + 1e-9) / (sums[:, 0] + 1e-15)))
    return brevity * precisions.prod(axis=1) ** (1 / order)


def _cider_tally(captions: list[str], references: list[list[str]]) -> Tally:
    # An n-gram that every image has weighs nothing, and pycocoevalcap would then report 0.
    if len(captions) < 2:
        raise Unavailable(
            "needs at least two images, as it weighs words by their rarity among them"
        )
    if len({frozenset(filter(None, theirs)) for theirs in references}) < 2:
        raise Unavailable("needs images whose references differ, as it weighs words by rarity")
    return _mean_tally(Cider(), captions, references)


def _mean_tally(scorer: Cider | Rouge, captions: list[str], references: list[list[str]]) -> Tally:
    ours = {row: [caption] for row, caption in enumerate(captions)}
    return Tally.mean_of(scorer.compute_score(dict(enumerate(references)), ours)[1])
