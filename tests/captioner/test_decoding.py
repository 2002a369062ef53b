import numpy as np
import pytest
import torch

from benchmarks.plain import PlainNetwork
from trainables.decoding.beams import beam_captions
from trainables.decoding.consensus import Ballot, Decoding, Memory, drafts, elect
from trainables.decoding.ensemble import Ensemble
from trainables.decoding.prefixes import Prefixes, Tiles
from trainables.decoding.search import Writer
from trainables.vocabulary import END, SPECIAL_TOKENS, START, UNKNOWN, Vocabulary

VOCABULARY = Vocabulary((*SPECIAL_TOKENS, *(f"w{n}" for n in range(200))))


def memory(images=300):
    captions = [[[f"w{image % 200}", "w1"], [f"w{image % 7}"]] for image in range(images)]
    return Memory(torch.randn(images, 24, generator=torch.Generator().manual_seed(0)), captions)


@pytest.mark.parametrize(("seed", "width"), [(1, 3), (2, 3), (3, 5)])
def test_batched_beams_equal_one_image_at_a_time(untrained, float32, seed, width):
    network, features = untrained(len(VOCABULARY), seed), torch.randn(40, 17, 24)
    network.token_bias.data[END] = 4  # so that captions end at many lengths
    plain = PlainNetwork(network).eval()
    ours = beam_captions(network, features.__getitem__, len(features), VOCABULARY, 12, width)
    assert ours == [VOCABULARY.decode(plain.caption(image, 12, width)) for image in features]
    assert len(set(map(len, ours))) > 1


def test_samples_follow_the_networks_distribution(untrained):
    network, draws = untrained(len(VOCABULARY)), 4_000
    sight = network.look(torch.randn(1, 17, 24))
    noise = ((torch.arange(draws) + 0.5) / draws).view(1, 1, draws)
    tokens = Writer(network, sight, 0, longest=1).samples(noise).tokens.flatten()
    tree = Prefixes(network, sight, 0, Tiles(1, 1))
    _, [logits] = tree.extend(torch.tensor([0]), torch.tensor([START]), lambda x: (x,))
    expected = logits[0, UNKNOWN + 1 : len(VOCABULARY)].softmax(0)
    counts = torch.bincount(tokens, minlength=len(VOCABULARY))
    assert counts[: UNKNOWN + 1].sum() == 0
    torch.testing.assert_close(counts[UNKNOWN + 1 :] / draws, expected, atol=2 / draws, rtol=0)


@pytest.mark.parametrize(("favourite", "length"), [(UNKNOWN, None), (END, 1), (-END, 6)])
def test_a_caption_always_comes_out_with_no_special_token(untrained, favourite, length):
    network = untrained(len(VOCABULARY))
    network.token_bias.data[abs(favourite)] = 50 * np.sign(favourite)
    ensemble = Ensemble([network], VOCABULARY, memory(), Decoding(longest=6))
    for words in ensemble.caption({0: torch.randn(3, 17, 24).half()}):
        assert words
        assert not set(words) & set(SPECIAL_TOKENS)
        assert length in (None, len(words))


def test_a_vocabulary_smaller_than_the_beam_still_works(untrained):
    vocabulary = Vocabulary((*SPECIAL_TOKENS, "dog"))
    ensemble = Ensemble([untrained(5)], vocabulary, memory(2), Decoding(longest=3))
    assert set(ensemble.caption({0: torch.randn(1, 17, 24).half()})[0]) == {"dog"}


def test_a_caption_depends_on_its_image_alone(untrained):
    networks = [untrained(len(VOCABULARY), seed) for seed in (0, 1)]
    ensemble = Ensemble(networks, VOCABULARY, memory(), Decoding(longest=8))
    features = torch.randn(19, 17, 24).half()
    together = ensemble.caption({0: features})
    order = torch.randperm(19)
    assert ensemble.caption({0: features[order]}) == [together[row] for row in order]
    assert ensemble.caption({0: features[11:12]}) == together[11:12]
    assert len(set(together)) > 10


@pytest.mark.parametrize("kind", [{}, {"cell": "peephole"}, {"decoder": "cnn"}])
def test_drafts_that_share_a_beginning_are_those_written_alone(untrained, kind):
    network = untrained(len(VOCABULARY), **kind)
    network.token_bias.data[[END, 10, 11]] = 7  # so that many begin alike, and end apart
    sight, noise = network.look(torch.randn(5, 17, 24)), torch.rand(8, 5, 12)
    writer = Writer(network, sight, 0, longest=8, steady=True)
    together = writer.samples(noise).tokens
    alone = [writer.samples(one).tokens for one in noise.split(1, dim=2)]
    assert torch.equal(together, torch.cat(alone, dim=1))
    assert len(together[0, :, 0].unique()) < 12


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_every_draft_depends_on_its_image_alone(untrained, monkeypatch, dtype):
    for module in ("trainables.hardware", "trainables.training.examples"):
        monkeypatch.setattr(f"{module}.fast_dtype", lambda _: dtype)
    network, features = untrained(len(VOCABULARY)), torch.randn(11, 17, 24).half()
    together = drafts(network, features, VOCABULARY, Decoding(longest=6))
    assert drafts(network, features[4:], VOCABULARY, Decoding(longest=6)) == together[4:]


def test_consensus_takes_the_draft_that_most_agree_with_unless_it_stutters():
    def winner(proposals, votes):
        ballot = Ballot(*([tuple(text.split()) for text in texts] for texts in (proposals, votes)))
        [words] = elect([[ballot]], torch.randn(1, 24), memory(), Decoding(10, neighbours_share=0))
        return " ".join(words)

    votes = [
        "a cat sleeps on it",
        "a dog runs home fast",
        "see a dog runs home",
        "my dog runs home",
    ]
    assert winner(["a bird sings", "a dog runs home"], votes) == "a dog runs home"
    assert winner(["a boy eats"], ["a boy eats a eats a toy"] * 3) == "a boy eats"


def test_a_draft_that_trails_off_wins_only_if_every_draft_does():
    people = Memory(torch.randn(300, 24), [[["ein", "Hund", f"w{n}"]] for n in range(300)])
    whole, unfinished = ("w1", "mit", "w2"), ("w1", "mit", "ein")

    def winner(proposals, **settings):
        ballot, decoding = Ballot(proposals, [unfinished]), Decoding(9, **settings)
        return elect([[ballot]], torch.randn(1, 24), people, decoding)[0]

    words = {word for [caption] in people.captions for word in caption}
    assert {word for word in words if people.usage.trails_off([word])} == {"ein", "Hund"}
    assert winner([whole]) == whole
    assert winner([]) == unfinished
    assert winner([whole], finished_only=False, neighbours_share=0) == unfinished


def test_a_self_critical_network_settles_a_close_vote_but_not_a_clear_one():
    cat, dog = ("one", "cat", "sleeps", "here"), ("my", "dog", "runs", "home")

    def winner(votes, **settings):
        ballots = [[Ballot([], votes)], [Ballot([dog] * 24, [])]]
        decoding = Decoding(9, neighbours_share=0, **settings)
        return elect(ballots, torch.randn(1, 24), memory(), decoding)[0]

    assert winner([cat] * 51 + [dog] * 49, casting_vote=0) == cat
    assert winner([cat] * 51 + [dog] * 49) == dog
    assert winner([cat] * 60 + [dog] * 40) == cat
