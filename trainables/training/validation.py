"""Scores a network between epochs, on captions that it writes unaided."""

from collections.abc import Sequence

import numpy as np
import torch
from pycocoevalcap.bleu.bleu_scorer import BleuScorer

from trainables.decoding.search import beam_captions
from trainables.hardware import mixed_precision
from trainables.metrics.cider import Cider
from trainables.models.loss import cross_entropy
from trainables.models.network import CaptionNetwork
from trainables.training.examples import Examples, in_batches
from trainables.training.trainer import loss_and_accuracy
from trainables.vocabulary import Sentence, Vocabulary

BEAMS = 3
IMAGES_AT_ONCE = 256
LOSS_IMAGES = 256  # the loss averages over every word, so it settles long before CIDEr does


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
        totals = torch.zeros(3, device=examples.device)
        everything = np.arange(len(examples))
        for images in in_batches(everything[:: max(1, len(examples) // LOSS_IMAGES)], 32):
            activations, batch = (
                examples.activations(images),
                examples.batch(images, len(network.cores)),
            )
            with mixed_precision(examples.device):
                states = network(network.look(activations), batch).to(activations.dtype)
            totals += cross_entropy(network, states, batch)
        with mixed_precision(examples.device):
            for images in in_batches(everything, IMAGES_AT_ONCE):
                sight = network.look(examples.activations(images))
                captions += beam_captions(network, sight, self._vocabulary, self._longest, BEAMS)
        bleu, _ = self._bleu.retest([" ".join(caption) for caption in captions]).compute_score(
            "closest"
        )
        return {
            **loss_and_accuracy("val", totals),
            "val_bleu1": bleu[0],
            "val_bleu4": bleu[3],
            "val_cider": float(self._cider.score(captions).mean()),
        }
