"""Reads a system's captions in COCO's results format."""

from pathlib import Path

from trainables.data import limits
from trainables.data.captions_file import is_unicode
from trainables.data.columns import as_id
from trainables.data.json_files import load_json
from trainables.data.references import References
from trainables.errors import UserError

_FORMAT = 'Results are a list like [{"image_id": 42, "caption": "a dog"}].'


def read_results(path: Path, references: References) -> dict[str, str]:
    """Gives each caption under the name that the references have for its image."""
    records = load_json(path, str(path))
    if not isinstance(records, list) or not records:
        raise UserError(f"{path} holds no list of results. {_FORMAT}")
    captions: dict[str, str] = {}
    numbers: dict[str, int] = {}
    unknown = []
    for number, record in enumerate(records, 1):
        where = f"{path}, result {number}"
        image_id, caption = _parse(record, where)
        match references.find(image_id):
            case []:
                unknown.append(image_id)
            case [name] if name in captions:
                raise UserError(
                    f"{where}: image {image_id!r} is repeated from result {numbers[name]}. "
                    "Keep one caption for each image."
                )
            case [name]:
                captions[name], numbers[name] = caption, number
            case names:
                raise UserError(
                    f"{where}: image {image_id!r} could be {names[0]} or {names[1]}. "
                    "Give its path as the image_id."
                )
    if unknown:
        raise UserError(
            f"{path} has unknown image ids ({len(unknown):,} of {len(records):,}), such as "
            f"{', '.join(map(repr, unknown[:3]))}. The references caption images such as "
            f"{next(iter(references.captions), None)!r}. Check that --references is the right "
            "file, or remove those results."
        )
    return captions


def _parse(record: object, where: str) -> tuple[int | str, str]:
    fields = record if isinstance(record, dict) else {}
    # `captune caption` writes "image".
    image_id = as_id(fields.get("image_id", fields.get("image")))
    caption = fields.get("caption")
    if image_id is None:
        raise UserError(f"{where}: the image_id is missing. {_FORMAT}")
    if not isinstance(caption, str) or not is_unicode(caption):
        raise UserError(f"{where}: the caption of {image_id!r} is missing or not text. {_FORMAT}")
    if len(caption) > limits.CAPTION_CHARACTERS:
        raise UserError(
            f"{where}: the caption of {image_id!r} is longer than the limit of "
            f"{limits.CAPTION_CHARACTERS:,} characters. Shorten it."
        )
    return image_id, caption
