"""The source files that this process runs, which every node must run too."""

import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

PACKAGES = ("searchers", "sweeps", "trainables")


def copy_packages(destination: Path) -> None:
    for name in PACKAGES:
        shutil.copytree(
            _package_folder(name), destination / name, ignore=shutil.ignore_patterns("__pycache__")
        )


def copy_script(script: Path, destination: Path) -> None:
    """Copies a sweep script, and the modules that it has imported from its own folder."""
    files = {script}
    for name, module in list(sys.modules.items()):
        file = Path(getattr(module, "__file__", None) or "")
        top = name.partition(".")[0]
        beside = file.is_relative_to(script.parent / top) or file == script.with_name(f"{top}.py")
        if beside and top not in PACKAGES:
            files.add(file)
    for file in files:
        target = destination / file.relative_to(script.parent)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(file, target)


def _package_folder(name: str) -> Path:
    spec = find_spec(name)
    assert spec and spec.origin
    return Path(spec.origin).parent
