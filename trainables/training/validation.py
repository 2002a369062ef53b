"""Scores a network between epochs, on captions that it writes unaided."""

from collections.abc import Sequence

from pycocoevalcap.bleu.bleu_scorer import BleuScorer

from trainables.decoding.beams import beam_captions
from trainables.metrics.cider import Cider
from trainables.models.network import CaptionNetwork
from trainables.training.examples import Examples
from trainables.training.trainer import validation_loss
from trainables.vocabulary import Sentence, Vocabulary


class Validator:
    def __init__(
        self, references: Sequence[Sequence[Sentence]], vocabulary: Vocabulary, longest: int
    ) -> None:
        self._vocabulary, self._longest = vocabulary, longest
        self._cider = Cider(references)
        self._bleu = BleuScorer()
        for sentences in references:
            self._bleu += (None, [" ".join(sentence) for sentence in sentences])

    def __call__(self, network: CaptionNetwork, examples: Examples) -> dict[str, float]:
        captions = beam_captions(
            network, examples.activations, len(examples), self._vocabulary, self._longest
        )
        bleu, _ = self._bleu.retest([" ".join(caption) for caption in captions]).compute_score(
            "closest"
        )
        return {
            **validation_loss(network, examples),
            "val_bleu1": bleu[0],
            "val_bleu4": bleu[3],
            "val_cider": float(self._cider.score(captions).mean()),
        }
