"""Runs the scorers that are written in Java."""

import shutil
import subprocess
from importlib.resources import files
from pathlib import Path


class Unavailable(Exception):
    """A metric can't run. The message says why, and what would let it."""


def scorer_folder(name: str) -> Path:
    """Where pycocoevalcap keeps a scorer's files."""
    return Path(str(files("pycocoevalcap") / name))


def run_java(arguments: list[str], *, seconds: float, text: str = "") -> str:
    """Feeds `text` to Java and gives what it prints, whatever the user's locale."""
    java = shutil.which("java")
    if java is None:
        raise Unavailable("needs Java; install a Java runtime and put `java` on PATH")
    locale = ["-Duser.language=en", "-Duser.country=US", "-Dfile.encoding=UTF-8"]
    try:
        done = subprocess.run(
            [java, *locale, *arguments],
            input=text,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except subprocess.TimeoutExpired:
        raise Unavailable(f"Java gave no answer in {seconds:.0f} s") from None
    except OSError as error:
        raise Unavailable(f"{java} can't start ({error.strerror})") from None
    if done.returncode:
        said = (done.stderr.strip() or done.stdout.strip()).partition("\n")[0]
        raise Unavailable(f"Java failed with exit status {done.returncode}: {said or 'no message'}")
    return done.stdout
