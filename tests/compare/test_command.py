import csv
import shutil

import pytest
from click.testing import CliRunner

from sweeps.engine.commands.compare import compare
from sweeps.engine.compare import run
from sweeps.engine.compare.tables import FILES
from tests.running import events
from trainables.errors import UserError
from trainables.training.trial import Workbench

SMALL = (
    "--encoder efficientnet-b0 --seeds 2 --max-epochs 1 --configurations 3 --slice-images 16 "
    "--slice-epochs 2 --trials 3 --replays 2 --workers 1"
)


def invoke(data, out, *more):
    arguments = ["--data", data, "--out", out, *SMALL.split(), *more]
    return CliRunner().invoke(compare, list(map(str, arguments)), catch_exceptions=False)


def rows(out, name):
    with (out / name).open() as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def data(finished_sweep):
    return finished_sweep.data  # its images are encoded already


@pytest.fixture(scope="module")
def out(data, tmp_path_factory):
    """A comparison that was interrupted in its third training run, and then resumed."""
    out, train, calls = tmp_path_factory.mktemp("compare"), run.train, iter(range(2))

    def train_twice(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return train(*arguments)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(run, "train", train_twice)
        assert invoke(data, out).exit_code == 130
    assert len(events(out, "done")) == 2
    assert not (out / "tables.md").exists()
    assert "Bi-LSTM" in invoke(data, out).stdout
    return out


def test_the_tables_hold_every_row_and_agree(out):
    names = [event["name"] for event in events(out, "done")]
    assert len(names) == len(set(names)) == 3 + 2 + 10 + 4 * 2
    ciders = [row for row in rows(out, "scores.csv") if row["metric"] == "CIDEr"]
    means = {row["row"]: float(row["mean"]) for row in ciders}
    swarms = [
        f"{s}, {how}" for s in ("NMFO", "OHHO", "MFO", "HHO") for how in ("as published", "guided")
    ]
    others = ["TPE", "Random search", "Untuned", "Bi-LSTM", "LSTM", "c-RNN", "CNN"]
    assert set(means) == {*swarms, *others}
    validation = {
        row["row"]: row for row in rows(out, "scores.csv") if row["metric"] == "val_cider"
    }
    peaks = [max(e["curve"]) for e in events(out, "done") if e["name"].startswith("untuned")]
    assert float(validation["Untuned"]["mean"]) == pytest.approx(sum(peaks) / 2, abs=1e-5)
    markdown, latex = ((out / name).read_text() for name in ("tables.md", "tables.tex"))
    for mean in means.values():
        assert f"{mean:.3f} ±" in markdown and rf"{mean:.3f} $\pm$" in latex
    assert latex.isascii() and latex.count("%") == latex.count(r"\%") + 1
    for gap in rows(out, "differences.csv"):
        if gap["metric"] == "CIDEr":
            expected = means[gap["row"]] - means[gap["against"]]
            assert float(gap["difference"]) == pytest.approx(expected, abs=1e-4)
            assert float(gap["p"]) <= float(gap["p_holm"]) <= 1


def test_discarded_weights_are_trained_again_to_the_same_tables(data, out, tmp_path, monkeypatch):
    assert not (out / "checkpoints").exists()
    copy = shutil.copytree(out, tmp_path / "copy", ignore=shutil.ignore_patterns(*FILES))
    next((copy / "scores").glob("*-epoch-2.npy")).unlink()
    # On another machine, which rounds differently, that epoch may no longer be the best.
    monkeypatch.setattr(Workbench, "validate", lambda *_: {"val_cider": 0.0})
    invoke(data, copy)
    assert events(copy, "done") == events(out, "done")
    assert all((copy / name).read_text() == (out / name).read_text() for name in FILES)


def test_other_settings_and_other_peoples_files_are_refused(data, out, finished_sweep, tmp_path):
    with pytest.raises(UserError, match="slice-epochs is 2, not 3"):
        invoke(data, out, "--slice-epochs", 3)
    with pytest.raises(UserError, match="holds a sweep"):
        invoke(data, finished_sweep.out)
    with pytest.raises(UserError, match="is in the dataset"):
        invoke(data, data / "out")
    (tmp_path / "scores.csv").write_text("mine")
    with pytest.raises(UserError, match=r"already holds scores\.csv"):
        invoke(data, tmp_path)


@pytest.mark.slow
def test_ray_workers_give_the_same_tables(data, out, tmp_path):
    invoke(data, tmp_path, "--workers", 2)
    ours, theirs = (
        [float(row["mean"]) for row in rows(folder, "scores.csv")] for folder in (tmp_path, out)
    )
    assert ours == pytest.approx(theirs, abs=1e-4)
