import numpy as np
import pytest
from pycocoevalcap.cider.cider import Cider as Official

from trainables.metrics.cider import Cider


def corpus(seed):
    random = np.random.default_rng(seed)

    def sentence(least):
        return [f"w{n}" for n in random.zipf(1.6, random.integers(least, 14)) % 12]

    references = [
        [sentence(1) for _ in range(random.integers(1, 7))] for _ in range(random.integers(2, 30))
    ]
    return references, [sentence(0) for _ in references]


@pytest.mark.parametrize("seed", range(25))
def test_equals_pycocoevalcap(seed):
    references, captions = corpus(seed)
    _, expected = Official().compute_score(
        {row: [" ".join(words) for words in group] for row, group in enumerate(references)},
        {row: [" ".join(words)] for row, words in enumerate(captions)},
    )
    np.testing.assert_allclose(Cider(references).score(captions), expected, atol=1e-9)


def test_many_captions_of_one_image_score_as_they_would_alone():
    references, captions = corpus(0)
    cider = Cider(references)
    alone = [cider.score([caption], np.array([1]))[0] for caption in captions]
    np.testing.assert_allclose(cider.score(captions, np.ones(len(captions), int)), alone)
    assert max(alone) > 0


def test_weights_share_out_the_score():
    references = [[["a", "dog"], ["a", "cat"]], [["the", "bird"]]]
    weighted = Cider(references, weights=np.array([0.9, 0.1, 1]))
    dog, cat = weighted.score([["dog"], ["cat"]], np.zeros(2, int))
    assert dog == pytest.approx(9 * cat)
    assert cat > 0


def test_empty_captions_score_nothing():
    assert Cider([[["a"]], [["b"]]]).score([[], []]).tolist() == [0, 0]
