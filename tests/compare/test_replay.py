import numpy as np
import pytest

from sweeps.engine.compare.replay import METHODS, Table, replay
from sweeps.engine.space import default_settings

TABLE = Table(images=256, epochs=8, count=64)


def test_a_table_starts_untuned_and_can_grow():
    assert TABLE.configs[0]["lr"] == default_settings(256).lr
    assert Table(256, 8, 21).configs == TABLE.configs[:21]
    assert [TABLE.nearest(config | {"epochs": 4}) for config in TABLE.configs] == list(range(64))


@pytest.mark.parametrize("method", METHODS, ids=lambda method: method.label)
def test_every_method_spends_the_same_and_finds_a_good_curve(method):
    curves = [list(config["dropout"] * (1 - 0.5 ** np.arange(1, 9))) for config in TABLE.configs]
    found = replay(method, TABLE, curves, epochs=64, seeds=2)
    assert [epochs for _, epochs in found["trials_and_epochs"]] == [64, 64]
    assert np.mean([curves[row][epoch - 1] for row, epoch in found["picks"]]) > max(curves[0])
    assert found["picks"][:1] == replay(method, TABLE, curves, epochs=64, seeds=1)["picks"]
