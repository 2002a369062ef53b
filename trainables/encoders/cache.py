"""Encoded images, in memory-mapped Arrow files that every trial and later sweep shares.

A folder holds one encoder's activations at one depth. Each file in it, a shard, has a `digest`
and a `values` column, so any dataset reuses whichever of its images are there already.
"""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from trainables.files import cache_folder, replacing

FORMAT_VERSION = 1


def _root() -> Path:
    return cache_folder() / f"features-v{FORMAT_VERSION}"


def shard_path(shard: str) -> Path:
    """Where a shard lies on this machine."""
    return _root() / shard


def read_shard(shard: str) -> tuple[list[str], np.ndarray] | None:
    """The digests and a zero-copy view of the values. None if the file is missing or cut off."""
    try:
        with pa.memory_map(str(shard_path(shard))) as source:
            batch = pa.ipc.open_file(source).get_batch(0)
    except (FileNotFoundError, pa.ArrowInvalid):
        return None
    shape = json.loads(batch.schema.metadata[b"shape"])
    return batch["digest"].to_pylist(), batch["values"].values.to_numpy().reshape(-1, *shape)


@dataclass(frozen=True)
class CachedFeatures:
    """Some images' activations, indexed like an array. Pickles as a list of places, not values."""

    shards: tuple[str, ...]
    places: np.ndarray  # [images, 2]: the shard, and the row in it

    def __reduce__(self) -> tuple[Any, ...]:
        return CachedFeatures, (self.shards, self.places)

    @cached_property
    def _arrays(self) -> list[np.ndarray]:
        arrays = []
        for shard in self.shards:
            if (contents := read_shard(shard)) is None:
                raise FileNotFoundError(f"{shard_path(shard)} was removed or cut off.")
            arrays.append(contents[1])
        return arrays

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.places), *self._arrays[0].shape[1:])

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        return np.stack([self._arrays[shard][row] for shard, row in self.places[rows].tolist()])

    def select(self, rows: np.ndarray) -> "CachedFeatures":
        return CachedFeatures(self.shards, self.places[rows])


class FeatureCache:
    def __init__(self, fingerprint: str, depth: int) -> None:
        self._folder = f"{fingerprint}/depth-{depth}"
        self._places: dict[str, tuple[str, int]] = {}
        for path in sorted(shard_path(self._folder).glob("*.arrow")):
            shard = f"{self._folder}/{path.name}"
            if contents := read_shard(shard):
                self._index(shard, contents[0])
            else:
                path.unlink(missing_ok=True)

    def __contains__(self, digest: str) -> bool:
        return digest in self._places

    def add(self, digests: Sequence[str], values: np.ndarray) -> None:
        name = hashlib.sha256("".join(digests).encode()).hexdigest()[:16]
        shard = f"{self._folder}/{name}.arrow"
        rows = pa.FixedSizeListArray.from_arrays(values.reshape(-1), values[0].size)
        metadata = {"shape": json.dumps(values.shape[1:])}
        batch = pa.record_batch({"digest": pa.array(digests), "values": rows}, metadata=metadata)
        with (
            replacing(shard_path(shard)) as scratch,
            pa.ipc.new_file(str(scratch), batch.schema) as writer,
        ):
            writer.write_batch(batch)
        self._index(shard, digests)

    def features(self, digests: Sequence[str]) -> CachedFeatures:
        shards: dict[str, int] = {}
        places = [
            (shards.setdefault(shard, len(shards)), row)
            for shard, row in map(self._places.__getitem__, digests)
        ]
        return CachedFeatures(tuple(shards), np.array(places, dtype=np.int32))

    def _index(self, shard: str, digests: Sequence[str]) -> None:
        self._places.update((digest, (shard, row)) for row, digest in enumerate(digests))
