import json
import random
import shutil

import numpy as np
import pytest
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.meteor.meteor import Meteor

from trainables.errors import UserError
from trainables.metrics import bootstrap, java, spice
from trainables.metrics.bootstrap import Tally
from trainables.metrics.scores import paired_test, score_captions

WORDS = [
    "a",
    "the",
    "dog",
    "dogs",
    "hound",
    "runs",
    "running",
    "on",
    "grass",
    "red",
    "big",
    "large",
]


def corpus(images, accuracy=0.6, seed=0):
    """Captions that keep this share of a reference's words."""
    rng = random.Random(0)
    references = {
        image: [" ".join(rng.choices(WORDS, k=rng.randint(4, 9))) for _ in range(3)]
        for image in range(images)
    }
    rng.seed(seed + 1)
    captions = {
        image: " ".join(
            w if rng.random() < accuracy else rng.choice(WORDS) for w in texts[0].split()
        )
        for image, texts in references.items()
    }
    return captions, references


def fake_java(folder, monkeypatch, script):
    (folder / "java").write_text(f"#!/bin/sh\n{script}\n")
    (folder / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(folder))


def test_bleu_of_any_subset_equals_pycocoevalcaps():
    captions, references = corpus(30)
    captions[0], captions[1] = "", "dog"
    scores = score_captions(captions, references, meteor=False)
    for ids in (range(30), range(4)):
        ours = {image: [captions[image]] for image in ids}
        expected, each = Bleu().compute_score({i: references[i] for i in ids}, ours, verbose=0)
        subset = scores.subset(ids)
        assert [subset.values[f"Bleu_{n}"] for n in (1, 2, 3, 4)] == pytest.approx(expected)
        assert subset.per_image["Bleu_4"] == pytest.approx(each[3])


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("java"), reason="needs Java")
def test_meteor_equals_pycocoevalcaps_on_exact_and_empty_captions(monkeypatch):
    captions, references = corpus(30)
    captions |= {0: "", 1: references[1][0], 2: references[2][1], 3: "zebra"}
    references[4].append("")
    expected, each = Meteor().compute_score(references, {i: [c] for i, c in captions.items()})
    captions[5] = captions[5].replace(" ", "\r\n")
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-Duser.language=de -Duser.country=DE")
    scores = score_captions(captions, references)
    assert scores.values["METEOR"] == pytest.approx(expected)
    assert scores.per_image["METEOR"] == pytest.approx(each)


def test_line_breaks_shift_no_caption():
    captions, references = corpus(6)
    broken = {i: c.replace(" ", "\r\x0b\u2028\n"[i % 4], 1) for i, c in captions.items()}
    scored = [score_captions(c, references, meteor=False) for c in (captions, broken)]
    assert scored[0].per_image == scored[1].per_image


def test_other_alphabets_score_like_english():
    captions, references = corpus(10)
    letters = str.maketrans("abdeghilnorstu", "аβدकกខလבあ犬éßñø")
    other = score_captions(
        {image: text.translate(letters) for image, text in captions.items()},
        {image: [text.translate(letters) for text in texts] for image, texts in references.items()},
        meteor=False,
    )
    assert other.values == pytest.approx(score_captions(captions, references, meteor=False).values)


def test_cider_is_null_where_it_would_be_0_for_any_caption():
    one = score_captions({1: "a dog"}, {1: ["a dog"], 2: ["a cat"]}, meteor=False)
    assert (one.values["CIDEr"], one.values["ROUGE_L"], one.intervals) == (None, 1, {})
    assert "two images" in one.reasons["CIDEr"]
    alike = score_captions({1: "a dog", 2: "a dog"}, {1: ["a dog"], 2: ["A dog."]}, meteor=False)
    assert "references differ" in alike.reasons["CIDEr"]


@pytest.mark.parametrize(
    ("script", "reason"),
    [(None, "install a Java"), ("echo no heap >&2; exit 1", "no heap"), ("echo hi", "unexpected")],
)
def test_meteor_is_null_without_a_working_java(tmp_path, monkeypatch, script, reason):
    monkeypatch.setenv("PATH", str(tmp_path))
    if script:
        fake_java(tmp_path, monkeypatch, script)
    scores = score_captions(*corpus(5))
    assert scores.values["METEOR"] is None
    assert reason in scores.reasons["METEOR"]
    assert scores.values["CIDEr"] > 0


def test_a_silent_java_is_given_up_on(tmp_path, monkeypatch):
    fake_java(tmp_path, monkeypatch, f"exec {shutil.which('sleep')} 60")
    with pytest.raises(java.Unavailable, match="no answer"):
        java.run_java([], seconds=0.1)


def test_spice_downloads_nothing_and_reads_the_jars_answer(tmp_path, monkeypatch):
    monkeypatch.setattr(spice, "scorer_folder", lambda _: tmp_path)
    scores = score_captions(*corpus(2), meteor=False, spice=True)
    assert "get_stanford_models" in scores.reasons["SPICE"]
    assert list(tmp_path.iterdir()) == []

    (tmp_path / "lib").mkdir()
    for name in ("stanford-corenlp-3.6.0.jar", "stanford-corenlp-3.6.0-models.jar"):
        (tmp_path / "lib" / name).touch()
    answer = [{"image_id": row, "scores": {"All": {"f": f}}} for row, f in ((1, 0.5), (0, 0.1))]
    script = f"""while [ "$1" != -out ]; do shift; done; echo '{json.dumps(answer)}' > "$2" """
    fake_java(tmp_path, monkeypatch, script)
    assert score_captions(*corpus(2), meteor=False, spice=True).per_image["SPICE"] == [0.1, 0.5]


def test_intervals_have_the_textbook_width_and_ignore_order():
    captions, references = corpus(200)
    scores = score_captions(captions, references, meteor=False)
    low, high = scores.intervals["CIDEr"]
    error = np.std(scores.per_image["CIDEr"]) / 200**0.5
    assert high - low == pytest.approx(2 * 1.96 * error, rel=0.1)
    assert all(a < scores.values[metric] < b for metric, (a, b) in scores.intervals.items())
    backwards = score_captions(dict(reversed(captions.items())), references, meteor=False)
    assert backwards.intervals["CIDEr"] == pytest.approx((low, high))


def test_the_paired_test_finds_a_real_gap_only():
    good, worse = (score_captions(*corpus(80, share), meteor=False) for share in (0.8, 0.3))
    for gap in paired_test(good, worse).values():
        assert gap.p_value < 0.01
        assert 0 < gap.interval[0] < gap.value < gap.interval[1]
    assert {(gap.value, gap.p_value) for gap in paired_test(good, good).values()} == {(0, 1)}
    with pytest.raises(UserError, match="same images"):
        paired_test(good, worse.subset(range(79)))


def test_equal_systems_differ_one_time_in_twenty():
    rng = np.random.default_rng(0)
    pairs = rng.exponential(size=(400, 1, 30)) + rng.exponential(size=(400, 2, 30))
    p_values = np.array([bootstrap.p_value(*map(Tally.mean_of, pair)) for pair in pairs])
    assert 0.02 < (p_values < 0.05).mean() < 0.08
