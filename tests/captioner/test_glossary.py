import numpy as np
import pytest
from PIL import Image
from safetensors.torch import save_file

from trainables.decoding.consensus import Ballot, Decoding, Memory, elect
from trainables.decoding.ensemble import Ensemble
from trainables.encoders.catalogue import load_encoder
from trainables.encoders.clip_text import clip_glossary
from trainables.encoders.encoder import Encoder
from trainables.model_folder import read_model, write_model
from trainables.vocabulary import Vocabulary

COLOURS = ("red", "green", "blue", "yellow", "black")
CAPTIONS = [("a", colour, "wall") for colour in COLOURS]


@pytest.fixture(scope="module")
def clip():
    return load_encoder("clip-vit-b32")


@pytest.fixture(scope="module")
def glossary(clip):
    return clip_glossary(clip.text_weights, [*CAPTIONS, ("antidisestablishmentarianism", "狗")])


@pytest.fixture(scope="module")
def features(clip):
    [batch] = clip.encode(Image.new("RGB", (64, 64), colour) for colour in COLOURS)
    return batch[0][:, 0]


def test_it_breaks_a_tie_for_the_draft_that_suits_the_image(glossary, features):
    ballots = [[Ballot([], CAPTIONS)] * len(COLOURS)]
    memory = Memory(features, [[("something",)], *[[("else",)]] * 4])
    assert elect(ballots, features, memory, Decoding(5), glossary) == CAPTIONS
    assert len(set(elect(ballots, features, memory, Decoding(5)))) == 1


def test_repeats_and_unknown_words_gain_nothing(glossary, features):
    drafts = [("red",), ("red", "red"), ("red", "unheard"), ("unheard",), ()]
    red, *others = glossary.match(drafts, features[0])
    assert red > 0
    np.testing.assert_allclose(others, [red, red, 0, 0], atol=1e-6)


def test_a_saved_model_keeps_it(clip, glossary, features, untrained, tmp_path):
    vocabulary, memory = Vocabulary.build(CAPTIONS), Memory(features, [CAPTIONS] * 5)
    ensemble = Ensemble([untrained(len(vocabulary))], vocabulary, memory, Decoding(5), glossary)
    write_model(tmp_path / "model", Encoder(clip.spec, {}), ensemble)
    kept = read_model(tmp_path / "model")[1].glossary
    assert (kept.match(CAPTIONS, features[0]) == glossary.match(CAPTIONS, features[0])).all()


def test_only_a_file_with_clips_text_half_offers_one(clip, tmp_path):
    assert load_encoder("clip-vit-b32", clip.text_weights).text_weights == clip.text_weights
    assert load_encoder("resnet18").text_weights is None
    save_file(clip.weights, tmp_path / "images.safetensors")
    assert load_encoder("clip-vit-b32", tmp_path / "images.safetensors").text_weights is None
