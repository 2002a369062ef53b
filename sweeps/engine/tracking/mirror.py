"""Brings a store's runs level with the journal, from whatever state they are in."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from mlflow import entities
from mlflow.entities import Param, RunTag

from sweeps.engine.journal import Journal
from sweeps.engine.tracking.runs import SWEEP, TRIAL, Run
from sweeps.engine.tracking.store import open_experiment
from sweeps.engine.tracking.view import view_link, view_tag

SENT = "mlflow.captune.metricsSent"  # the UI hides tags under "mlflow."
PARENT = "mlflow.parentRunId"
PAGE = 200


@dataclass
class Stored:
    """What the store is known to hold of a run."""

    id: str
    status: str = "RUNNING"
    tags: dict[str, str] = field(default_factory=dict)


class Mirror:
    """After any error, the store's state is unknown: make a new mirror, which looks it up."""

    def __init__(self, uri: str, journal: Journal) -> None:
        self.client, self._experiment = open_experiment(uri)
        self._sweep_id = journal.id
        self.client.set_experiment_tag(self._experiment, *view_tag(journal))
        self.view_link = view_link(self._experiment, journal.id)
        self._stored: dict[tuple[str | None, int], Stored] = {}
        for run in self._search():
            key = run.data.tags.get(TRIAL), run.info.start_time
            twin = self._stored.get(key)
            found = Stored(run.info.run_id, run.info.status, run.data.tags)
            if twin:  # a request that timed out was carried out after all
                twin, found = sorted([twin, found], key=lambda stored: SENT in stored.tags)
                self.client.delete_run(twin.id)
            self._stored[key] = found
        self.parent: Stored | None = None

    def write(self, number: int | None, run: Run) -> None:
        """Sends only what the store lacks. The sweep's own run must come first."""
        identity = {SWEEP: self._sweep_id}
        if number is not None:
            assert self.parent
            identity |= {TRIAL: str(number), PARENT: self.parent.id}
        key = identity.get(TRIAL), run.start
        if key not in self._stored:
            created = self.client.create_run(self._experiment, run.start, identity, run.name)
            self._stored[key] = Stored(created.info.run_id, tags=identity)
        stored = self._stored[key]
        if number is None:
            self.parent = stored

        # A metric that is sent again has the same timestamp, so the store keeps it once.
        if metrics := run.metrics[int(stored.tags.get(SENT, 0)) :]:
            self.client.log_batch(stored.id, metrics, synchronous=True)
        params = {} if SENT in stored.tags else run.params
        self.tag(stored, identity | run.tags | {SENT: str(len(run.metrics))}, params)
        if stored.status != run.status:
            if run.status == "RUNNING":
                self.client.update_run(stored.id, run.status)
            else:
                self.client.set_terminated(stored.id, run.status, run.end)
            stored.status = run.status

    def tag(
        self, stored: Stored, tags: dict[str, str], params: dict[str, str] | None = None
    ) -> None:
        if changed := {k: text for k, text in tags.items() if stored.tags.get(k) != text}:
            self.client.log_batch(
                stored.id,
                params=[Param(*item) for item in (params or {}).items()],
                tags=[RunTag(*item) for item in changed.items()],
                synchronous=True,
            )
            stored.tags = stored.tags | changed

    def _search(self) -> Iterator[entities.Run]:
        token = None
        while True:
            page = self.client.search_runs(
                [self._experiment],
                f"tags.`{SWEEP}` = '{self._sweep_id}'",
                max_results=PAGE,
                page_token=token,
            )
            yield from page
            if not (token := page.token):
                return
