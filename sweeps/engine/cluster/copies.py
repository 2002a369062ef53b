"""A sweep's folder may lie on the laptop, on the head and in the storage. The journal only grows,
so of two copies the newer is the one whose journal starts with the other's."""

import json
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from sweeps.engine.sweep_folder import OUTPUTS
from trainables.errors import UserError
from trainables.files import replacing

JOURNAL = "journal.jsonl"
NAME_FILE = ".cluster-name"


def cluster_name(out: Path) -> str:
    """The sweep's name on heads and in the storage. A folder that is deleted gets a new one."""
    file = out / NAME_FILE
    if not file.exists():
        stem = re.sub(r"[^A-Za-z0-9_]+", "-", out.name)[:40].strip("-") or "sweep"
        with replacing(file) as scratch:
            scratch.write_text(f"{stem}-{uuid.uuid4().hex[:8]}")
    if not re.fullmatch(r"\w[\w-]*", name := file.read_text().strip(), re.ASCII):
        raise UserError(f"{file} is damaged. Delete it, and run the same command again.")
    return name


def read_journal(out: Path) -> bytes:
    return whole_lines((out / JOURNAL).read_bytes()) if (out / JOURNAL).exists() else b""


def whole_lines(journal: bytes) -> bytes:
    return journal[: journal.rfind(b"\n") + 1]


def is_finish(line: bytes) -> bool:
    """Whether this line of a journal says that new results are written."""
    return json.loads(line)["event"] == "finished"


def lead(journal: bytes, out: Path) -> int:
    """By how many bytes another copy's journal is ahead of the one in `out`."""
    ours, theirs = read_journal(out), whole_lines(journal)
    if not (theirs.startswith(ours) or ours.startswith(theirs)):
        raise UserError(
            f"The sweep in {out} and its copy on the cluster have each gone on without the other. "
            f"To go on from this one, delete {out / NAME_FILE}. "
            "`captune fetch` then brings the other into a folder of its own."
        )
    return len(theirs) - len(ours)


def outputs(out: Path) -> list[Path]:
    """What travels with the journal. Any other file in the folder is the user's, and stays."""
    return [out / name for name in OUTPUTS if (out / name).exists()]


@contextmanager
def receiving(out: Path) -> Iterator[Path]:
    """Yields a folder for another copy of the sweep, and takes from it whatever is newer."""
    incoming = out / ".incoming"
    shutil.rmtree(incoming, ignore_errors=True)
    incoming.mkdir()
    try:
        yield incoming
        journal = read_journal(incoming)
        ahead = lead(journal, out)
        news = journal[len(journal) - ahead :].splitlines()
        for path in outputs(incoming):
            target = out / path.name
            if any(map(is_finish, news)) or (ahead >= 0 and not target.exists()):
                if target.is_dir():
                    target.rename(incoming / f".old-{path.name}")
                path.replace(target)
        if ahead > 0:  # last, because it vouches for the rest
            (incoming / JOURNAL).replace(out / JOURNAL)
    finally:
        shutil.rmtree(incoming, ignore_errors=True)
