import pytest

from sweeps.engine.journal import Journal
from sweeps.engine.sweep_folder import OUTPUTS, begin_or_resume, claim, is_finished
from trainables.errors import UserError


@pytest.fixture
def journal(tmp_path):
    journal = Journal(tmp_path / "journal.jsonl")
    journal.begin({"seed": 0, "space": {"lr": [1, 2]}})
    for number in range(2):
        journal.append("proposed", number=number, config={"epochs": 1}, origin="initial")
        journal.append("reported", number=number, metrics={"epoch": 1, "val_cider": number})
        journal.append("ended", number=number, status="completed", reason="")
    return journal


def test_a_journal_cut_anywhere_keeps_its_whole_lines_and_goes_on(journal):
    content = journal.path.read_bytes()
    for size in range(content.index(b"\n") + 1, len(content), 17):
        journal.path.write_bytes(content[:size])
        Journal(journal.path).append("finished", budget={})
        *kept, last = Journal(journal.path).events
        assert kept == journal.events[: content[:size].count(b"\n")]
        assert last["event"] == "finished"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b'"format": 1', b'"format": 2', "newer captune"), (b'"reported"', b"\0\0", "Line 3 of")],
)
def test_a_journal_that_cannot_be_read_says_why(journal, old, new, message):
    journal.path.write_bytes(journal.path.read_bytes().replace(old, new))
    with pytest.raises(UserError, match=message):
        Journal(journal.path)


def test_a_changed_space_is_named(journal):
    with pytest.raises(UserError, match=r"space \(lr\) is \[1, 2\], not \[1, 3\]"):
        begin_or_resume(journal, {"seed": 0, "space": {"lr": (1, 3)}})


@pytest.mark.parametrize(
    ("trials", "minutes", "finished"),
    [(2, None, True), (1, None, True), (2, 5, True), (3, None, False), (None, 5, False)],
)
def test_only_a_larger_budget_extends(journal, tmp_path, trials, minutes, finished):
    journal.append("finished", budget={"trials": 2, "minutes": None})
    assert not is_finished(journal, {"trials": trials, "minutes": minutes})  # its files are gone
    for name in OUTPUTS:
        (tmp_path / name).touch()
    assert is_finished(journal, {"trials": trials, "minutes": minutes}) == finished


def test_someone_elses_files_are_not_overwritten(tmp_path):
    (tmp_path / "model").mkdir()
    with pytest.raises(UserError, match="already holds model"), claim(tmp_path):
        pass
