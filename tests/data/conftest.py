import io
import json
import zlib

import pytest
from PIL import Image


class Files:
    """Builds a dataset's folder."""

    def __init__(self, root):
        self.root = root

    @staticmethod
    def picture(seed):
        """The bytes of a small JPEG that differs for each seed."""
        buffer = io.BytesIO()
        colour = tuple(zlib.crc32(str(seed).encode()).to_bytes(4))[:3]
        Image.new("RGB", (16, 16), colour).save(buffer, "JPEG", comment=str(seed))
        return buffer.getvalue()

    def write(self, name, content):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def images(self, folder, names):
        for name in names:
            self.write(f"{folder}/{name}", self.picture(name))

    def captioned(self, count, splits=None):
        """`count` images, named in captions.csv, with the given split for each."""
        names = [f"{number:03}.jpg" for number in range(count)]
        self.images("images", names)
        rows = [f"{name},a photo of a thing" for name in names]
        if splits:
            rows = [f"{row},{split}" for row, split in zip(rows, splits, strict=True)]
        header = "image,caption,split" if splits else "image,caption"
        self.write("captions.csv", "\n".join([header, *rows]) + "\n")
        return names


@pytest.fixture
def files(tmp_path):
    root = tmp_path / "mes données"
    root.mkdir()
    return Files(root)
