import base64
import json
import shutil
from xml.etree import ElementTree

import numpy as np
import pytest
import torch

from sweeps.engine.journal import Journal
from sweeps.engine.report import baselines
from sweeps.engine.report.charts import draw_charts
from sweeps.engine.report.page import render
from tests.report.browser import open_page
from tests.running import result_of
from trainables.decoding.consensus import Memory

MARKUP = """"><script>document.title = 'ran'</script><img src=x> {{ 7 * 7 }} $\\bad$ & é"""


@pytest.fixture
def evidence(finished_sweep):
    return json.loads((finished_sweep.out / "report.json").read_text())


def test_the_page_stands_alone_and_shows_the_sweep(finished_sweep, evidence, tmp_path):
    result, requests = result_of(finished_sweep.out), []
    url = shutil.copyfile(finished_sweep.out / "report.html", tmp_path / "alone.html").as_uri()
    with open_page(url, lambda request: requests.append(request.url), width=390) as page:
        model, _, constant = page.locator("#scores tr:has(td)").all_inner_texts()
        low, high = result["intervals"]["test"]["CIDEr"]
        assert f"{result['scores']['test']['CIDEr']:.3f}\n{low:.3f}–{high:.3f}" in model
        assert f"{evidence['constant']['scores']['CIDEr']:.3f}" in constant
        searched = sum(isinstance(v, dict) for v in result["settings"]["space"].values())
        for section, count in {
            "progress": 1,
            "path": searched,
            "effects": searched,
            "curves": 3,
        }.items():
            assert page.locator(f"#{section} img").count() == count
        for group in ("best", "typical", "worst"):
            assert page.locator(f"#{group} figure li").count()
        assert page.evaluate("[...document.images].every(image => image.naturalWidth)")
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        command = " ".join(map(str, finished_sweep.arguments))
        assert page.inner_text("#repeat pre") == f"captune {command}"
    assert [request for request in requests if not request.startswith("data:")] == [url]


def test_the_gallery_goes_from_best_to_worst(finished_sweep, evidence):
    gallery = evidence["gallery"]
    best, typical, worst = (
        [example["score"] for example in gallery if example["group"] == group]
        for group in ("best", "typical", "worst")
    )
    assert min(best) >= max(typical) >= min(typical) >= max(worst)
    assert len({example["image_id"] for example in gallery}) == len(gallery)
    scores = result_of(finished_sweep.out)["scores"]["test"]
    assert max(best) >= scores["CIDEr"] >= min(worst)
    assert (
        evidence["nearest_neighbour"]["scores"]["CIDEr"] > evidence["constant"]["scores"]["CIDEr"]
    )


def test_the_users_text_stays_text(finished_sweep, evidence, tmp_path):
    journal, result = Journal(finished_sweep.out / "journal.jsonl"), result_of(finished_sweep.out)
    journal.last("started")["command"] = f"{MARKUP} --storage gs://ann:hunter2@bucket"
    result["dataset"] |= {"name": MARKUP, "notes": [MARKUP]}
    result["trials"][0] |= {"status": "failed", "reason": MARKUP}
    evidence["constant"]["sentence"] = MARKUP
    evidence["gallery"][0] |= {"image_id": MARKUP, "caption": MARKUP, "references": [MARKUP]}
    (file := tmp_path / "report.html").write_text(render(journal, result, evidence), "utf-8")
    with open_page(file.as_uri()) as page:
        assert page.locator("script, img[src=x]").count() == 0
        for place in (
            "h1",
            "q",
            "#scores .note",
            "#progress .note",
            "#best strong",
            "#best li",
            "pre",
        ):
            assert MARKUP in page.locator(place).first.inner_text()
        assert page.locator("#best img").first.get_attribute("alt") == MARKUP
        assert "hunter2" not in page.content()


def test_charts_cope_with_one_report_and_any_kind_of_setting(tmp_path):
    journal = Journal(tmp_path / "journal.jsonl")
    space = {
        "epochs": 3,
        "cell": {"choice": ["standard", MARKUP]},
        "lr": {"loguniform": [1e-6, 1]},
        "hidden_size": {"uniform": [64, 128], "step": 64},
    }
    journal.begin({"space": space})
    config = {"epochs": 3, "cell": MARKUP, "lr": 1e-3, "hidden_size": 64}
    for number in (0, 1):
        journal.append("proposed", number=number, config=config, origin="given")
    journal.append("reported", number=1, metrics={"epoch": 0.25, "val_cider": 0.0})
    charts = draw_charts(journal)
    assert len(charts["path"]) == len(charts["effects"]) == 3
    svg = ElementTree.fromstring(base64.b64decode(charts["effects"][0].svg))
    assert MARKUP in svg.itertext()


def test_the_baselines_say_what_most_captions_say():
    dog, cat = ["a", "dog", "runs"], ["a", "cat", "sleeps"]
    captions = [[[f"odd{i}", f"words{i}"], *[dog if i < 60 else cat] * 2] for i in range(100)]
    features = torch.eye(2)[[0] * 60 + [1] * 40]
    memory = Memory(features, captions)
    assert baselines.constant_sentence(memory) == " ".join(dog)
    seen = np.eye(2, dtype=np.float32)[[1, 0], None]
    assert baselines.nearest_neighbour(memory, seen) == [" ".join(cat), " ".join(dog)]
