"""A command on the head that goes on when the connection ends, and can be watched again."""

import shlex
import subprocess
import time
from collections.abc import Callable

from sweeps.engine.cluster.head import SSH_FAILED, Head, Unreachable, in_rays_shell

RECONNECTIONS = 20  # in a row
PAUSE = 5.0  # seconds between them

# Outlives a Ctrl-C that is sent to its whole process group, so as to note how the command ended.
_WRAPPER = 'trap : INT; echo $$ > pid; (cd "$0" && exec "$@"); echo $? > status'


class Detached:
    """Its folder holds its `log`, `pid`, `status` and `request`, and a `lock` while it runs."""

    def __init__(self, head: Head, folder: str) -> None:
        self._head = head
        self._enter = f"mkdir -p {shlex.quote(folder)} && cd {shlex.quote(folder)} || exit"
        self._shown = 0  # bytes of the log
        self.watched = False  # whether `follow` has yet to see the end of a command

    def running(self) -> str | None:
        """The request that it was started with, if it is still running."""
        return self._run("flock --shared --nonblock lock true || cat request").decode() or None

    def start(self, command: list[str], working_folder: str, request: str) -> None:
        detach = shlex.join(["setsid", "--fork", "bash", "-c", _WRAPPER, working_folder, *command])
        script = (
            f"{self._enter}; exec 9> lock; flock --wait 10 9 || exit; rm -f pid status; "
            f"printf %s {shlex.quote(request)} > request; {detach} > log 2>&1 < /dev/null"
        )
        self._head.run(in_rays_shell(script))
        self._shown = 0

    def follow(self, show: Callable[[str], None]) -> int | None:
        """Shows each new line of its output. Returns its exit code, or None if it has none."""
        failures, self.watched = 0, True
        while failures < RECONNECTIONS:
            before = self._shown
            if self._tail(show) != SSH_FAILED:
                status = self._run("cat status 2> /dev/null || true")
                self.watched = False
                return int(status) if status else None
            failures = failures + 1 if self._shown == before else 0
            time.sleep(PAUSE)
        raise Unreachable("The connection to the head is lost.")

    def interrupt(self) -> None:
        self._run("flock --shared --nonblock lock true || kill -INT -- -$(cat pid)")

    def _tail(self, show: Callable[[str], None]) -> int:
        # Without the `exit`, bash would become tail, and nothing would reap the flock.
        script = (
            f"{self._enter}; flock --shared lock true > /dev/null 2>&1 & "
            f"tail --follow --pid=$! --bytes=+{self._shown + 1} log; exit"
        )
        with subprocess.Popen(
            self._head.command(script),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        ) as ssh:
            try:
                for line in ssh.stdout or ():
                    self._shown += len(line)
                    show(line.decode(errors="replace").rstrip("\n"))
            except BaseException:
                ssh.terminate()
                raise
        return ssh.returncode

    def _run(self, script: str) -> bytes:
        return self._head.run(f"{self._enter}; {script}")
