"""Runs a sweep from its dataset to its model. Any stage may be interrupted, and run again."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any

import ray

from sweeps.engine import finalists, polishing, results, sweep_folder, tracking, tuning
from sweeps.engine.cluster.backup import in_storage
from sweeps.engine.cluster.storage import check_shared, open_store
from sweeps.engine.journal import Journal
from sweeps.engine.placement import Placement, connect
from sweeps.engine.progress import Terminal
from sweeps.engine.report import write_report
from sweeps.engine.space import Config, describe, plan_search, possible_values
from sweeps.engine.sweep import Sweep
from trainables.data.dataset import Dataset, load_dataset
from trainables.encoders.catalogue import load_encoder
from trainables.encoders.distributed import encode_dataset
from trainables.encoders.encoder import Encoder
from trainables.training.job import prepare_job

SEARCH_SHARE = 0.8  # of a time budget; self-critical training has the rest


def run_sweep(sweep: Sweep) -> dict[str, Any]:
    """Starts, resumes or extends the sweep in `sweep.out`, and returns its `result.json`."""
    out = sweep.check()
    terminal = Terminal()
    with (
        in_storage(sweep, out, terminal.say) as sweep,
        sweep_folder.claim(out) as journal,
        _connected(sweep, terminal) as placement,
    ):
        terminal.say(placement.description)
        if placement.on_cluster:
            check_shared(sweep.storage, out)
        dataset = load_dataset(sweep.dataset_folder(), sweep.captions)
        terminal.describe(dataset)
        encoder = load_encoder(sweep.encoder, sweep.encoder_weights)
        space, first = plan_search(sweep, len(dataset.split("train")), encoder.tunable)
        sweep_folder.begin_or_resume(journal, _settings(sweep, dataset, encoder, space, first))
        with tracking.recording(journal, terminal.say):
            if sweep_folder.is_finished(journal, sweep.budget):
                terminal.say("This sweep is finished. A larger --trials or --minutes extends it.")
            else:
                journal.append(
                    "started", budget=sweep.budget, command=_command(), version=version("captune")
                )
                _train(sweep, dataset, encoder, space, first, journal, placement, terminal)
                journal.append("finished", budget=sweep.budget)
        result = results.read_result(out)
    terminal.conclude(result, out, tracking.how_to_browse())
    return result


def _train(
    sweep: Sweep,
    dataset: Dataset,
    encoder: Encoder,
    space: Config,
    first: Config,
    journal: Journal,
    placement: Placement,
    terminal: Terminal,
) -> None:
    out = journal.path.parent
    store = open_store(sweep.storage, journal, placement.on_cluster)
    store.clear_leftovers()
    depths = sorted({0, *possible_values(space.get("tuned_blocks", 0))})
    placement.announce_wait(terminal.say)
    with terminal.bar("Encoding images") as on_progress:
        workers, gpus = placement.encoders, placement.gpus
        caches = encode_dataset(
            dataset, encoder, depths, workers=workers, gpus=gpus, on_progress=on_progress
        )
    job, remembered = prepare_job(
        dataset, encoder, caches, decoder=sweep.decoder, seed=sweep.seed, store=store
    )
    placement = placement.fitted(job, space, terminal.say)

    seconds = search_seconds = None
    if sweep.minutes:
        earlier = journal.last("finished")  # an extension shares out only the time that it adds
        seconds, before = 60 * sweep.minutes, earlier["spent"] if earlier else 0
        search_seconds = before + SEARCH_SHARE * (seconds - before)
    with journal.training(), terminal.leaderboard(journal, sweep.budget):
        tuning.search(sweep, space, first, job, journal, placement, search_seconds)
        polishing.polish(job, remembered, journal, placement, seconds)

    with terminal.stage("Choosing the final model on validation images"):
        choice = finalists.choose_ensemble(job, remembered, journal, placement, encoder)
    with terminal.stage("Captioning and scoring the test images"):
        outcome = results.evaluate(choice, dataset, caches, placement)
    results.write_results(out, outcome, encoder, dataset, journal)
    with terminal.stage("Writing the report"):
        write_report(journal, outcome, dataset.split("test"), caches[0])
    tuning.tidy(store, journal)
    terminal.show_examples(outcome.test_captions, dataset.split("test"))


@contextmanager
def _connected(sweep: Sweep, terminal: Terminal) -> Iterator[Placement]:
    try:
        yield connect(sweep.budget["trials"], terminal.say)
    finally:
        ray.shutdown()


def _settings(
    sweep: Sweep, dataset: Dataset, encoder: Encoder, space: Config, first: Config
) -> dict[str, Any]:
    """All that makes a sweep the same sweep. The budget isn't part of it."""
    return {
        "dataset": {"digest": dataset.digest},
        "encoder": Path(sweep.encoder).name,
        "encoder_weights": encoder.fingerprint,
        "decoder": sweep.decoder,
        "searcher": sweep.searcher,
        "as_published": sweep.as_published,
        "seed": sweep.seed,
        "max_epochs": sweep.max_epochs,
        "space": {name: describe(domain) for name, domain in space.items()},
        "first": first,
    }


def _command() -> str:
    program = Path(sys.argv[0])
    start = ["python", sys.argv[0]] if program.suffix == ".py" else [program.name]
    return shlex.join([*start, *sys.argv[1:]])
