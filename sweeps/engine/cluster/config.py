"""Ray's cluster file: on the laptop as the user wrote it, and on the head as `ray up` left it."""

import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from trainables.errors import UserError

Resources = dict[str, float]

STORAGE_TAG = "captune-storage"  # by which cluster/aws-stack.yaml names its bucket


@dataclass(frozen=True)
class ClusterConfig:
    fields: dict[str, Any]

    @classmethod
    def read(cls, file: Path) -> ClusterConfig:
        try:
            fields = yaml.safe_load(file.read_bytes())
        except FileNotFoundError:
            raise UserError(
                f"There is no cluster file {file}. Check --cluster, or CAPTUNE_CLUSTER."
            ) from None
        except yaml.YAMLError as error:
            raise UserError(f"{file} isn't valid YAML: {error}") from None
        match fields:
            case {"cluster_name": str(), "provider": {"type": str()}}:
                return cls(fields)
        raise UserError(
            f"{file} needs a cluster_name and a provider's type. Start from captune's cluster.yaml."
        )

    @property
    def name(self) -> str:
        return self.fields["cluster_name"]

    @property
    def own_machines(self) -> bool:
        return "head_ip" in self.fields["provider"]

    @property
    def storage(self) -> str | None:
        """Where checkpoints go, unless `--storage` says otherwise."""
        head = self._node_types.get(self.fields.get("head_node_type", ""), {})
        tags = {
            tag["Key"]: tag["Value"]
            for tagging in head.get("node_config", {}).get("TagSpecifications", [])
            for tag in tagging["Tags"]
        }
        return (self.fields.get("metadata") or {}).get("storage") or tags.get(STORAGE_TAG)

    @property
    def fewest_nodes(self) -> int:
        return 1 + sum(kind.get("min_workers", 0) for kind in self._node_types.values())

    @property
    def largest(self) -> tuple[Resources, ...]:
        """Each node's resources with the cluster fully grown. Empty if the file doesn't say."""
        if self.own_machines:
            return ()
        workers = [
            kind["resources"]
            for kind in self._node_types.values()
            for _ in range(kind.get("max_workers", 0))
        ]
        workers.sort(key=lambda node: (node.get("GPU", 0), node.get("CPU", 0)), reverse=True)
        head = self._node_types[self.fields["head_node_type"]]["resources"]
        return head, *workers[: self.fields["max_workers"]]

    @property
    def _node_types(self) -> dict[str, Any]:
        return self.fields.get("available_node_types", {})


@dataclass(frozen=True)
class RunningCluster:
    """The Ray cluster that this machine is part of."""

    address: str
    started: float
    config: ClusterConfig | None  # None if something other than `ray up` started it


def running_cluster() -> RunningCluster | None:
    """The cluster that `ray up` started here, or the one that RAY_ADDRESS names."""
    from ray._private.utils import get_ray_address_file

    asked = os.environ.get("RAY_ADDRESS")
    config_file = Path("~/ray_bootstrap_config.yaml").expanduser()
    if asked == "local" or not (asked or config_file.exists()):
        return None
    address_file = Path(get_ray_address_file(None))
    found, started = "", 0.0
    if address_file.exists():
        found, started = address_file.read_text().strip(), address_file.stat().st_mtime
    address = asked if asked and asked != "auto" else found
    if _answers(address):  # Ray itself would try a dead address for many minutes
        ours = address == found and config_file.exists()
        return RunningCluster(address, started, ClusterConfig.read(config_file) if ours else None)
    if asked:
        raise UserError(
            f"No Ray cluster answers at {address or asked}. Start it with `ray up`, "
            "or unset RAY_ADDRESS to run on this machine alone."
        )
    return None


def _answers(address: str) -> bool:
    host, _, port = address.rpartition(":")
    try:
        socket.create_connection((host, int(port)), timeout=10).close()
    except OSError, ValueError:
        return False
    return True
