import numpy as np
import pytest
import torch

from trainables.models.network import Architecture, CaptionNetwork
from trainables.training.examples import Examples, Text
from trainables.vocabulary import Vocabulary

CPU = torch.device("cpu")
COLOURS, ANIMALS = ("red", "green", "blue", "grey"), ("dog", "cat", "bird")


@pytest.fixture
def float32(monkeypatch):
    """For comparing values closely, as on a CPU without bfloat16."""
    from trainables.hardware import fast_dtype

    monkeypatch.setattr(torch.cpu, "get_capabilities", lambda: {"cpu_name": "plain"})
    fast_dtype.cache_clear()
    yield
    fast_dtype.cache_clear()


@pytest.fixture(scope="session")
def toy():
    """Features that give away a colour and an animal, and captions of several lengths."""
    random = np.random.default_rng(0)
    kinds = [(random.integers(4), random.integers(3)) for _ in range(96)]
    features = 0.3 * random.standard_normal((len(kinds), 17, 24))
    sentences = []
    for image, (colour, animal) in enumerate(kinds):
        features[image, :, [colour, 4 + animal]] += 2
        subject = f"a {COLOURS[colour]} {ANIMALS[animal]}"
        texts = [f"{subject} sits", f"{subject} sits on the grass", f"here {subject} sits down"]
        sentences.append([text.split() for text in texts[: 2 + image % 2]])

    def make(characters=False):
        vocabulary = Vocabulary.build([s for group in sentences for s in group], characters)
        text = Text.encode(sentences, vocabulary)
        return vocabulary, Examples(features.astype(np.float16), text, CPU), sentences

    return make


@pytest.fixture
def untrained():
    def make(tokens, seed=0, **architecture):
        torch.manual_seed(seed)
        network = CaptionNetwork(Architecture(tokens, 24, 32, **architecture)).eval()
        network.embedding.data *= 4  # so that its choices are far from even
        return network

    return make
