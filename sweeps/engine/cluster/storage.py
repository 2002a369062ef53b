"""The folder or bucket that all nodes share, and the checks that they really do."""

import re
import socket
import uuid
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit, urlunsplit

import ray
from pyarrow import ArrowException, fs
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps.engine.journal import Journal
from sweeps.engine.sweep_folder import CHECKPOINTS
from trainables.errors import UserError
from trainables.training.checkpoints import Checkpoint, CheckpointStore, Kind

ADVICE = (
    "Name an s3:// URI, or a folder that is mounted on every node, "
    "with --storage or as `storage` under `metadata` in the cluster file."
)
MARKER = "shared"


class SharedStore(CheckpointStore):
    """Won't let a node that joined late train into a folder which only looks like the others'."""

    def __reduce__(self) -> tuple[Any, ...]:
        return SharedStore, (self.location,)

    def load(self, trial: int, kind: Kind) -> Checkpoint | None:
        if problem := self.blind_spot(MARKER):
            raise OSError(problem)
        return super().load(trial, kind)

    def blind_spot(self, name: str) -> str | None:
        """Says why this node can't read a file that the driver wrote, if it can't."""
        try:
            self.read(name)
        except OSError as error:
            why = "" if isinstance(error, FileNotFoundError) else f" ({error})"
            return f"node {socket.gethostname()} doesn't share {self.location}{why}"
        return None

    def names(self) -> list[str]:
        system, folder = self._root
        files = system.get_file_info(fs.FileSelector(folder, allow_not_found=True))
        return sorted(file.base_name for file in files)


def below(storage: str, *names: str) -> str:
    """A place in the storage. A URI keeps its options, such as `?endpoint_override=`."""
    if "://" not in storage:
        return str(Path(storage).expanduser().resolve().joinpath(*names))
    uri = urlsplit(storage)
    return urlunsplit(uri._replace(path="/".join([uri.path.rstrip("/"), *names])))


def open_store(storage: str | None, journal: Journal, on_cluster: bool) -> CheckpointStore:
    out = journal.path.parent
    location = below(storage, CHECKPOINTS, journal.id) if storage else str(out / CHECKPOINTS)
    if not on_cluster:
        return CheckpointStore(location)
    store = SharedStore(location)
    store.write(MARKER, b"")
    # A journal from a backup may have missed the last trials, whose numbers will be used again.
    for name in store.names():
        if (trial := re.match(r"trial-(\d+)\.", name)) and int(trial[1]) not in journal.trials:
            store.delete(name)
    return store


def check_writable(storage: str) -> None:
    store, name = SharedStore(below(storage)), _probe_name()
    try:
        store.write(name, b"")
        store.delete(name)
    except (OSError, ArrowException) as error:
        raise UserError(f"Can't write to the storage {storage}: {error}\n{ADVICE}") from None


def check_shared(storage: str | None, out: Path) -> None:
    """Has each node that is up read a file that the driver writes."""
    store, name = SharedStore(below(storage, CHECKPOINTS) if storage else str(out)), _probe_name()
    look = ray.remote(num_cpus=0)(SharedStore.blind_spot)
    here = ray.get_runtime_context().get_node_id()
    others = [node["NodeID"] for node in ray.nodes() if node["Alive"] and node["NodeID"] != here]
    store.write(name, b"")
    try:
        pins = [NodeAffinitySchedulingStrategy(node, soft=True) for node in others]
        found = ray.get([look.options(scheduling_strategy=pin).remote(store, name) for pin in pins])
    finally:
        store.delete(name)
    if problems := sorted(filter(None, found)):
        raise UserError(f"Trials need shared storage, but {problems[0]}. {ADVICE}")


def _probe_name() -> str:
    return f"probe-{uuid.uuid4().hex}"
