"""Scores a network between epochs, on captions that it writes unaided."""

from collections.abc import Sequence

import numpy as np
import torch
from pycocoevalcap.bleu.bleu_scorer import BleuScorer

from trainables.decoding.search import beam_captions
from trainables.hardware import mixed_precision
from trainables.metrics.cider import Cider
from trainables.models.network import CaptionNetwork
from trainables.training.examples import Examples, in_batches
from trainables.training.trainer import validation_loss
from trainables.vocabulary import Sentence, Vocabulary

BEAMS = 3
IMAGES_AT_ONCE = 256


class Validator:
    def __init__(
        self, references: Sequence[Sequence[Sentence]], vocabulary: Vocabulary, longest: int
    ) -> None:
        self._vocabulary, self._longest = vocabulary, longest
        self._cider = Cider(references)
        self._bleu = BleuScorer()
        for sentences in references:
            self._bleu += (None, [" ".join(sentence) for sentence in sentences])

    @torch.no_grad()
    def __call__(self, network: CaptionNetwork, examples: Examples) -> dict[str, float]:
        captions = []
        with mixed_precision(examples.device):
            for images in in_batches(np.arange(len(examples)), IMAGES_AT_ONCE):
                sight = network.look(examples.activations(images))
                captions += beam_captions(network, sight, self._vocabulary, self._longest, BEAMS)
        bleu, _ = self._bleu.retest([" ".join(caption) for caption in captions]).compute_score(
            "closest"
        )
        return {
            **validation_loss(network, examples),
            "val_bleu1": bleu[0],
            "val_bleu4": bleu[3],
            "val_cider": float(self._cider.score(captions).mean()),
        }
