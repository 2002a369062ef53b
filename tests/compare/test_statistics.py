import numpy as np
import pytest
from scipy import stats

from sweeps.engine.compare.statistics import METRICS, estimate, holm, sample_scores, sizes
from trainables.metrics.scores import score_captions


def system(rng, difficulty, resamples, seeds, truth, seed_noise):
    """Scores that vary by seed, by the images' difficulty, and by what this system finds hard."""
    per_image = truth + difficulty + rng.normal(0, 0.3, len(difficulty))
    per_seed = per_image + rng.normal(0, seed_noise, (seeds, 1))
    return per_seed @ resamples.T / len(difficulty)


@pytest.mark.parametrize(("seeds", "seed_noise"), [(3, 0.1), (3, 0.005), (30, 0.1)])
def test_intervals_hold_the_true_difference_95_times_in_100(seeds, seed_noise):
    rng, images = np.random.default_rng(0), 100
    resamples = np.vstack([np.ones(images), rng.multinomial(images, [1 / images] * images, 300)])
    held = []
    for _ in range(500):
        difficulty = rng.normal(0, 1, images)
        ours, theirs = (system(rng, difficulty, resamples, seeds, t, seed_noise) for t in (0.1, 0))
        gap = estimate(ours, theirs)
        held.append(gap.low < 0.1 < gap.high)
        assert (gap.p_value < 0.05) == (gap.low > 0 or gap.high < 0)
        assert gap.high - gap.low < 1.2  # unpaired, the difficulty alone would add 0.55
    assert 0.92 < np.mean(held) < 0.98


def test_without_images_it_is_welchs_test():
    rng = np.random.default_rng(1)
    ours, theirs = rng.normal(1, 1, 9), rng.normal(0, 3, 4)
    welch = stats.ttest_ind(ours, theirs, equal_var=False)
    gap = estimate(ours[:, None], theirs[:, None])
    assert (gap.low, gap.high, gap.p_value) == pytest.approx(
        (*welch.confidence_interval(), welch.pvalue)
    )


def test_a_system_does_not_differ_from_itself():
    scores = np.tile(np.random.default_rng(0).random(50), (3, 1))
    assert estimate(scores, scores) == (0, 0, 0, 1)


def test_holm():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_samples_give_the_official_scores_and_their_intervals():
    rng = np.random.default_rng(0)
    words = ["dog", "cat", "runs", "sits", "red", "ball", "on", "grass"]

    def sentence():
        return " ".join(rng.choice(words, 7))

    scores = score_captions(
        {i: sentence() for i in range(60)},
        {i: [sentence(), sentence()] for i in range(60)},
        meteor=False,
    )
    sample = sample_scores(scores)
    assert sizes(60) == [25, 50, 60] and len(sample) == 3
    assert sample[-1, :, 0] == pytest.approx([scores.values[m] for m in METRICS], rel=1e-5)
    cider = estimate(np.array([sample[-1, -1]] * 2))
    assert (cider.low, cider.high) == pytest.approx(scores.intervals["CIDEr"], rel=0.03)
