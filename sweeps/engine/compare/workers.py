"""Shares a comparison's units of work between this machine's cores and GPUs."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import ray
import torch

from sweeps.engine.gpu_share import gpu_share
from sweeps.engine.local_ray import start_local_ray
from sweeps.engine.placement import UNMEASURED_SHARE
from sweeps.engine.space import Config
from trainables.data.dataset import Dataset
from trainables.encoders.cache import FeatureCache
from trainables.encoders.distributed import encode_dataset
from trainables.encoders.encoder import Encoder
from trainables.training.job import Job


class Workers:
    """One worker is this process. Ray starts only for more, or to encode images."""

    def __init__(self, count: int | None) -> None:
        self._count = count
        self._gpus = UNMEASURED_SHARE if torch.cuda.is_available() else 0

    def encode(
        self, dataset: Dataset, encoder: Encoder, on_progress: Callable[[int, int], None]
    ) -> FeatureCache:
        cache = FeatureCache(encoder.fingerprint, 0)
        if all(digest in cache for digest in dataset.digests):
            return cache
        _start_ray()
        return encode_dataset(dataset, encoder, [0], gpus=self._gpus, on_progress=on_progress)[0]

    def share_gpus(self, job: Job, space: Config, say: Callable[[str], None]) -> None:
        """Measures how many runs of the largest kind a card holds."""
        if self._gpus and self._count != 1:
            _start_ray()
            self._gpus = gpu_share(job, space, ray.get_runtime_context().get_node_id(), say)

    def run(
        self, function: Callable[..., Any], calls: Mapping[Any, tuple[Any, ...]]
    ) -> Iterator[tuple[Any, Any]]:
        """Yields each call's key and result, as they finish."""
        if self._count == 1 or not calls:
            yield from ((key, function(*arguments)) for key, arguments in calls.items())
            return
        _start_ray()
        task = ray.remote(num_cpus=1, num_gpus=self._gpus, max_calls=0)(function)
        most = self._count or int(ray.cluster_resources()["CPU"])
        waiting = list(calls)[::-1]
        running: dict[ray.ObjectRef, Any] = {}
        while waiting or running:
            while waiting and len(running) < most:
                key = waiting.pop()
                running[task.remote(*calls[key])] = key
            [done], _ = ray.wait(list(running))
            yield running.pop(done), ray.get(done)


@contextmanager
def local_workers(count: int | None) -> Iterator[Workers]:
    try:
        yield Workers(count)
    finally:
        ray.shutdown()


def _start_ray() -> None:
    if not ray.is_initialized():
        start_local_ray()
