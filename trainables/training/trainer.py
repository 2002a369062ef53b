"""The training loop.

The learning rate is constant, and the model that is scored is a running average of the weights.
So a trial's score doesn't depend on how long it was meant to run, and it can pause anywhere.
"""

import copy
import math
import time
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from trainables.hardware import mixed_precision
from trainables.models.batches import Batch
from trainables.models.loss import cross_entropy
from trainables.models.network import Architecture, CaptionNetwork, Sight
from trainables.training.examples import Examples, in_batches
from trainables.training.settings import Settings

WARM_UP_STEPS = 20
AVERAGING = 6  # step t moves the average by 6 / (t + 6): it spans about the last sixth of a run
STANDARDISING_IMAGES = 512
LOSS_IMAGES = 256  # the loss averages over every word, so it settles long before CIDEr does
EVEN_SHARE = 0.11  # of the mean count, added to each token's


def new_network(
    settings: Settings, decoder: str, tokens: int, examples: Examples, top: nn.Module, seed: int
) -> CaptionNetwork:
    top = copy.deepcopy(top).to(examples.device)
    sample = np.arange(0, len(examples), max(1, len(examples) // STANDARDISING_IMAGES))
    with torch.no_grad(), mixed_precision(examples.device):
        features = torch.cat([top(examples.activations(rows)) for rows in in_batches(sample, 64)])
    architecture = Architecture(
        tokens,
        features.shape[-1],
        settings.hidden_size,
        decoder,
        settings.cell,
        settings.pooling,
        settings.tuned_blocks,
    )
    torch.manual_seed(seed)
    network = CaptionNetwork(architecture, top, settings.dropout).to(examples.device)
    network.standardise_like(features)
    # Starting from each token's frequency spares the tied embeddings from learning it.
    counts = examples.text.counts(len(network.token_bias))
    prior = np.log(counts + EVEN_SHARE * counts.mean())
    network.token_bias.data.copy_(torch.from_numpy(prior - prior.mean()))
    return network


class Trainer:
    def __init__(self, network: CaptionNetwork, examples: Examples, settings: Settings, seed: int):
        self.network, self.examples, self.settings, self.seed = network, examples, settings, seed
        self.average = copy.deepcopy(network).eval()
        self.steps = 0
        self.steps_per_epoch = max(1, round(len(examples) / settings.batch_size))
        self._weights: list[Tensor] = list(network.parameters())
        self._averages: list[Tensor] = list(self.average.parameters())
        own = [p for name, p in network.named_parameters() if not name.startswith("top.")]
        self._rates = (settings.lr, settings.lr, settings.encoder_lr)
        groups: list[dict[str, Any]] = [
            {"params": [p for p in own if p.ndim > 1], "weight_decay": settings.weight_decay},
            {"params": [p for p in own if p.ndim == 1]},
            {"params": list(network.top.parameters())},
        ]
        self._optimiser = torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0, fused=True)

    @property
    def epoch(self) -> float:
        return self.steps / self.steps_per_epoch

    def batches(self, parts: int = 1, deadline: float = math.inf) -> Iterator[np.ndarray]:
        """The images of each step, to the end of this part of the epoch or the deadline.

        The seed and the epoch alone decide their order. There is always at least one step.
        """
        epoch, start = divmod(self.steps, self.steps_per_epoch)
        order = np.random.default_rng([self.seed, epoch]).permutation(len(self.examples))
        ends = (self.steps_per_epoch * part // parts for part in range(1, parts + 1))
        end = next(end for end in ends if end > start)
        for images in np.array_split(order, self.steps_per_epoch)[start:end]:
            yield images
            if time.time() > deadline:
                return

    def train(self, batches: Iterable[np.ndarray]) -> dict[str, float]:
        torch.manual_seed(hash((self.seed, self.steps)))  # so that pausing changes nothing
        totals = torch.zeros(3, device=self.examples.device)
        for images in batches:
            batch = self.examples.batch(images, len(self.network.cores))
            batch = batch._replace(weights=batch.weights / len(batch.weights))
            totals += self.learn(self.look(images), batch)
        return _loss_and_accuracy("train", totals)

    def look(self, images: np.ndarray) -> Sight:
        with mixed_precision(self.examples.device):
            return self.network.train().look(self.examples.activations(images))

    def learn(self, sight: Sight, batch: Batch) -> Tensor:
        """One step down the batch's weighted loss."""
        network = self.network
        with mixed_precision(self.examples.device):
            states = network(sight, batch).to(sight.keys.dtype)
        sampled = self.settings.sampled_softmax and not states.is_cuda
        totals = cross_entropy(network, states, batch, self.settings.label_smoothing, sampled)
        nn.utils.clip_grad_norm_(self._weights, 1.0, foreach=True)
        self.steps += 1
        for group, rate in zip(self._optimiser.param_groups, self._rates, strict=True):
            group["lr"] = rate * min(1, self.steps / WARM_UP_STEPS)
        self._optimiser.step()
        self._optimiser.zero_grad()
        with torch.no_grad():
            torch._foreach_lerp_(
                self._averages, self._weights, AVERAGING / (self.steps + AVERAGING)
            )
        return totals

    def state(self) -> dict[str, Tensor]:
        """Everything needed to go on, as named tensors."""
        tensors = {"steps": torch.tensor(self.steps)}
        tensors |= self.network.state_dict(prefix="network/")
        tensors |= self.average.state_dict(prefix="average/")
        for index, moments in self._optimiser.state_dict()["state"].items():
            tensors |= {f"optimiser/{index}/{name}": value for name, value in moments.items()}
        return tensors

    def restore(self, tensors: dict[str, Tensor]) -> None:
        self.steps = int(tensors["steps"])
        self.network.load_state_dict(within("network", tensors))
        self.average.load_state_dict(within("average", tensors))
        optimiser: dict[str, Any] = self._optimiser.state_dict()
        optimiser["state"] = {
            i: within(f"optimiser/{i}", tensors) for i in range(len(self._weights))
        }
        self._optimiser.load_state_dict(optimiser)


def within(group: str, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    prefix = f"{group}/"
    return {name.removeprefix(prefix): t for name, t in tensors.items() if name.startswith(prefix)}


@torch.no_grad()
def validation_loss(network: CaptionNetwork, examples: Examples) -> dict[str, float]:
    totals = torch.zeros(3, device=examples.device)
    for images in in_batches(np.arange(0, len(examples), max(1, len(examples) // LOSS_IMAGES)), 32):
        activations = examples.activations(images)
        batch = examples.batch(images, len(network.cores))
        with mixed_precision(examples.device):
            states = network(network.look(activations), batch).to(activations.dtype)
        totals += cross_entropy(network, states, batch)
    return _loss_and_accuracy("val", totals)


def _loss_and_accuracy(split: str, totals: Tensor) -> dict[str, float]:
    loss, right, words = totals.tolist()
    return {f"{split}_loss": loss / words, f"{split}_accuracy": right / words}
