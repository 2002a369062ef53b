"""Where captune keeps files, and how it writes them."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_folder() -> Path:
    """The folder for downloaded datasets and encoded images."""
    import platformdirs

    return Path(os.environ.get("CAPTUNE_CACHE") or platformdirs.user_cache_dir("captune")).resolve()


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a scratch name to write to, so that `path` is only ever absent, old or whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.part")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
