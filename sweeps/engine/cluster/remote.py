"""Runs a sweep command on a cluster's head, shows its progress, and brings its results back."""

import hashlib
import json
import shutil
import signal
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from sweeps.engine import sweep_folder
from sweeps.engine.cluster import code, copies
from sweeps.engine.cluster.detached import Detached
from sweeps.engine.cluster.head import WORKING_FOLDER, Head, Unreachable, find_head, resolve
from sweeps.engine.journal import Journal
from sweeps.engine.sweep import Sweep
from trainables.errors import UserError

INTERRUPTED = 128 + signal.SIGINT  # as a shell reports it; a higher code is a harsher signal
ON_HEAD = "head:"  # before a path that is the head's, and so isn't uploaded
INPUTS = f"{WORKING_FOLDER}/runs/.inputs"

Options = Mapping[str, Any]  # of `captune sweep`, by name


def run_on_cluster(file: Path, sweep: Sweep, options: Options, script: Path | None) -> int:
    """Runs `script`, or else `captune sweep`, and returns its exit code."""
    out = _check(sweep)
    config = resolve(file)
    storage = sweep.storage or config.storage  # the file may have changed since `ray up`
    with sweep_folder.claim(out):
        try:
            head = find_head(config)
        except Unreachable as error:
            if not _finished_in_backup(storage, sweep, out):
                raise UserError(f"{error}\nStart it with: ray up {file}") from None
            click.echo(f"The sweep finished before the cluster went down. Its results: {out}")
            _record(out)
            return 0
        click.echo(f"Running on the cluster {config.name}, through its head {head.target}.")
        status = _RemoteSweep(head, out).run({**options, "storage": storage}, script)
    _record(out)
    if not config.own_machines:
        click.echo(f"Idle workers end by themselves. The head is paid for until: ray down {file}")
    if status is None or status > INTERRUPTED:
        raise UserError("The sweep was killed on the head. The same command goes on with it.")
    return status


class _RemoteSweep:
    def __init__(self, head: Head, out: Path) -> None:
        self._head, self._out = head, out
        self._home = head.run("echo; pwd").decode().splitlines()[-1]
        self._folder = f"{WORKING_FOLDER}/runs/{copies.cluster_name(out)}"
        self._job_folder = f"{self._folder}/.job"
        self._job = Detached(head, self._job_folder)

    def run(self, options: Options, script: Path | None) -> int | None:
        request = json.dumps({**options, "out": None, "script": script}, default=str)
        try:
            status = self._see_through(options, script, request)
        except KeyboardInterrupt:
            click.echo("\nStopping the sweep on the cluster...", err=True)
            self._job.interrupt()
            status = self._job.follow(self._show) if self._job.watched else INTERRUPTED
        except Unreachable as error:
            raise UserError(
                f"{error}\nThe sweep goes on for as long as the cluster is up. "
                "The same command shows it again, and brings its results."
            ) from None
        self._fetch()
        return status

    def _see_through(self, options: Options, script: Path | None, request: str) -> int | None:
        if running := self._job.running():
            then = "" if running == request else ", with other options. Yours will follow"
            click.echo(f"This sweep is already running there{then}.")
            status = self._job.follow(self._show)
            if running == request:
                return status
        self._send_folder()
        command = [*self._send_code(script), *self._send_arguments(options)]
        self._job.start(command, f"{self._home}/{WORKING_FOLDER}", request)
        click.echo("It goes on if this computer sleeps or disconnects. Ctrl-C stops it.")
        return self._job.follow(self._show)

    def _send_folder(self) -> None:
        """A new head goes on from what the laptop has of the sweep."""
        theirs = self._head.run(f"cat {self._folder}/{copies.JOURNAL} 2> /dev/null || true")
        if copies.lead(theirs, self._out) < 0:
            if outputs := copies.outputs(self._out):
                self._head.upload(outputs, self._folder, "--delete")
            self._head.upload([self._out / copies.JOURNAL], self._folder)
        self._head.upload([self._out / copies.NAME_FILE], self._folder)

    def _send_code(self, script: Path | None) -> list[str]:
        """Returns the command that runs it. Each sweep has its own copy, safe from edits."""
        with tempfile.TemporaryDirectory() as scratch:
            code.copy_packages(Path(scratch, "code", "packages"))
            if script:
                code.copy_script(script, Path(scratch, "code", "script"))
            self._head.upload([Path(scratch, "code")], self._job_folder, "--delete", "--checksum")
        there = f"{self._home}/{self._job_folder}/code"
        width = shutil.get_terminal_size().columns
        variables = [f"PYTHONPATH={there}/packages", "PYTHONUNBUFFERED=1", f"COLUMNS={width}"]
        variables += ["RAY_ADDRESS=auto", "CAPTUNE_CLUSTER="]  # never the head alone, nor onwards
        program = ["python", f"{there}/script/{script.name}"] if script else ["captune", "sweep"]
        return ["env", *variables, *program]

    def _send_arguments(self, options: Options) -> list[str]:
        """Uploads the files that the options name, and names them as the head knows them."""
        there = {**options, "out": f"{self._home}/{self._folder}"}
        for name, value in options.items():
            if name != "out" and isinstance(value, Path):
                there[name] = self._send_input(value, options["data"] if name != "data" else None)
        if (weights := Path(options["encoder"])).is_file():
            there["encoder"] = self._send_input(weights)
            if (naming := weights.with_name("config.json")).is_file():
                self._send_input(naming)
        flags = {f"--{name.replace('_', '-')}": value for name, value in there.items()}
        return [
            flag if value is True else f"{flag}={value}"
            for flag, value in flags.items()
            if value is not None and value is not False
        ]

    def _send_input(self, path: Path, dataset: Path | None = None) -> str:
        if not path.exists():  # it is on the head, or is named from within the dataset
            return str(path).removeprefix(ON_HEAD)
        if dataset and path.resolve().is_relative_to(dataset.resolve()):
            inside = path.resolve().relative_to(dataset.resolve())
            return f"{self._home}/{_inputs_folder(dataset)}/{_whole(dataset).name}/{inside}"
        click.echo(f"Copying {path} to the head...")
        # As in a local run, hidden files are ignored, and a broken one is the sweep's to report.
        manner = ("--delete", "--exclude=*/.*", "--ignore-errors")
        self._head.upload([_whole(path)], _inputs_folder(path), *manner)
        return f"{self._home}/{_inputs_folder(path)}/{_whole(path).name}"

    def _show(self, line: str) -> None:
        click.echo(line.replace(f"{self._home}/{self._folder}", str(self._out)))

    def _fetch(self) -> None:
        click.echo(f"Copying the sweep from the head to {self._out}...")
        left_there = ("--exclude=/.*", f"--exclude=/{sweep_folder.CHECKPOINTS}")
        with copies.receiving(self._out) as incoming:
            self._head.download(self._folder, incoming, *left_there)


def _whole(path: Path) -> Path:
    """The absolute path. A linked file keeps its own name, which may say what it holds."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


def _inputs_folder(path: Path) -> str:
    """Sweeps share it, so a dataset is copied once."""
    return f"{INPUTS}/{hashlib.sha256(bytes(_whole(path).parent)).hexdigest()[:12]}"


def _check(sweep: Sweep) -> Path:
    """Refuses before anything is sent to the head, and returns the sweep's folder."""
    data = sweep.data
    if data and not (data.is_dir() or str(data).startswith(ON_HEAD)):
        raise UserError(
            f"The dataset {data} isn't a folder here. If it is on the head: --data {ON_HEAD}{data}"
        )
    return sweep.check(dataset_is_here=False)


def _finished_in_backup(storage: str | None, sweep: Sweep, out: Path) -> bool:
    """Takes what the storage has of the sweep, and says whether that is news of its end."""
    if not (storage and (out / copies.NAME_FILE).exists()):
        return False
    from sweeps.engine.cluster.backup import Backup

    before = copies.read_journal(out)
    try:
        Backup(storage, out).restore()
    except OSError as error:
        click.echo(f"Can't look for the sweep in {storage}: {error}", err=True)
    if copies.read_journal(out) == before:
        return False
    click.echo(f"Brought {out} up to date from {storage}.")
    return sweep_folder.is_finished(Journal(out / copies.JOURNAL), sweep.budget)


def _record(out: Path) -> None:
    """The head's MLflow store ends with the head, so this computer's gets the records too."""
    if copies.read_journal(out):
        from sweeps.engine import tracking

        tracking.record_folder(out, say=click.echo)
