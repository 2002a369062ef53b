"""Measures how many trials fit on one GPU."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import ray
import torch
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.engine.space import Config, possible_values
from trainables.encoders.distributed import fetch_features
from trainables.training.job import Job
from trainables.training.settings import Settings
from trainables.training.trial import Workbench

MOST_TRIALS = 8  # on one card: they only take turns on it, so more would gain nothing
HEADROOM = 1.3  # for what a long run adds to a short one's memory, chiefly fragments
STEPS = 3


class Usage(NamedTuple):
    """In bytes."""

    trial: int
    card: int

    @property
    def trials(self) -> int:
        return max(1, min(MOST_TRIALS, int(self.card / (HEADROOM * self.trial))))


def gpu_share(job: Job, space: Config, home_node: str, say: Callable[[str], None]) -> float:
    """The part of a card that each trial asks for."""
    # Ray counts in ten-thousandths, and a share that is rounded up would fit once less.
    return 10_000 // trials_per_gpu(job, space, home_node, say) / 10_000


def trials_per_gpu(job: Job, space: Config, home_node: str, say: Callable[[str], None]) -> int:
    """Tries a card on each GPU node, and goes by the tightest. With none up, it waits for one."""
    task: Any = ray.remote(num_cpus=1, num_gpus=1, max_calls=1)(_measure)
    nodes = [node["NodeID"] for node in ray.nodes() if node["Alive"] and "GPU" in node["Resources"]]
    pins = [NodeAffinitySchedulingStrategy(node, soft=True) for node in nodes]
    tasks = [task.options(scheduling_strategy=pin) for pin in pins] or [task]
    arguments = ray.put(job), largest_settings(space), home_node
    usages = ray.get([task.remote(*arguments) for task in tasks])
    if None in usages:
        say("PyTorch can't use a node's GPU, so trials there run on its CPU. Check its driver.")
    if not (measured := [usage for usage in usages if usage]):
        return MOST_TRIALS
    usage = min(measured, key=lambda usage: usage.trials)
    say(
        f"The largest trial takes {usage.trial / 2**30:.1f} of a GPU's "
        f"{usage.card / 2**30:.1f} GiB, so a GPU runs up to {usage.trials} at once."
    )
    return usage.trials


def largest_settings(space: Config) -> list[Settings]:
    """The widest network and batch, in each shape that the space allows."""

    def values(name: str) -> list[Any]:
        return possible_values(space.get(name, getattr(Settings, name)))

    widest = Settings(hidden_size=max(values("hidden_size")), batch_size=max(values("batch_size")))
    shapes = product(values("tuned_blocks"), values("cell"))
    return [replace(widest, tuned_blocks=depth, cell=cell) for depth, cell in shapes]


def rehearse(bench: Workbench, settings: Settings) -> None:
    """A few steps on the images with the most text, and a validation."""
    trainer, text = bench.trainer(settings, seed=0), bench.job.train.text
    wordiest = np.argsort(np.diff(text.caption_starts[text.image_starts]))[-settings.batch_size :]
    trainer.train([wordiest] * STEPS)
    bench.validate(trainer.average)


def _measure(job: Job, largest: list[Settings], home_node: str) -> Usage | None:
    if not torch.cuda.is_available():
        return None
    # One workbench for all, since a trial's process keeps the features of each depth it has met.
    bench = Workbench(job, partial(fetch_features, home_node=home_node))
    try:
        for settings in largest:
            rehearse(bench, settings)
    except torch.OutOfMemoryError:
        card = torch.cuda.get_device_properties(0).total_memory
        return Usage(card, card)  # smaller trials may still fit
    # What the driver counts includes the CUDA context, and whatever else is using the card.
    free, card = torch.cuda.mem_get_info()
    released = torch.cuda.max_memory_reserved() - torch.cuda.memory_reserved()
    return Usage(card - free + released, card)
