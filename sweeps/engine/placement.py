"""Where a sweep runs, and what each of its tasks asks Ray for."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import ray

from sweeps.engine.local_ray import start_local_ray


@dataclass(frozen=True)
class Placement:
    description: str  # the sweep's first line
    home_node: str  # the driver's node, which has the dataset and the feature cache
    cpus: int = 1  # for each trial
    gpus: float = 0
    pending_trials: int = 1  # queued beyond those that run

    @property
    def trial_resources(self) -> dict[str, float]:
        return {"cpu": self.cpus, "gpu": self.gpus}

    def remote(self, function: Callable[..., Any]) -> Any:
        """The function as a Ray task that is placed like a trial, and keeps its process."""
        return ray.remote(num_cpus=self.cpus, num_gpus=self.gpus, max_calls=0)(function)

    @property
    def slots(self) -> int:
        """How many trials can run at once, now."""
        total = ray.cluster_resources()
        by_gpu = total.get("GPU", 0) / self.gpus if self.gpus else float("inf")
        return max(1, int(min(total.get("CPU", 0) / self.cpus, by_gpu)))


def connect(trials: int | None) -> Placement:
    start_local_ray()
    total = ray.cluster_resources()
    cpus, gpus = int(total["CPU"]), int(total.get("GPU", 0))
    hardware = f"{cpus} CPU cores" + (f" and {gpus} GPUs" if gpus else "")
    return Placement(
        f"Running locally, on {hardware}. For a cluster, add --cluster cluster.yaml.",
        ray.get_runtime_context().get_node_id(),
        cpus=min(8, max(1, cpus // (trials or cpus))),
        gpus=min(gpus, 1),
    )
