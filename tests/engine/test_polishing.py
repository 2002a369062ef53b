import pytest

from sweeps.engine.journal import TrialRecord
from sweeps.engine.polishing import worth_polishing


def trial(number, score, rounds=(), from_epoch=10):
    return TrialRecord(
        number,
        {},
        "swarm",
        reports=[{"epoch": 10, "val_cider": score}],
        polishing=[{"from_epoch": from_epoch, "val_cider": value} for value in rounds],
    )


def order(*ranking, timed=True):
    return [record.number for record in worth_polishing(list(ranking), timed)]


@pytest.mark.parametrize(
    ("rounds", "expected"),
    [
        ([], [0, 1]),
        ([0.71, 0.72], [0, 1]),
        ([0.72, 0.71], [0, 1]),
        ([0.72, 0.71, 0.72], [1, 0]),
        ([0.72, 0.71, 0.71, 0.71, 0.71], [1]),
    ],
)
def test_the_leader_gives_way_as_it_stops_gaining(rounds, expected):
    assert order(trial(0, 0.7, rounds), trial(1, 0.69)) == expected


def test_rounds_on_weights_that_a_trial_has_since_bettered_do_not_count():
    assert order(trial(0, 0.7, [0.6] * 5, from_epoch=3)) == [0]


def test_only_close_rivals_are_polished():
    assert order(trial(0, 0.7), trial(1, 0.5)) == [0]
    assert order(*(trial(number, 0.7) for number in range(6))) == [0, 1, 2, 3]


def test_without_a_time_budget_two_trials_get_four_rounds():
    rising = [0.71, 0.72, 0.73, 0.74]
    assert order(trial(0, 0.7, rising), trial(1, 0.7, rising[:3]), trial(2, 0.7), timed=False) == [
        1
    ]
