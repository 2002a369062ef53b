"""Where a sweep runs, and what each of its tasks asks Ray for.

A sweep only ever asks through tasks and actors that its driver owns. So however the driver ends,
its demand ends with it, and the autoscaler lets the idle workers go.
"""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import ray

from sweeps.engine.cluster.code import copy_packages
from sweeps.engine.cluster.config import Resources, RunningCluster, running_cluster
from sweeps.engine.gpu_share import gpu_share
from sweeps.engine.local_ray import start_local_ray
from sweeps.engine.space import Config
from trainables.errors import UserError
from trainables.files import cache_folder
from trainables.training.job import Job

MOST_CPUS = 8  # for one trial, unless memory is short
TRIAL_BYTES, ENCODER_BYTES = 2e9, 1e9  # what each kind of process grows to, with torch
UNMEASURED_SHARE = 0.5  # of a GPU, for encoding and for the stages after the search
SETUP_SECONDS = 900  # after `ray up`, for the machines that it lists to install and join

Say = Callable[[str], None]


@dataclass(frozen=True)
class Placement:
    description: str  # the sweep's first line
    home_node: str  # the driver's node, which has the dataset and the feature cache
    cpus: int = 1  # for each trial
    gpus: float = 0
    on_cluster: bool = False
    largest: tuple[Resources, ...] = ()  # each node at the cluster's full size, if that is known

    @property
    def trial_resources(self) -> dict[str, float]:
        return {"cpu": self.cpus, "gpu": self.gpus}

    def remote(self, function: Callable[..., Any]) -> Any:
        """The function as a Ray task that is placed like a trial."""
        if not self.gpus:
            return ray.remote(num_cpus=self.cpus)(function)
        # A process that is kept would hold on to its memory, and stay on its first card.
        gpus = max(self.gpus, UNMEASURED_SHARE)
        return ray.remote(num_cpus=self.cpus, num_gpus=gpus, max_calls=1)(function)

    @property
    def slots(self) -> int:
        """How many of `remote`'s tasks can run at once, now."""
        gpus = self.gpus and max(self.gpus, UNMEASURED_SHARE)
        return max(1, _room(_live_nodes(), self.cpus, gpus))

    @property
    def encoders(self) -> int:
        """How many processes can encode images, once the cluster has grown."""
        nodes = self.largest or _live_nodes()
        return max(1, _room(nodes, _cores_each(nodes, ENCODER_BYTES), self.gpus))

    @property
    def most_trials(self) -> int | None:
        """The most trials to have running or queued, if the cluster's full size is known.

        Only queued trials start side by side, and they are all that an autoscaler sees, so there
        are enough to fill it. Any more would be proposed before the results that should guide them.
        """
        return _room(self.largest, self.cpus, self.gpus) + 1 if self.largest else None

    @property
    def pending_trials(self) -> int:
        return self.most_trials or 1

    def fitted(self, job: Job, space: Config, say: Say) -> Placement:
        """Waits for a node that can train, off the clock, and sizes a trial's share of a GPU."""
        if self.gpus:
            return replace(self, gpus=gpu_share(job, space, self.home_node, say))
        if not _room(_live_nodes(), self.cpus, 0):
            ray.get(self.remote(lambda: None).remote())
        return self

    def announce_wait(self, say: Say) -> None:
        if not _room(_live_nodes(), self.cpus, self.gpus):
            say("Waiting for a worker, which takes minutes. If none comes, `ray monitor` says why.")


def connect(trials: int | None, say: Say = print) -> Placement:
    """Joins the cluster that this machine is the head of, or else starts a Ray of its own."""
    if cluster := running_cluster():
        _join(cluster, say)
    else:
        start_local_ray()
    live, config = _live_nodes(), cluster.config if cluster else None
    grown = config.largest if config else ()
    if not cluster:
        description = (
            f"Running locally, on {_hardware(live)}. "
            "For a cluster, add --cluster cluster.yaml or set CAPTUNE_CLUSTER."
        )
    else:
        name = config.name if config else cluster.address
        growth = f", and can grow to {_hardware(grown)}" if grown else ""
        description = (
            f"Running on the cluster {name}, which has {_count(len(live), 'node')} "
            f"with {_hardware(live)}{growth}."
        )
    complete = not cluster or (config and config.own_machines and len(live) >= config.fewest_nodes)
    largest = tuple(live) if complete else grown
    cpus, gpus = plan_trial(largest or live, trials)
    home = ray.get_runtime_context().get_node_id()
    return Placement(description, home, cpus, gpus, bool(cluster), largest)


def plan_trial(nodes: Iterable[Resources], trials: int | None) -> tuple[int, float]:
    """A trial's CPU cores, and its share of a GPU until that is measured."""
    workers = [node for node in nodes if node.get("CPU")]
    if with_gpus := [node for node in workers if node.get("GPU")]:
        return _cores_each(with_gpus, TRIAL_BYTES), UNMEASURED_SHARE
    sizes = [int(node["CPU"]) for node in workers] or [1]
    spare = min(MOST_CPUS, *sizes, sum(sizes) // (trials or sum(sizes)))
    return max(spare, _cores_each(workers, TRIAL_BYTES)), 0


def _cores_each(nodes: Iterable[Resources], size: float) -> int:
    """The fewest cores that a process may ask for, if no node is to get more than it can hold."""
    cores = [(node["CPU"], node.get("memory", 1e18)) for node in nodes if node.get("CPU")]
    needed = (count // (1 + max(1, memory // size)) + 1 for count, memory in cores)
    return int(min([max(needed, default=1), *(count for count, _ in cores)]))


def _join(cluster: RunningCluster, say: Say) -> None:
    # The head's own workers read features from the driver's cache.
    variables = {"CAPTUNE_CACHE": str(cache_folder())} if os.environ.get("CAPTUNE_CACHE") else {}
    with tempfile.TemporaryDirectory() as code:
        copy_packages(Path(code))  # what `ray up` installed on the workers may be older
        environment = {
            "working_dir": code,
            "env_vars": variables,
            # Ray relies on PYTHONPATH, which a node's ~/.bashrc may set again.
            "worker_process_setup_hook": lambda: sys.path.insert(0, str(Path.cwd())),
        }
        try:
            ray.init(
                cluster.address,
                runtime_env=environment,
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
        except (ConnectionError, RuntimeError, ray.exceptions.AuthenticationError) as error:
            raise UserError(f"Can't join the Ray cluster at {cluster.address}: {error}") from None
    if not cluster.config or not cluster.config.own_machines:
        return

    # Only a machine that has joined can say what hardware it has, and whether it shares storage.
    def awaited(expected: int = cluster.config.fewest_nodes) -> int:
        young = time.time() < cluster.started + SETUP_SECONDS
        return max(0, expected - len(ray.nodes())) if young else 0

    if awaited():
        say(f"Waiting for {_count(awaited(), 'machine')} to join. `ray monitor` shows their setup.")
    while awaited():
        time.sleep(1)


def _live_nodes() -> list[Resources]:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


def _room(nodes: Iterable[Resources], cpus: int, gpus: float) -> int:
    """How many tasks of this size the nodes hold. No task spans two nodes, or two cards."""

    def on(node: Resources) -> int:
        by_cpu = int(node.get("CPU", 0) // cpus)
        return min(by_cpu, int(node.get("GPU", 0)) * int(1 / gpus)) if gpus else by_cpu

    return sum(map(on, nodes))


def _hardware(nodes: Sequence[Resources]) -> str:
    cpus, gpus = (int(sum(node.get(kind, 0) for node in nodes)) for kind in ("CPU", "GPU"))
    return _count(cpus, "CPU core") + (f" and {_count(gpus, 'GPU')}" if gpus else "")


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"
