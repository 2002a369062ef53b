"""The largest input that captune reads."""

IMAGE_PIXELS = 120_000_000
IMAGE_BYTES = 256 * 2**20
CAPTION_CHARACTERS = 5_000
CAPTIONS_FILE_BYTES = 2**30  # Parquet is streamed, and has no limit
FILES = 5_000_000  # in a dataset's folder, at any depth
