"""Fills the feature cache with Ray tasks, and brings it to the nodes that train.

Only the driver reads the dataset, and its cache is the one that lasts.
"""

from collections.abc import Callable, Sequence

import numpy as np
import ray
import torch
from filelock import FileLock
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trainables.data.dataset import Dataset
from trainables.data.images import read_image
from trainables.encoders.cache import CachedFeatures, FeatureCache, read_shard, shard_path
from trainables.encoders.encoder import Encoder, batched
from trainables.files import replacing

IMAGES_PER_SHARD = 256


@ray.remote(max_calls=0)  # or Ray would start a new process for each GPU task
def _encode(encoder: Encoder, images: list[bytes], depths: list[int]) -> dict[int, np.ndarray]:
    batches = list(encoder.encode(map(read_image, images), depths))
    return {depth: torch.cat([batch[depth] for batch in batches]).numpy() for depth in depths}


def encode_dataset(
    dataset: Dataset,
    encoder: Encoder,
    depths: Sequence[int],
    *,
    gpus: float = 0,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[int, FeatureCache]:
    """Encodes whichever images the cache lacks. Each shard is kept as soon as it is done."""
    caches = {depth: FeatureCache(encoder.fingerprint, depth) for depth in depths}
    digests = dataset.digests
    missing = {d: row for row, d in enumerate(digests) if any(d not in c for c in caches.values())}
    if not missing:
        return caches
    shared_encoder = ray.put(encoder)
    running: dict[ray.ObjectRef, list[str]] = {}
    done = 0

    def collect() -> None:
        nonlocal done
        [task], _ = ray.wait(list(running))
        shard = running.pop(task)
        for depth, values in ray.get(task).items():
            if any(digest not in caches[depth] for digest in shard):
                caches[depth].add(shard, values)
        done += len(shard)
        on_progress(done, len(missing))

    def cpus() -> int:
        return max(1, int(ray.cluster_resources().get("CPU", 0)))

    on_progress(0, len(missing))
    for shard in batched(missing, min(IMAGES_PER_SHARD, max(32, -(-len(missing) // cpus())))):
        images = [dataset.image_bytes(missing[digest]) for digest in shard]
        task = _encode.options(num_gpus=gpus).remote(shared_encoder, images, list(depths))
        running[task] = shard
        # Enough waiting tasks for an autoscaler to notice, and few enough to bound memory.
        while len(running) > cpus() + 4:
            collect()
    while running:
        collect()
    return caches


@ray.remote(num_cpus=0)
def _read(shard: str) -> bytes:
    return shard_path(shard).read_bytes()


def fetch_features(features: CachedFeatures, home_node: str) -> None:
    """Copies the shards that this node lacks from the node that has the cache, once."""
    if ray.get_runtime_context().get_node_id() == home_node:
        return
    at_home = _read.options(scheduling_strategy=NodeAffinitySchedulingStrategy(home_node, False))
    for shard in features.shards:
        path = shard_path(shard)
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name("fetching.lock")):
            if read_shard(shard) is None:
                with replacing(path) as scratch:
                    scratch.write_bytes(ray.get(at_home.remote(shard)))
