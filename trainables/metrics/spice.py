"""SPICE, from the jar that pycocoevalcap ships.

pycocoevalcap's wrapper downloads 384 MB unasked and writes into site-packages, so the jar is
called directly.
"""

import json
import tempfile
from pathlib import Path

import numpy as np

from trainables.metrics.bootstrap import Tally
from trainables.metrics.java import Unavailable, run_java, scorer_folder

_MODELS = ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar")


def spice_tally(captions: list[str], references: list[list[str]]) -> Tally:
    """Takes tokenised text."""
    folder = scorer_folder("spice")
    if not all((folder / "lib" / name).is_file() for name in _MODELS):
        raise Unavailable(
            "needs CoreNLP 3.6's models; `python -m pycocoevalcap.spice.get_stanford_models` "
            "downloads them (384 MB)"
        )
    items = [
        {"image_id": row, "test": ours, "refs": theirs}
        for row, (ours, theirs) in enumerate(zip(captions, references, strict=True))
    ]
    with tempfile.TemporaryDirectory() as scratch:
        question, answer = Path(scratch, "captions.json"), Path(scratch, "scores.json")
        question.write_text(json.dumps(items))
        jar = ["-Xmx8G", "-jar", str(folder / "spice-1.0.jar"), str(question)]
        try:
            run_java([*jar, "-out", str(answer), "-silent"], seconds=600 + 2 * len(items))
        except Unavailable as error:
            raise Unavailable(f"{error} (SPICE needs Java 8 to 13)") from None
        try:
            found = {
                i["image_id"]: i["scores"]["All"]["f"] for i in json.loads(answer.read_bytes())
            }
            return Tally.mean_of(np.array([float(found[row]) for row in range(len(items))]))
        except (OSError, ValueError, KeyError, TypeError):
            raise Unavailable("Java gave no score for some of the images") from None
