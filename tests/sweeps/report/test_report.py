"""These tests cover `sweeps report` on stored sweeps, its page, and the files for a paper."""

import csv
import dataclasses
import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest

from sweeps.report.content import ReportContent
from sweeps.report.html_report import write_report
from sweeps.report.paper import as_latex, write_paper_files
from sweeps.report.stored_result import load_result
from sweeps.storage.run_folder import RunFolder
from tests.helpers.commands import result
from tests.helpers.stored_runs import restore

ODD = "=1+$x_2$ <b>&</b> 50% #東京 \\input{a}"


@pytest.mark.parametrize("name", ["finished", "seeds", "highway", "tuned", "calibrated"])
def test_a_sweep_of_an_earlier_release_gets_a_recommendation_from_its_scores(tmp_path, name):
    stored = load_result(RunFolder(restore(name, tmp_path)))
    means = {each.controller: each.mean for each in stored.recommendation.controllers}
    expected = {n: each.mean for n, each in stored.baselines.items()} | {"policy": stored.best.mean}
    assert means == pytest.approx(expected)
    said = " ".join(stored.recommendation.notes)
    assert ("earlier release" in said) == (name != "highway") and "2 training runs" in said
    assert ("SUMO's own drivers" in stored.recommendation.reason) == (name == "highway")


def test_the_report_adds_the_recommendation_and_changes_nothing_else(cli, tmp_path):
    folder = restore("tuned", tmp_path)
    before, written = result(tmp_path, "tuned"), (folder / "result.json").stat().st_mtime_ns
    printed, after = cli("report"), result(tmp_path, "tuned")
    assert printed.startswith("Answer") and after["recommendation"]["reason"] in " ".join(
        printed.split()
    )
    assert after == before | {"recommendation": after["recommendation"]}
    assert (folder / "result.json").stat().st_mtime_ns == written


def test_a_sweep_without_finals_or_their_scores_is_told_the_way_to_a_recommendation(cli, tmp_path):
    restore("merge", tmp_path)
    assert re.search(r"about \d+ s.\s+sweeps run extends=merge finals.enabled=true", cli("report"))
    restore("tuned", tmp_path).joinpath("scores.json").unlink()
    assert "lacks the episodes of the finals. Run the sweep's command" in cli("report", "tuned")


def test_replay_runs_no_code_that_a_stored_recommendation_names(cli, tmp_path):
    path = restore("tuned", tmp_path) / "result.json"
    (tmp_path / "gift.py").write_text("open('ran', 'w')\ndef choose(light):\n    return 0\n")
    stored = load_result(RunFolder(path.parent))
    named = dataclasses.replace(stored.recommendation, controller="gift:choose")
    dataclasses.replace(stored, recommendation=named).save(path)
    assert "which is no name" in cli("replay", status=2) and not (tmp_path / "ran").exists()


@pytest.fixture(scope="module")
def content(tmp_path_factory):
    """Return the report's content for a stored sweep, given 200 lights and some odd names."""
    folder = RunFolder(restore("tuned", tmp_path_factory.mktemp("report")))
    ids = [ODD, *(f"light {number}" for number in range(199))]
    roads = json.loads(folder.roads.read_text())
    roads["light_positions"] = dict(zip(ids, np.ndindex(20, 10), strict=True))
    lost = {"existing": dict.fromkeys(ids, (500,)), "policy": dict.fromkeys(ids, (400,))}
    lost["policy"][ODD] = (900,)
    folder.roads.write_text(json.dumps(roads | {"light_lost_s": lost}))
    stored = load_result(folder)
    baselines = stored.baselines | {"_$mine$": stored.baselines["actuated"]}
    return ReportContent(folder, dataclasses.replace(stored, baselines=baselines, scenario=ODD))


def test_the_page_folds_long_tables_and_explains_its_words_once(content):
    assert not write_report(content)
    page = content.folder.report.read_text()
    assert "<details><summary>All 200 lights" in page and "<b>&" not in page
    terms = re.findall("<dt>(.*?)</dt>", page)
    assert {"95% interval", "Existing plan", "Trial", "ppo.lr", "delay_s"} <= set(terms)
    assert len(terms) == len(set(terms)) and "Metering rule" not in terms


def test_the_papers_files_keep_exact_numbers_and_names_as_text(content):
    paper = write_paper_files(content)
    texts = {
        path.stem: [each.text for each in ElementTree.parse(path).iterfind(".//{*}text")]
        for path in paper.glob("*.svg")
    }
    assert len(texts) == sum(map(len, content.figures.values())) >= 8
    assert all(any(re.search(r"\(.+\)$", text) for text in each) for each in texts.values())
    assert any(text.startswith(ODD[:20]) for text in texts["changes"])
    assert {path.stem for path in paper.glob("*.csv")} == content.tables.keys()

    def rows(name):
        return list(csv.DictReader((paper / f"{name}.csv").read_text().splitlines()))

    best, first = content.result.recommendation.controllers[0], rows("controllers")[0]
    assert float(first["Mean delay (s)"]) == best.mean
    assert float(first["Difference from existing plan (s), 95% low"]) == best.difference_ci95[0]
    assert rows("lights")[0]["Light"] == f"'{ODD}"
    assert as_latex(ODD) in (paper / "lights.tex").read_text()
    method = (paper / "method.txt").read_text()
    for fact in ("SUMO 1.28.0", "3 trials of up to 480 steps", "2000000 to 2000001", "Student's t"):
        assert fact in method


def test_latex_prints_the_very_text():
    assert as_latex(ODD) == (
        r"=1+\$x\_2\$ \textless{}b\textgreater{}\&\textless{}/b\textgreater{} 50\% \#東京 "
        r"\textbackslash{}input\{a\}"
    )
    assert as_latex("[a]--b") == "{[}a{]}-{}-b"
