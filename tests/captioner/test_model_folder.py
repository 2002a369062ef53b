from pathlib import Path

import numpy as np
import pytest
import torch

from trainables.model_folder import read_model

STORED = {
    "model-v1": [
        "w31 w36 w31 w22 w31 w36",
        "w22 w18 w31 w18 w36 w22",
        "w22 w36 w0 w31 w0 w22",
        "w22 w31 w36 w31 w22 w31",
    ],
    "model-v2": [
        "w31 w22 w28 w22 w20 w22",
        "w15 w37 w24 w15 w37 w23",
        "w2 w5 w2 w10 w3 w10",
        "w22 w31 w36 w31 w22 w31",
    ],
}
STORED["model-v3"] = STORED["model-v2"]  # the same networks, with a casting vote


@pytest.mark.parametrize("name", STORED)
def test_a_model_of_an_earlier_format_writes_the_captions_that_it_always_did(float32, name):
    _, ensemble = read_model(Path(__file__).with_name(name))
    assert ensemble.decoding.finished_only == (name != "model-v1")
    assert ensemble.decoding.casting_vote == (0.04 if name == "model-v3" else 0)
    features = torch.from_numpy(np.random.RandomState(1).randn(4, 17, 8)).half()
    assert [" ".join(words) for words in ensemble.caption({0: features})] == STORED[name]
