import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from trainables.data.images import read_image
from trainables.errors import UserError

ORANGE = (230, 120, 20)


def saved(image, kind="PNG", **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def plain(mode, colour):
    return Image.new(mode, (8, 8), colour)


FILES = {
    "grey": (saved(plain("L", 90), "JPEG"), (90, 90, 90)),
    "one bit": (saved(plain("1", 1)), (255, 255, 255)),
    "palette": (saved(plain("RGB", ORANGE).quantize(), "GIF"), ORANGE),
    "clear palette": (saved(plain("RGB", ORANGE).quantize(), transparency=0), (255, 255, 255)),
    "clear": (saved(plain("RGBA", (0, 0, 0, 0))), (255, 255, 255)),
    "half clear": (saved(plain("LA", (0, 128))), (127, 127, 127)),
    "cmyk": (saved(plain("RGB", ORANGE).convert("CMYK"), "JPEG"), ORANGE),
    "cmyk, bad profile": (saved(plain("CMYK", (0, 0, 0, 0)), "JPEG", icc_profile=b"x"), (255,) * 3),
    "16 bits": (saved(plain("I;16", 90 * 257)), (90, 90, 90)),
    "16 dark bits": (saved(plain("I;16", 200)), (1, 1, 1)),
    "16 bits, big-endian": (saved(plain("I;16B", 90 * 257), "TIFF"), (90, 90, 90)),
    "floats": (saved(plain("F", 0.5), "TIFF"), (128, 128, 128)),
    "webp": (saved(plain("RGB", ORANGE), "WEBP", lossless=True), ORANGE),
    "bad exif": (saved(plain("RGB", ORANGE), exif=b"Exif\0\0nonsense"), ORANGE),
}


@pytest.mark.parametrize("kind", FILES)
def test_colours_are_as_seen_from_any_source(tmp_path, kind):
    data, colour = FILES[kind]
    (tmp_path / "misnamed.jpg").write_bytes(data)
    image = read_image(data)
    assert image.mode == "RGB"
    assert image.getpixel((4, 4)) == pytest.approx(colour, abs=2)
    for source in (tmp_path / "misnamed.jpg", Image.open(io.BytesIO(data)), image):
        assert read_image(source).tobytes() == image.tobytes()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_turned_upright_once(kind, orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    pixels = np.random.default_rng(0).integers(256, size=(6, 10, 3), dtype=np.uint8)
    data = saved(Image.fromarray(pixels), kind, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    opened = Image.open(io.BytesIO(data))
    for source in (data, opened, opened, read_image(data)):
        assert np.array_equal(read_image(source), upright)
    assert upright.size == ((6, 10) if orientation > 4 else (10, 6))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("side", [11_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    data = bytearray(saved(plain("1", 0)))
    data[16:24] = struct.pack(">II", side, side)
    data[29:33] = struct.pack(">I", zlib.crc32(data[12:29]))
    with pytest.raises(UserError, match="limit of 120,000,000 pixels"):
        read_image(bytes(data))


def test_errors_name_the_file(tmp_path):
    with pytest.raises(UserError, match=r"gone\.jpg can't be read"):
        read_image(tmp_path / "gone.jpg")
    (tmp_path / "cut.png").write_bytes(saved(Image.effect_noise((64, 64), 50))[:900])
    with pytest.raises(UserError, match=r"cut\.png is truncated"):
        read_image(tmp_path / "cut.png")
