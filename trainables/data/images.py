"""Reads an image as a person sees it."""

import io
import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from trainables.data import limits
from trainables.errors import UserError

IMAGE_SUFFIXES = frozenset(
    {".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
)
# Pillow knows more, and hands some of those to outside programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_MANY_PIXELS = f"has more than the limit of {limits.IMAGE_PIXELS:,} pixels; scale it down"

# The limit above replaces Pillow's lower one.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class BrokenImage(Exception):
    """Its message completes a sentence that starts with the image's name."""


def read_image(source: Path | bytes | Image.Image) -> Image.Image:
    """Gives upright 8-bit RGB, on white where the image is transparent."""
    try:
        with _decoding():
            if isinstance(source, Image.Image):
                return _as_seen(source)
            return _as_seen(_open(source if isinstance(source, bytes) else read_file(source)))
    except BrokenImage as error:
        name = "The image" if isinstance(source, bytes | Image.Image) else source
        raise UserError(f"{name} {error}.") from None


def check_image(data: bytes) -> None:
    """Raises BrokenImage where `read_image` would fail, in a fraction of its time."""
    with _decoding():
        image = _open(data)
        image.draft(None, (1, 1))  # a JPEG is still read to its end, at an eighth of the size
        _as_seen(image)


def read_file(path: Path | str) -> bytes:
    """The bytes of an image file, or BrokenImage."""
    try:
        with open(path, "rb", buffering=0) as file:  # noqa: PTH123 - a Path costs more than the read
            if file.seek(0, io.SEEK_END) > limits.IMAGE_BYTES:
                raise BrokenImage(
                    f"is larger than the limit of {limits.IMAGE_BYTES >> 20} MB; scale it down"
                )
            file.seek(0)
            return file.readall()
    except OSError as error:
        raise BrokenImage(f"can't be read ({error.strerror})") from None


@contextmanager
def _decoding() -> Iterator[None]:
    try:
        yield
    except Image.DecompressionBombError:
        raise BrokenImage(_TOO_MANY_PIXELS) from None
    except UnidentifiedImageError:
        raise BrokenImage(f"is not an image in {', '.join(_FORMATS)} format") from None
    except (BrokenImage, MemoryError):
        raise
    except Exception as error:  # damaged files make Pillow's decoders raise nearly anything
        raise BrokenImage(f"is truncated or damaged ({error}); copy it again") from None


def _open(data: bytes) -> Image.Image:
    if not data:
        raise BrokenImage("is empty; copy it again")
    if data.startswith(b"version https://git-lfs"):
        raise BrokenImage("is a Git LFS pointer, not an image; run `git lfs pull`")
    return _within_limit(Image.open(io.BytesIO(data), formats=_FORMATS))


def _within_limit(image: Image.Image) -> Image.Image:
    if image.width * image.height > limits.IMAGE_PIXELS:
        raise BrokenImage(_TOO_MANY_PIXELS)
    if not image.width or not image.height:
        raise BrokenImage("has no pixels")
    return image


def _as_seen(image: Image.Image) -> Image.Image:
    _within_limit(image).load()
    turn = _upright_turn(image)
    rgb = _to_rgb(image)
    rgb.info = {}  # so that reading the result again doesn't turn it twice
    return rgb if turn is None else rgb.transpose(turn)


def _upright_turn(image: Image.Image) -> Image.Transpose | None:
    try:
        return _UPRIGHT.get(image.getexif().get(ExifTags.Base.Orientation, 1))
    except (SyntaxError, struct.error):  # viewers show an image with damaged EXIF as it is stored
        return None


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode[0] in "IF":
        image = _to_8_bits(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        return _from_print_colours(image, profile)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image.convert("RGB")


def _to_8_bits(image: Image.Image) -> Image.Image:
    """Pillow's own conversion clips at 255, which turns a 16-bit photo white."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32))
    ranges = (65535,) if image.mode.startswith("I;16") else (1, 255, 65535)
    brightest = values.max()
    white = next((top for top in ranges if brightest <= top), brightest)
    return Image.fromarray((values.clip(0) * (255 / white)).round().astype(np.uint8))


def _from_print_colours(image: Image.Image, profile: bytes) -> Image.Image:
    try:
        screen = ImageCms.createProfile("sRGB")
        return ImageCms.buildTransform(io.BytesIO(profile), screen, "CMYK", "RGB").apply(image)
    except ImageCms.PyCMSError:  # viewers ignore a damaged profile
        return image.convert("RGB")
