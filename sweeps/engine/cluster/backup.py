"""Keeps a copy of each cluster sweep's folder in the shared storage, which outlives the head."""

import contextlib
import io
import threading
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from sweeps.engine import sweep_folder
from sweeps.engine.cluster import copies
from sweeps.engine.cluster.config import running_cluster
from sweeps.engine.cluster.storage import ADVICE, SharedStore, below, check_writable
from sweeps.engine.sweep import Sweep
from trainables.errors import UserError

FOLDER = "sweeps"
ARCHIVE = "results.zip"  # one file, so that it is replaced whole or not at all
PAUSE = 10.0  # seconds between backups


class Backup:
    def __init__(self, storage: str, out: Path) -> None:
        self._store = SharedStore(below(storage, FOLDER, copies.cluster_name(out)))
        self._out = out
        self._saved_journal = b""
        self._saved_files: dict[Path, int] = {}

    def restore(self) -> None:
        """Brings the folder up to date, if the backup is ahead of it."""
        names = self._store.names()
        journal = self._store.read(copies.JOURNAL) if copies.JOURNAL in names else b""
        ahead = copies.lead(journal, self._out)
        if ahead > 0 or (journal and ahead == 0 and not (self._out / "model").exists()):
            with copies.receiving(self._out) as incoming:
                (incoming / copies.JOURNAL).write_bytes(journal)
                if ARCHIVE in names:
                    zipfile.ZipFile(io.BytesIO(self._store.read(ARCHIVE))).extractall(incoming)

    def save(self) -> None:
        """The results go first, so the backup's journal never promises results that it lacks."""
        if not (journal := copies.read_journal(self._out)):
            return
        if copies.is_finish(journal.splitlines()[-1]):
            paths = [p for top in copies.outputs(self._out) for p in (top, *top.rglob("*"))]
            files = {path: path.stat().st_mtime_ns for path in paths if path.is_file()}
            if files != self._saved_files:
                content = io.BytesIO()
                with zipfile.ZipFile(content, "w", strict_timestamps=False) as archive:
                    for path in files:
                        archive.write(path, path.relative_to(self._out))
                self._store.write(ARCHIVE, content.getvalue())
                self._saved_files = files
        if journal != self._saved_journal:
            self._store.write(copies.JOURNAL, journal)
            self._saved_journal = journal


def backed_up_names(storage: str) -> list[str]:
    return SharedStore(below(storage, FOLDER)).names()


@contextlib.contextmanager
def in_storage(sweep: Sweep, out: Path, say: Callable[[str], None]) -> Iterator[Sweep]:
    """Yields the sweep with its storage settled. On a cluster, its folder is backed up there."""
    cluster = running_cluster()
    config = cluster.config if cluster else None
    storage = sweep.storage or (config.storage if config else None)
    if storage:
        check_writable(storage)
    elif config and config.fields["max_workers"]:
        raise UserError(f"Trials on the cluster {config.name} need shared storage. {ADVICE}")
    if not (cluster and storage):
        yield sweep
        return
    with sweep_folder.claim(out):
        backup = Backup(storage, out)
        backup.restore()
    over = threading.Event()

    def keep_saving() -> None:
        while not over.wait(PAUSE):
            with contextlib.suppress(OSError):  # the next round makes up for it
                backup.save()

    saver = threading.Thread(target=keep_saving, name="backup", daemon=True)
    saver.start()
    try:
        yield replace(sweep, storage=storage)
    finally:
        over.set()
        saver.join()
        try:
            backup.save()
        except OSError as error:
            say(
                f"The backup in {storage} is behind: {error}\n"
                f"Run the same command again before `ray down`, or copy {out} from the head."
            )
