import random

import pytest
import torch

from trainables.decoding.consensus import Ballot, Decoding, Memory, elect
from trainables.decoding.fluency import Usage


@pytest.fixture(scope="module")
def captions():
    pick = random.Random(0).choice
    colours = ["roter", "blauer", "roter und blauer", "blauer und roter"]
    places = ["im Park", "im Schnee", "am Strand", "Seite an Seite"]
    common = [
        f"ein {pick(colours)} {pick(['Hund', 'Ball'])} liegt {pick(places)}" for _ in range(600)
    ]
    return [text.split() for text in [*common, "ein Dachs liegt im Moor"]]


@pytest.mark.parametrize(
    ("draft", "trails_off", "stumbles"),
    [
        ("ein roter Hund liegt im Park", False, False),
        ("ein roter Hund liegt im", True, False),
        ("ein roter liegt im Park", False, True),
        ("ein roter und roter Hund liegt im Park", False, True),
        ("ein roter Hund liegt Seite an Seite", False, False),
        ("ein blauer Dachs liegt am Moor", False, False),  # too rare to judge
        ("ganz andere Wörter", False, False),
    ],
)
def test_drafts_are_judged_by_how_people_wrote(captions, draft, trails_off, stumbles):
    usage, words = Usage(captions), draft.split()
    assert (usage.trails_off(words), usage.stumbles(words)) == (trails_off, stumbles)


def test_peoples_own_captions_pass(captions):
    usage = Usage([*captions, []])
    assert not any(usage.trails_off(words) or usage.stumbles(words) for words in captions)


def test_a_draft_that_stumbles_wins_only_if_every_finished_draft_does(captions):
    people = Memory(torch.randn(len(captions), 24), [[words] for words in captions])
    fluent, stumbling, unfinished = (
        tuple(text.split())
        for text in ("ein blauer Ball liegt am Strand", "ein roter liegt im Park", "ein roter")
    )

    def winner(proposals, favourite, **settings):
        ballot, decoding = (
            Ballot(proposals, [favourite]),
            Decoding(9, neighbours_share=0, **settings),
        )
        return elect([[ballot]], torch.randn(1, 24), people, decoding)[0]

    assert winner([fluent], stumbling) == fluent
    assert winner([fluent], stumbling, fluent_only=False) == stumbling
    assert winner([stumbling], unfinished) == stumbling
