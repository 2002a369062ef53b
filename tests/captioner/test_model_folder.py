from pathlib import Path

import numpy as np
import torch

from trainables.model_folder import read_model


def test_a_model_of_format_1_writes_the_captions_that_it_always_did(float32):
    _, ensemble = read_model(Path(__file__).with_name("model-v1"))
    assert not ensemble.decoding.finished_only
    features = torch.from_numpy(np.random.RandomState(1).randn(4, 17, 8)).half()
    assert [" ".join(words) for words in ensemble.caption({0: features})] == [
        "w31 w36 w31 w22 w31 w36",
        "w22 w18 w31 w18 w36 w22",
        "w22 w36 w0 w31 w0 w22",
        "w22 w31 w36 w31 w22 w31",
    ]
