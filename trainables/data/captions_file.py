"""What a captions file says, whatever its format."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from trainables.data import limits
from trainables.data.text import has_words
from trainables.errors import UserError


class NotCaptions(UserError):
    """The file is something else, such as a read-me or a list of names."""


@dataclass(slots=True)
class Entry:
    """One image, as a captions file names it."""

    image: str
    where: str  # the file and line of its first mention
    split: str = ""  # as the file spells it
    coco_id: int | str | None = None
    unpacked: str = ""  # where its bytes are, if they came inside the captions file
    captions: list[str] = field(default_factory=list)


@dataclass
class CaptionsFile:
    """A reader fills this in, row by row."""

    path: Path
    label: str  # what messages call the file
    for_training: bool = True  # scoring needs no images, and keeps captions such as "42"
    entries: dict[tuple[str, str, str], Entry] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def entry(self, image: str, place: str, split: str = "", unpacked: str = "") -> Entry:
        key = (image, split, unpacked)
        if key not in self.entries:
            self.entries[key] = Entry(image, f"{self.label}, {place}", split, unpacked=unpacked)
        return self.entries[key]

    def add(self, entry: Entry, captions: Iterable[object], place: str) -> None:
        for caption in captions:
            if fault := self._fault(caption):
                self.problems.append(
                    f"{self.label}, {place}: a caption of {entry.image} {fault}, and is left out."
                )
            else:
                entry.captions.append(" ".join(str(caption).split()))

    def lose_row(self, place: str, why: str) -> None:
        self.problems.append(f"{self.label}, {place}: {why}, and is left out.")

    def _fault(self, caption: object) -> str | None:
        if not isinstance(caption, str):
            return "is empty" if caption is None else "is not text"
        if len(caption) > limits.CAPTION_CHARACTERS:
            return f"is longer than the limit of {limits.CAPTION_CHARACTERS:,} characters"
        if not caption or caption.isspace():
            return "is empty"
        if not is_unicode(caption):
            return "holds half of a Unicode character"
        if self.for_training and not has_words(caption):
            return f"has no words ({caption[:20]!r})"
        return None


def is_unicode(text: str) -> bool:
    """JSON escapes and old file names can hold surrogates, which UTF-8 can't store."""
    return text.isascii() or not any("\ud800" <= character <= "\udfff" for character in text)


def check_size(path: Path, label: str) -> None:
    if path.stat().st_size > limits.CAPTIONS_FILE_BYTES:
        raise UserError(
            f"{label} is larger than the limit of {limits.CAPTIONS_FILE_BYTES >> 20:,} MB for a "
            "text file. Captions in Parquet have no limit."
        )


def read_lines(path: Path, label: str) -> list[str]:
    check_size(path, label)
    try:
        return path.read_text(encoding="utf-8-sig").split("\n")
    except OSError as error:
        raise unreadable(label, error) from None
    except UnicodeDecodeError as error:
        raise not_utf8(label, error) from None


def not_utf8(label: str, error: UnicodeDecodeError) -> UserError:
    line = error.object.count(b"\n", 0, error.start) + 1
    return UserError(
        f"{label}, line {line}: the text is not UTF-8. Save the file as UTF-8 "
        '(in Excel, as "CSV UTF-8").'
    )


def unreadable(label: str, error: OSError) -> UserError:
    return UserError(f"{label} can't be read ({error.strerror}).")
