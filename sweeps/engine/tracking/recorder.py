"""Keeps MLflow up to date from a thread, so that a slow or dead store delays no trial."""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from sweeps.engine import sweep_folder
from sweeps.engine.journal import Journal
from sweeps.engine.redaction import without_secrets
from sweeps.engine.tracking.mirror import Mirror
from sweeps.engine.tracking.outputs import note_run, write_outputs
from sweeps.engine.tracking.runs import Runs
from sweeps.engine.tracking.store import tracking_uri
from trainables.errors import UserError

# All in seconds.
PAUSE = 2.0  # between updates, so that a trial's reports share a request
LONGEST_PAUSE = 30.0  # between tries of a store that is down
QUIET_WAIT = 10.0  # once the sweep is over, before saying what it waits for
PATIENCE = 20.0  # with a store that doesn't answer
LONG_PATIENCE = 600.0  # while a local store is made or the model is uploaded


class Recorder:
    def __init__(self, journal: Journal, uri: str, say: Callable[[str], None]) -> None:
        self._journal, self._uri, self._say = journal, uri, say
        self._runs = Runs(journal.path.parent.name)
        self._events_read = 0
        self._mirror: Mirror | None = None
        self._ending = "KILLED"
        self._closing, self._abandoned = threading.Event(), threading.Event()
        self._give_up_at = 0.0
        self._problem: str | None = None
        self._doubted = False
        self.run_id: str | None = None
        self._thread = threading.Thread(target=self._work, name="mlflow", daemon=True)
        self._thread.start()

    def close(self, ending: str) -> str | None:
        """Waits for as long as the store keeps answering. Returns why it is behind, if it is."""
        self._ending = ending
        self._give_up_at = max(self._give_up_at, time.monotonic() + PATIENCE)
        self._closing.set()
        explain_at = time.monotonic() + QUIET_WAIT
        try:
            while self._thread.is_alive():
                if time.monotonic() > self._give_up_at:
                    return "it doesn't answer"
                if time.monotonic() > explain_at:
                    self._say("Waiting for MLflow to catch up. Ctrl-C leaves that to the next run.")
                    explain_at = math.inf
                self._thread.join(0.1)
        finally:
            self._abandoned.set()
        return self._problem

    def _work(self) -> None:
        pause = PAUSE
        while not self._closing.is_set():
            was_working = self._problem is None
            self._try_update(last=False)
            if self._problem and was_working and not self._closing.is_set():
                self._say(
                    f"MLflow can't record in {without_secrets(self._uri)}: {self._problem}. "
                    "The sweep goes on, and the records will follow."
                )
            pause = min(2 * pause, LONGEST_PAUSE) if self._problem else PAUSE
            self._closing.wait(pause)
        if self._doubted:
            self._mirror = None  # look again for runs that a slow store made late
        self._try_update(last=True)
        if self._problem:  # perhaps only because the store was replaced, or was busy
            self._try_update(last=True)

    def _try_update(self, last: bool) -> None:
        try:
            self._update(last)
            self._problem = None
        except Exception as error:  # stores fail in many ways, and none may end the sweep
            self._mirror, self._doubted, self._problem = None, True, _cause(error)

    def _update(self, last: bool) -> None:
        runs = self._runs
        for event in self._journal.events[self._events_read :]:
            runs.apply(event)
            self._events_read += 1
        if last:
            runs.cut_short(self._ending)
        if self._mirror is None:
            self._allow(LONG_PATIENCE if self._uri.startswith("sqlite") else PATIENCE)
            self._mirror = Mirror(self._uri, self._journal)
            runs.changed = dict.fromkeys(runs.all)
        for number in list(runs.changed):
            self._allow(PATIENCE)
            self._mirror.write(number, runs.all[number])
            del runs.changed[number]
            self.run_id = self._mirror.parent.id if self._mirror.parent else None
        if last and self._journal.events[-1]["event"] == "finished":
            self._allow(LONG_PATIENCE)
            write_outputs(self._mirror, self._journal)

    def _allow(self, seconds: float) -> None:
        if self._abandoned.is_set():
            raise TimeoutError
        self._give_up_at = time.monotonic() + seconds


@contextmanager
def recording(
    journal: Journal, say: Callable[[str], None], uri: str | None = None
) -> Iterator[Recorder]:
    """Mirrors the journal while the block runs. However it ends, no run is left RUNNING."""
    uri, out = tracking_uri(uri), journal.path.parent
    recorder, ending = Recorder(journal, uri, say), "KILLED"
    try:
        yield recorder
    except Exception:
        ending = "FAILED"
        raise
    finally:
        if problem := recorder.close(ending):
            say(
                f"MLflow's records in {without_secrets(uri)} are incomplete: {problem}. "
                "Nothing is lost: run the same command again to complete them."
            )
    note_run(out, without_secrets(uri), recorder.run_id)


def record_folder(
    out: Path, uri: str | None = None, say: Callable[[str], None] = print
) -> str | None:
    """Records the sweep in `out`, without its dataset or Ray, and returns its run's id."""
    if not Journal(out / "journal.jsonl").events:
        raise UserError(f"{out} holds no sweep. Give the --out folder of one.")
    with sweep_folder.claim(out.resolve()) as journal, recording(journal, say, uri) as recorder:
        pass
    return recorder.run_id


def _cause(error: BaseException) -> str:
    """The innermost error says it most plainly."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    first_line = str(error).strip().partition("\n")[0] or type(error).__name__
    return without_secrets(first_line)[:300].rstrip(".")
