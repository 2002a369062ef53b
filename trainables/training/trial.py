"""One configuration's training, from report to report and across interruptions."""

import copy
import math
import time
from collections.abc import Callable
from dataclasses import asdict
from functools import cached_property

from trainables.encoders.cache import CachedFeatures
from trainables.hardware import best_device
from trainables.models.network import Architecture, CaptionNetwork
from trainables.training.checkpoints import Checkpoint
from trainables.training.examples import Examples
from trainables.training.job import Job, Part, Remembered
from trainables.training.self_critical import SelfCritic
from trainables.training.settings import METRIC, Settings
from trainables.training.trainer import Trainer, new_network, within
from trainables.training.validation import Validator

Report = dict[str, float]


class Diverged(Exception):
    pass


class Workbench:
    """What one process keeps from trial to trial. `fetch` brings features to this machine."""

    def __init__(self, job: Job, fetch: Callable[[CachedFeatures], None] = lambda _: None) -> None:
        self.job, self._fetch = job, fetch
        self._examples: dict[tuple[int, int], Examples] = {}

    @cached_property
    def _validator(self) -> Validator:
        job = self.job
        return Validator(job.val_references, job.vocabulary, job.train.text.longest_draft)

    def examples(self, part: Part, depth: int) -> Examples:
        if (key := (id(part.text), depth)) not in self._examples:
            self._fetch(part.activations[depth])
            self._examples[key] = Examples(part.activations[depth], part.text, best_device())
        return self._examples[key]

    def trainer(self, settings: Settings, seed: int) -> Trainer:
        """A new network's."""
        job, depth = self.job, settings.tuned_blocks
        examples, tokens = self.examples(job.train, depth), len(job.vocabulary)
        network = new_network(settings, job.decoder, tokens, examples, job.tops[depth], seed)
        return Trainer(network, examples, settings, seed)

    def validate(self, network: CaptionNetwork) -> Report:
        depth = network.architecture.tuned_blocks
        return self._validator(network, self.examples(self.job.val, depth))


class Trial:
    def __init__(self, bench: Workbench, number: int, settings: Settings) -> None:
        self.bench, self.job, self.number, self.settings = bench, bench.job, number, settings
        self._seed = self.job.seed * 100_003 + number  # unlike seeds make for a better ensemble
        self._latest: Report = {"epoch": 0}
        self._best = -math.inf

    def advance_past(self, epoch: float, deadline: float = math.inf) -> Report:
        """The report after the one at `epoch`. Whatever a lost checkpoint held is trained again."""
        trainer = self._trainer
        while self._latest["epoch"] <= epoch:
            self._train_to_report(trainer, deadline)
            if time.time() > deadline:
                break
        return self._latest

    def best_network(self, epoch: float) -> CaptionNetwork:
        """The average weights as they were at the best report, which came at `epoch`."""
        checkpoint = self.job.store.load(self.number, "best")
        if not checkpoint or checkpoint.facts["epoch"] < epoch:
            trainer = self.bench.trainer(self.settings, self._seed)
            while trainer.epoch < epoch:
                trainer.train(trainer.batches(self.job.reports_per_epoch))
            checkpoint = self._save_best(trainer)
        return self._network(checkpoint)

    def polished_network(self, epoch: float) -> CaptionNetwork | None:
        """The best that self-critical training has made of the weights at `epoch`."""
        checkpoint = self._polishing(epoch)
        return checkpoint and self._network(
            checkpoint._replace(tensors=within("best", checkpoint.tensors))
        )

    def polish(self, epoch: float, remembered: Remembered, deadline: float) -> Report:
        """One more round of self-critical training on the best weights, which came at `epoch`."""
        examples = self.bench.examples(remembered.part, self.settings.tuned_blocks)
        network = self.best_network(epoch)
        critic = SelfCritic(
            network, examples, remembered.references, self.job.vocabulary, self._seed
        )
        trainer, best, best_score = critic.trainer, {}, -math.inf
        if earlier := self._polishing(epoch):
            trainer.restore(earlier.tensors)
            best, best_score = within("best", earlier.tensors), earlier.facts["best"]
        reward = critic.train(trainer.batches(deadline=deadline))
        report = {"epoch": trainer.epoch, "reward": reward, **self.bench.validate(trainer.average)}
        if report[METRIC] > best_score:
            best, best_score = trainer.average.state_dict(), report[METRIC]
        tensors = trainer.state() | {f"best/{name}": tensor for name, tensor in best.items()}
        facts = {"architecture": asdict(network.architecture), "best": best_score, "from": epoch}
        self.job.store.save(self.number, "polished", Checkpoint(tensors, facts))
        return report

    @cached_property
    def _trainer(self) -> Trainer:
        trainer = self.bench.trainer(self.settings, self._seed)
        if checkpoint := self.job.store.load(self.number, "state"):
            trainer.restore(checkpoint.tensors)
            self._latest, self._best = checkpoint.facts["latest"], checkpoint.facts["best"]
        return trainer

    def _train_to_report(self, trainer: Trainer, deadline: float) -> None:
        start = time.perf_counter()
        report = trainer.train(trainer.batches(self.job.reports_per_epoch, deadline))
        report |= {"epoch": trainer.epoch, "train_seconds": time.perf_counter() - start}
        if not math.isfinite(report["train_loss"]):
            raise Diverged(
                f"the loss became {report['train_loss']} in epoch {math.ceil(trainer.epoch)}"
            )
        report |= self.bench.validate(trainer.average)
        if report[METRIC] > self._best:
            self._best = report[METRIC]
            self._save_best(trainer)
        self._latest = report
        facts = {"latest": report, "best": self._best}
        self.job.store.save(self.number, "state", Checkpoint(trainer.state(), facts))

    def _polishing(self, epoch: float) -> Checkpoint | None:
        checkpoint = self.job.store.load(self.number, "polished")
        return checkpoint if checkpoint and checkpoint.facts["from"] == epoch else None

    def _save_best(self, trainer: Trainer) -> Checkpoint:
        facts = {"architecture": asdict(trainer.average.architecture), "epoch": trainer.epoch}
        checkpoint = Checkpoint(trainer.average.state_dict(), facts)
        self.job.store.save(self.number, "best", checkpoint)
        return checkpoint

    def _network(self, checkpoint: Checkpoint) -> CaptionNetwork:
        architecture = Architecture(**checkpoint.facts["architecture"])
        network = CaptionNetwork(
            architecture, copy.deepcopy(self.job.tops[architecture.tuned_blocks])
        )
        network.load_state_dict(checkpoint.tensors)
        return network.to(best_device()).eval()
