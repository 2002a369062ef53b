"""Fills the page's template. Jinja escapes every value, so the user's text stays text."""

import json
from pathlib import Path
from typing import Any

import jinja2

from sweeps.engine.journal import Journal
from sweeps.engine.redaction import without_logins
from sweeps.engine.report.charts import ORIGINS, draw_charts
from sweeps.engine.report.evidence import gather
from sweeps.engine.results import Outcome, read_result
from sweeps.engine.score_table import metric_label
from trainables.data.dataset import Dataset
from trainables.encoders.cache import FeatureCache
from trainables.files import replacing

LEADERS = 10


def write_report(journal: Journal, outcome: Outcome, test: Dataset, cache: FeatureCache) -> None:
    """Writes `report.html` and `report.json` beside the `result.json` that is there."""
    out = journal.path.parent
    evidence = gather(outcome, test, cache)
    with replacing(out / "report.json") as scratch:
        scratch.write_text(json.dumps(evidence))
    with replacing(out / "report.html") as scratch:
        scratch.write_text(render(journal, read_result(out), evidence), "utf-8", "replace")


def render(journal: Journal, result: dict[str, Any], evidence: dict[str, Any]) -> str:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"metric": metric_label, "setting": _setting}
    started = journal.last("started")
    assert started
    model = {"scores": result["scores"]["test"], "intervals": result["intervals"]["test"]}
    scored = [trial for trial in result["trials"] if trial["score"] is not None]
    return templates.get_template("report.html").render(
        result=result,
        evidence=evidence,
        systems={
            "This model": model,
            "Nearest neighbours": evidence["nearest_neighbour"],
            "One constant sentence": evidence["constant"],
        },
        metrics=[metric for metric, value in model["scores"].items() if value is not None],
        leaders=sorted(scored, key=lambda trial: -trial["score"])[:LEADERS],
        failures=[trial for trial in result["trials"] if trial["status"] == "failed"],
        charts=draw_charts(journal),
        origins=ORIGINS,
        command=without_logins(started["command"]),
        version=started["version"],
    )


def _setting(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
