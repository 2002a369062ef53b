"""Runs captune as a user does: in a process of its own."""

import atexit
import contextlib
import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

ROOT = Path(__file__).resolve().parents[1]
BIN = Path(sys.executable).parent
PATIENCE = 600  # seconds


class Run:
    """`captune ARGUMENTS`, or `python ARGUMENTS` if they start with a script."""

    def __init__(self, folder, *arguments, env=None):
        self.folder = Path(folder)
        program = sys.executable if str(arguments[0]).endswith(".py") else BIN / "captune"
        self._stdout, self._stderr = (tempfile.TemporaryFile("w+") for _ in range(2))  # noqa: SIM115
        self.process = psutil.Popen(
            [program, *map(str, arguments)],
            cwd=folder,
            stdin=subprocess.DEVNULL,
            stdout=self._stdout,
            stderr=self._stderr,
            env={**os.environ, "PATH": _without_java(), **(env or {})},
            start_new_session=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )

    @property
    def stdout(self):
        return _text(self._stdout)

    @property
    def stderr(self):
        return _text(self._stderr)

    def finish(self, code=0):
        try:
            assert self.process.wait(PATIENCE) == code, self.stdout + self.stderr
        finally:
            self.kill()
        assert "Traceback" not in self.stdout + self.stderr, self.stdout + self.stderr
        return self

    def until(self, condition):
        """Waits for a function to be true, or for some text to be printed."""
        met = condition if callable(condition) else lambda: condition in self.stdout
        give_up = time.monotonic() + PATIENCE
        while not met():
            assert self.process.poll() is None or met(), self.stdout + self.stderr
            assert time.monotonic() < give_up
            time.sleep(0.02)
        return self

    def family(self):
        with contextlib.suppress(psutil.NoSuchProcess):
            return [self.process, *self.process.children(recursive=True)]
        return []

    def kill(self):
        for process in self.family():
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()

    def interrupt(self):
        os.killpg(self.process.pid, signal.SIGINT)  # as a terminal does on Ctrl-C
        return self.finish(code=130)


@functools.cache
def _without_java():
    """A PATH with only the shell that Ray needs. METEOR alone would add seconds to each sweep."""
    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    Path(folder, "bash").symlink_to(shutil.which("bash"))
    return os.pathsep.join([str(BIN), folder])


def _text(file):
    return os.pread(file.fileno(), 10**7, 0).decode(errors="replace")


def events(out, kind):
    path = Path(out, "journal.jsonl")
    whole_lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [event for event in map(json.loads, whole_lines) if event["event"] == kind]


def result_of(out):
    return json.loads(Path(out, "result.json").read_text())
