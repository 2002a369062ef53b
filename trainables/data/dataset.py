"""A dataset as one checked table, with a row for each image."""

import gc
import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from trainables.data.folder import Folder
from trainables.data.images import BrokenImage, read_file
from trainables.data.layouts import Source, find_captions
from trainables.data.matching import Matches, match_images
from trainables.data.splits import FEWEST, SPLITS, Photo, settle_splits
from trainables.errors import UserError

_FEW_LOSSES, _SMALL_SHARE = 10, 0.05


@dataclass(frozen=True)
class Dataset:
    """Rows are ordered by split, then by id."""

    name: str
    source: str  # the captions files, in words
    table: pa.Table
    problems: list[str]
    notes: list[str]
    made_splits: frozenset[str]  # those that captune chose, in whole or in part

    def __len__(self) -> int:
        return self.table.num_rows

    def split(self, name: str) -> "Dataset":
        if name not in SPLITS:
            raise ValueError(f"{name!r} is not one of {SPLITS}")
        return replace(self, table=self.table.filter(pc.equal(self.table["split"], name)))

    def where(self, keep: Sequence[bool]) -> "Dataset":
        return replace(self, table=self.table.filter(pa.array(keep, pa.bool_())))

    @cached_property
    def ids(self) -> list[int | str]:
        """COCO's id where there is one, else the file name, or the path if names repeat."""
        pairs = zip(self.table["id"].to_pylist(), self.table["numbered"].to_pylist(), strict=True)
        return [int(image_id) if numbered else image_id for image_id, numbered in pairs]

    @cached_property
    def digests(self) -> list[str]:
        return self.table["digest"].to_pylist()

    @cached_property
    def captions(self) -> list[list[str]]:
        return self.table["captions"].to_pylist()

    @cached_property
    def digest(self) -> str:
        """Changes with the images, captions and splits, but not with where they are kept."""
        content = [self.digests, self.captions, self.table["split"].to_pylist()]
        return hashlib.sha256(json.dumps(content).encode()).hexdigest()

    def image_bytes(self, row: int) -> bytes:
        path = self.table["path"][row].as_py()
        try:
            data = read_file(path)
        except BrokenImage as error:
            raise UserError(f"{path} {error}. Put it back, or start again.") from None
        # Features are cached by digest, so other bytes would spoil later sweeps too.
        if hashlib.sha256(data).hexdigest() != self.table["digest"][row].as_py():
            raise UserError(f"{path} changed after it was checked. Run the command again.")
        return data

    def shortfall(self, splits: Sequence[str] = SPLITS) -> str | None:
        """Says why these splits are too small to use, if they are."""
        sizes = {split: len(self.split(split)) for split in SPLITS}
        if all(sizes[split] >= FEWEST[split] for split in splits):
            return None
        has = ", ".join(f"{size:,} {split}" for split, size in sizes.items())
        needs = ", ".join(f"{FEWEST[split]} {split}" for split in splits)
        return (
            f"{self.name} has too few distinct images ({has}), where at least {needs} are needed. "
            f"Add images, or check the splits that the names and rows of {self.source} give."
        )


@contextmanager
def garbage_collector_paused() -> Iterator[None]:
    """Searching millions of new captions and words for cycles takes a third of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@garbage_collector_paused()
def load_dataset(
    folder: Path,
    captions: Path | None = None,
    *,
    needs: Sequence[str] = SPLITS,
    mainly: str | None = None,
) -> Dataset:
    """Finds, reads and checks a dataset.

    `needs` names the splits that must be large enough for a sweep. With `mainly`, any number of
    images may be missing from the other splits that the dataset gives.
    """
    listing = Folder(folder)
    source = find_captions(listing, captions)
    matches = match_images(listing, source)
    _stop_if_much_is_lost(listing, source, matches, mainly)

    problems = [*listing.problems, *map(str, source.others)]
    problems += [problem for file in source.files for problem in file.problems]
    problems += [f"{why} It is left out." for _, why in matches.losses] + matches.problems
    notes = [note for file in source.files for note in file.notes]
    settled = settle_splits(matches.photos)
    problems += settled.problems
    notes += settled.notes
    if _lacks_spaces(settled.photos):
        notes.append(
            "Most captions have no spaces, so each counts as one word in training and in scores. "
            "Put spaces between their words."
        )
    dataset = Dataset(
        listing.root.name, str(source), _table(settled.photos), problems, notes, settled.made
    )
    if shortfall := dataset.shortfall(needs):
        raise UserError(shortfall)
    return dataset


def _stop_if_much_is_lost(
    folder: Folder, source: Source, matches: Matches, mainly: str | None
) -> None:
    kept = Counter(photo.split for photo in matches.photos)
    wanted: set[str | None] = {*kept, *(split for split, _ in matches.losses)}
    if mainly and kept[mainly]:
        wanted = {mainly}
    groups = {"": wanted} | {f"{split} ": {split} for split in SPLITS if split in wanted}
    for which, splits in groups.items():
        lost = [why for split, why in matches.losses if split in splits]
        total = len(lost) + sum(kept[split] for split in splits)
        if _too_many(len(lost), total):
            raise UserError(
                f"{len(lost):,} of the {total:,} {which}images in {source} can't be used, so "
                f"{folder.root} is probably the wrong folder, or not fully unpacked. Name the "
                f"folder that holds both the captions and the images.{_listed(lost)}"
            )
    # Wrong separators or broken quoting lose captions rather than images.
    faults = [problem for file in source.files for problem in file.problems]
    total = len(faults) + sum(len(e.captions) for f in source.files for e in f.entries.values())
    if len(faults) > _FEW_LOSSES and _too_many(len(faults), total):
        raise UserError(
            f"{len(faults):,} of the {total:,} captions in {source} can't be used. "
            f"Repair or remove them.{_listed(faults)}"
        )


def _too_many(lost: int, total: int) -> bool:
    return lost > max(_FEW_LOSSES, _SMALL_SHARE * total) or 2 * lost > total


def _listed(problems: list[str]) -> str:
    return "".join(f"\n  {problem}" for problem in problems[:3])


def _lacks_spaces(photos: list[Photo]) -> bool:
    """As Chinese, Japanese and Thai are written."""
    firsts = [photo.captions[0] for photo in photos]
    return 2 * sum(not text.isascii() and " " not in text for text in firsts) > len(firsts)


def _table(photos: list[Photo]) -> pa.Table:
    rows = sorted(
        zip(_unique_ids(photos), photos, strict=True),
        key=lambda row: (SPLITS.index(str(row[1].split)), str(row[0])),
    )
    return pa.table(
        {
            "id": pa.array([str(image_id) for image_id, _ in rows], pa.string()),
            "numbered": pa.array([isinstance(image_id, int) for image_id, _ in rows], pa.bool_()),
            "split": pa.array([photo.split for _, photo in rows], pa.string()),
            "path": pa.array([photo.path for _, photo in rows], pa.string()),
            "digest": pa.array([photo.digest for _, photo in rows], pa.string()),
            "captions": pa.array([p.captions for _, p in rows], pa.list_(pa.large_string())),
        }
    )


def _unique_ids(photos: list[Photo]) -> list[int | str]:
    """Test images come first in `photos`, so they keep their ids if those repeat across files."""
    names = Counter(photo.name for photo in photos)
    taken: dict[str, int | str] = {}
    for photo in photos:
        own = photo.name if names[photo.name] == 1 else photo.label
        choices = (photo.coco_id, own, f"{photo.digest[:16]}/{photo.label}")
        image_id = next(c for c in choices if c is not None and str(c) not in taken)
        taken[str(image_id)] = image_id
    return list(taken.values())
