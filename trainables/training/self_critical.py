"""Self-critical training (Rennie et al. 2017): samples that beat their siblings are reinforced."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import torch

from trainables.decoding.search import Writer
from trainables.hardware import mixed_precision
from trainables.metrics.cider import Cider, Rarity
from trainables.models.batches import Captions, make_batch
from trainables.models.network import CaptionNetwork
from trainables.training.examples import Examples
from trainables.training.settings import Settings
from trainables.training.trainer import Trainer
from trainables.vocabulary import END, PAD, SPECIAL_TOKENS, START, UNKNOWN, Sentence, Vocabulary

SAMPLES = 5  # for each image and direction
LEARNING_RATE = 3e-4
SHARPENING = 1.5  # of the logits, at the start
IMAGE_DROPOUT = 0.4
NO_CHANCE = -30.0  # as a logit


def _framed(sentence: Sentence) -> Sentence:
    """With its ends counted as words, a caption gains nothing by stopping at "in the"."""
    return (SPECIAL_TOKENS[START], *sentence, SPECIAL_TOKENS[END])


class SelfCritic:
    def __init__(
        self,
        network: CaptionNetwork,
        examples: Examples,
        references: Sequence[Sequence[Sentence]],
        vocabulary: Vocabulary,
        seed: int,
    ) -> None:
        settings = Settings(
            lr=LEARNING_RATE, encoder_lr=0, weight_decay=0, label_smoothing=0, sampled_softmax=False
        )
        # After label smoothing most samples hold a stray word, and their rewards teach little else.
        for weights in (network.norm.weight, network.norm.bias, network.token_bias):
            weights.data *= SHARPENING
        # The gradient must be that of the very distribution that is sampled, or training collapses.
        # So tokens that are never drawn get no chance, and only the image has dropout.
        network.token_bias.data[[PAD, START, UNKNOWN]] = NO_CHANCE
        network.token_bias.data[len(vocabulary) :] = NO_CHANCE
        network.architecture = replace(network.architecture, self_critical=True)
        self.trainer = Trainer(network.requires_grad_(), examples, settings, seed)
        self._vocabulary, self._longest = vocabulary, examples.text.longest_draft
        self._references = [[_framed(sentence) for sentence in group] for group in references]
        self._rarity = Rarity(self._references)

    def train(self, batches: Iterable[np.ndarray]) -> float:
        """Returns the samples' mean reward."""
        torch.manual_seed(hash((self.trainer.seed, self.trainer.steps)))
        return float(np.mean([self._step(images) for images in batches]))

    def _step(self, images: np.ndarray) -> float:
        network, device = self.trainer.network, self.trainer.examples.device
        network.dropout_rate = IMAGE_DROPOUT
        sight = self.trainer.look(images)
        network.dropout_rate = 0
        cider = Cider([self._references[image] for image in images], self._rarity)
        owners = np.repeat(np.arange(len(images)), SAMPLES)
        directions, rewards = [], []
        with torch.no_grad(), mixed_precision(device):
            for direction in range(len(network.cores)):
                noise = torch.rand(self._longest, len(images), SAMPLES, device=device)
                drafts = Writer(network, sight, direction, self._longest).samples(noise)
                sentences = drafts.sentences(self._vocabulary, direction)
                reward = cider.score([_framed(s) for group in sentences for s in group], owners)
                siblings = reward.reshape(-1, SAMPLES)
                advantage = (siblings - siblings.mean(1, keepdims=True)).flatten() / len(owners)
                tokens = drafts.tokens.flatten(0, 1).cpu().numpy()
                directions.append(Captions(tokens, owners, advantage, cut_at=self._longest))
                rewards.append(reward.mean())
        self.trainer.learn(sight, make_batch(directions, len(images), device))
        return float(np.mean(rewards))
