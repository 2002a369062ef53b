"""Guards a sweep's folder: one sweep in it, one run at a time, and nothing overwritten."""

import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from sweeps.engine.journal import Journal
from trainables.errors import UserError

OUTPUTS = ("result.json", "test_captions.json", "model", "report.html", "report.json")
CHECKPOINTS = "checkpoints"


@contextmanager
def claim(out: Path) -> Iterator[Journal]:
    """Holds the folder until the block ends or the process dies."""
    out.mkdir(parents=True, exist_ok=True)
    lock = FileLock(out / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise UserError(f"Another sweep is running in {out}. Wait, or use another --out.") from None
    try:
        journal = Journal(out / "journal.jsonl")
        if not journal.events and (
            taken := [name for name in (*OUTPUTS, CHECKPOINTS) if (out / name).exists()]
        ):
            raise UserError(f"{out} already holds {taken[0]}, but no sweep. Use another --out.")
        yield journal
    finally:
        lock.release()


def begin_or_resume(journal: Journal, settings: dict[str, Any]) -> None:
    settings = json.loads(json.dumps(settings))
    if not journal.events:
        journal.begin(settings)
        return
    for name, ours in settings.items():
        theirs = journal.settings.get(name)
        if isinstance(ours, dict) and isinstance(theirs, dict) and ours != theirs:
            key = next(key for key in ours | theirs if ours.get(key) != theirs.get(key))
            name, ours, theirs = f"{name} ({key})", ours.get(key), theirs.get(key)
        if ours != theirs:
            raise UserError(
                f"{journal.path.parent} holds a sweep whose {name.replace('_', '-')} is "
                f"{json.dumps(theirs)}, not {json.dumps(ours)}. "
                "Use its settings to go on with it, or another --out to start afresh."
            )


def is_finished(journal: Journal, budget: dict[str, Any]) -> bool:
    """Whether the folder's results are whole, and this budget has nothing to add to them."""
    last, out = journal.events[-1], journal.path.parent
    if last["event"] != "finished" or not all((out / name).exists() for name in OUTPUTS):
        return False
    trials, minutes = (budget[limit] or math.inf for limit in ("trials", "minutes"))
    had_trials, had_minutes = (last["budget"][limit] or math.inf for limit in ("trials", "minutes"))
    ended = sum(trial.status != "unfinished" for trial in journal.trials.values())
    used_up = ended == len(journal.trials) >= trials or journal.spent >= 60 * minutes
    return used_up or (trials <= had_trials and minutes <= had_minutes)
