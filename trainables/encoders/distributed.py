"""Fills the feature cache with Ray actors, and brings it to the nodes that train.

Only the driver reads the dataset, and its cache is the one that lasts.
"""

from collections import deque
from collections.abc import Callable, Sequence
from itertools import batched

import numpy as np
import ray
import torch
from filelock import FileLock
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trainables.data.dataset import Dataset
from trainables.data.images import read_image
from trainables.encoders.cache import CachedFeatures, FeatureCache, read_shard, shard_path
from trainables.encoders.encoder import Encoder
from trainables.files import replacing

IMAGES_PER_SHARD = 256
RETRIES = 3  # of a shard whose process or node dies


# An actor builds the network once, and gives a GPU's memory back when it is killed.
@ray.remote(num_cpus=1, max_restarts=-1)
class _ShardEncoder:
    _encoder: Encoder | None = None

    @ray.method(max_task_retries=RETRIES)
    def encode(
        self, encoder: list[ray.ObjectRef], images: list[bytes], depths: Sequence[int]
    ) -> dict[int, np.ndarray]:
        """The encoder comes in a list, or Ray would unpack its weights for every shard."""
        self._encoder = self._encoder or ray.get(encoder[0])
        batches = list(self._encoder.encode(map(read_image, images), depths))
        return {depth: torch.cat([batch[depth] for batch in batches]).numpy() for depth in depths}


def encode_dataset(
    dataset: Dataset,
    encoder: Encoder,
    depths: Sequence[int],
    *,
    workers: int | None = None,
    gpus: float = 0,
    on_progress: Callable[[int, int], None] = lambda done, total: None,
) -> dict[int, FeatureCache]:
    """Encodes whichever images the cache lacks. Each shard is kept as soon as it is done.

    `workers`, one for each core by default, may count nodes that an autoscaler has yet to start.
    """
    caches = {depth: FeatureCache(encoder.fingerprint, depth) for depth in depths}
    digests = dataset.digests
    missing = {d: row for row, d in enumerate(digests) if any(d not in c for c in caches.values())}
    if not missing:
        return caches
    workers = workers or max(1, int(ray.cluster_resources().get("CPU", 0)))
    size = min(IMAGES_PER_SHARD, max(32, -(-len(missing) // workers)))
    shards = deque(batched(missing, size))
    starting, shared_encoder = _ShardEncoder.options(num_gpus=gpus), [ray.put(encoder)]  # type: ignore[attr-defined]
    actors = [starting.remote() for _ in range(min(workers, len(shards)))]
    # An actor gets a shard only once it is up, so no work waits for a node that may never come.
    running = {actor.__ray_ready__.remote(): (actor, tuple[str, ...]()) for actor in actors}
    done = 0
    on_progress(0, len(missing))
    try:
        while done < len(missing):
            [task], _ = ray.wait(list(running))
            actor, shard = running.pop(task)
            encoded = ray.get(task) if shard else {}
            if shards:
                following = shards.popleft()
                images = [dataset.image_bytes(missing[digest]) for digest in following]
                running[actor.encode.remote(shared_encoder, images, depths)] = actor, following
            else:
                ray.kill(actor)  # one whose node died may need the room
            if shard:
                for depth, values in encoded.items():
                    if any(digest not in caches[depth] for digest in shard):
                        caches[depth].add(shard, values)
                done += len(shard)
                on_progress(done, len(missing))
    finally:
        for actor, _ in running.values():
            ray.kill(actor)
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
