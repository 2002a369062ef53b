"""A progress bar for work that is usually over before it would be seen."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress

_PATIENCE_SECONDS = 1.0


@contextmanager
def progress_bar(description: str, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yields a function that advances it. It goes to standard error, if that is a terminal."""
    console = Console(stderr=True)
    progress = Progress(console=console, transient=True, redirect_stdout=False)
    task = progress.add_task(description, total=total)
    due = time.monotonic() + _PATIENCE_SECONDS

    def advance(steps: int) -> None:
        progress.advance(task, steps)
        if console.is_terminal and time.monotonic() > due:
            progress.start()

    try:
        yield advance
    finally:
        progress.live.stop()
