"""Reads reference captions for scoring, without their images."""

from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

from trainables.data.captions_file import CaptionsFile
from trainables.data.folder import Folder, fold, stem_of
from trainables.data.layouts import find_captions, read_captions


@dataclass
class References:
    captions: dict[str, list[str]] = field(default_factory=dict)  # by the image's name
    problems: list[str] = field(default_factory=list)
    _by_id: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    _by_name: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))

    def add(self, file: CaptionsFile) -> None:
        self.problems += file.problems
        for entry in file.entries.values():
            if entry.captions:
                name = entry.image.replace("\\", "/").removeprefix("./")
                self.captions.setdefault(name, []).extend(entry.captions)
                for alias in (name.rpartition("/")[2], stem_of(name)):
                    self._by_name[fold(alias)].add(name)
                if entry.coco_id is not None:
                    self._by_id[str(entry.coco_id)].add(name)

    def find(self, image_id: int | str) -> list[str]:
        """The images that an id may mean: by COCO's id, or by name with or without its suffix."""
        name = str(image_id).strip().replace("\\", "/")
        if name in self._by_id:
            return sorted(self._by_id[name])
        if name in self.captions:
            return [name]
        folder, _, last = f"/{fold(name)}".rpartition("/")
        found = []
        for known in sorted(self._by_name.get(last, ())):
            known_folder = f"/{fold(known)}".rpartition("/")[0]
            if folder.endswith(known_folder) or known_folder.endswith(folder):
                found.append(known)
        return found


def read_references(path: Path) -> References:
    """From one captions file, or from whichever a dataset's folder holds."""
    if path.is_dir():
        files = find_captions(Folder(path), for_training=False).files
    else:
        files = [read_captions(path, str(path), for_training=False)]
    references = References()
    for file in files:
        references.add(file)
    return references
