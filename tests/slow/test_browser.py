"""These tests open the report and the MLflow view in a real browser.

To keep screenshots, set SCREENSHOTS to a folder.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.helpers import scenarios
from tests.helpers.commands import (
    ONE_PROCESS,
    PATIENCE_S,
    RunningCommand,
    prepare_output,
    quick_sweep,
    result,
    sweeps,
    wait_for,
)

NAME = "<img src=x onerror=alert(1)>"
LIGHT = "<b>A0"
SECTIONS = [
    *("What to deploy", "The evidence", "Where it gains and loses", "What the search learned"),
    *("What to try next", "Computing time"),
]
LOAD_REGISTERED = """
import sys, gymnasium, mlflow, numpy as np
from sweeps.policy import load_policy
saved, registered = load_policy(sys.argv[1]), load_policy("models:/corridor/1")
mlflow.set_tracking_uri("sqlite:///runs/mlflow.db")
model = mlflow.pyfunc.load_model("models:/corridor/1")
env = gymnasium.make("traffic_env:TrafficLights-v0", sumocfg="tiny/tiny.sumocfg", **saved.scenario)
observation, ended, chosen = env.reset(seed=1)[0], False, set()
while not ended:
    actions = saved(observation)
    assert np.array_equal(actions, model.predict(observation))
    assert np.array_equal(actions, registered(observation))
    chosen.update(actions)
    observation, _, _, ended, _ = env.step(actions)
print(len(chosen) > 1, {"ray", "torch"} & set(sys.modules))
"""
pytestmark = [pytest.mark.long, pytest.mark.xdist_group("browser")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, empty_mlflow, cluster_env):
    """Run one sweep whose name and first light contain HTML, and return the folder it ran in."""
    if not shutil.which("chromium"):
        pytest.skip("needs chromium on PATH")
    folder = tmp_path_factory.mktemp("browser")
    prepare_output(folder, empty_mlflow)
    sumocfg = scenarios.tiny(folder / "tiny")
    net = sumocfg.with_name("tiny.net.xml")
    net.write_text(re.sub(r'(tlLogic id| tl)="A0"', r'\1="&lt;b&gt;A0"', net.read_text()))
    overrides = [
        *quick_sweep(sumocfg, 5, 480, tuning=2),
        "finals.scales=[1.5]",
        f"name={NAME}",
        f"scenario.lights=[{LIGHT},B0]",
        "search.pruner=none",
        "scenario.limits.longest_wait_s=300",
    ]
    finals = ["finals.enabled=true", "finals.top=1", "finals.seeds=2", "evaluation.count=4"]
    sweeps(
        folder,
        "run",
        "-m",
        *overrides,
        *finals,
        "ppo.gamma=interval(0.5,0.99)",
        *ONE_PROCESS,
        env=cluster_env,
    )
    return folder


@pytest.fixture
def page(folder):
    """Return a Chromium page that can reach nothing but loopback."""
    with sync_playwright() as playwright:
        # No name resolves, so neither the browser nor a page can reach anything but loopback.
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--disable-quic"]
        patience_ms = PATIENCE_S * 1000
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=offline, timeout=patience_ms
        )
        page = browser.new_page(viewport={"width": 1500, "height": 950})
        page.set_default_timeout(patience_ms)
        expect.set_options(timeout=patience_ms)
        yield page


def screenshot(page, name):
    """Save a picture of the page, if SCREENSHOTS names a folder."""
    if place := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(place, f"{name}.png"), full_page=True)


@pytest.mark.parametrize("width", [1200, 380])
def test_the_report_draws_offline_and_keeps_text_as_text(folder, page, width):
    report, requests, faults = (folder / "runs" / NAME / "report.html").as_uri(), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog))
    page.set_viewport_size({"width": width, "height": 900})
    page.goto(report)
    figures = page.locator("figure > svg").all()
    assert len(figures) >= 11 and all(each.bounding_box()["width"] > 300 for each in figures)
    expect(page.locator("h2")).to_have_text(SECTIONS)
    expect(page.locator(".answer")).to_have_text(result(folder, NAME)["recommendation"]["reason"])
    expect(page.locator(".answer")).to_be_in_viewport(ratio=1)
    screenshot(page, f"report-{width}")
    assert len(requests) == 1 and not faults
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    expect(page.locator("h1")).to_have_text(NAME)
    expect(page.locator("pre", has_text=LIGHT)).to_have_count(1)
    expect(page.locator(".verdict")).to_have_text(result(folder, NAME)["verdict"]["sentence"])
    for table, cell in (
        ("demand", "scale=1.5"),
        *((n, LIGHT) for n in ("lights", "phases", "timings")),
    ):
        expect(page.locator(f"#{table}")).to_contain_text(cell)
    for order in ("01234", "43210"):
        page.get_by_role("button", name="trial", exact=True).click()
        expect(page.locator("#trials td:first-child")).to_have_text(list(order))


def test_the_mlflow_link_leads_to_sorted_runs_their_charts_and_the_winners_model(folder, page):
    runs = 5 + 4 + 4  # Trials, baselines, and the finals of one finalist and of the defaults.
    with RunningCommand(folder, "ui") as server:
        page.goto(link := server.until(lambda: re.search(r"http://127\S+", server.output))[0])
        names = page.locator(".ag-row a[href*='/runs/']")
        expect(names).to_have_count(runs)
        for column in ("finals/delay_s", "eval/delay_s", "ppo.lr", "ppo.gamma"):
            expect(page.locator(".ag-header").get_by_text(column, exact=True)).to_be_visible()
        screenshot(page, "mlflow-table")
        first = min(names.all(), key=lambda name: name.bounding_box()["y"]).inner_text()
        assert first.startswith(f"★ winner: trial {result(folder, NAME)['best']['trial']} ")

        page.goto(page.url + "&compareRunsMode=CHART")
        curves = page.locator(".js-plotly-plot").first.locator(".scatterlayer .trace")
        expect(curves).to_have_count(2 * runs)  # MLflow draws each run raw and smoothed.
        screenshot(page, "mlflow-charts")
        expect(page.locator(".parcoords .dimension")).to_have_count(3)
        expect(page.locator(".parcoords")).to_contain_text("log10.ppo.lr")
        screenshot(page, "mlflow-charts")

        page.goto(page.url.replace("&compareRunsMode=CHART", "&compareRunsMode=TABLE"))
        for number in (0, 1):
            page.locator(".ag-row", has_text=f"trial {number} ").get_by_role(
                "checkbox"
            ).first.check()
        page.get_by_role("button", name="Compare", exact=True).click()
        expect(page.get_by_text("Comparing 2 Runs")).to_be_visible()
        screenshot(page, "mlflow-compare")

        page.goto(link)
        page.get_by_role("link", name="★ winner").click()
        reason = result(folder, NAME)["recommendation"]["reason"]
        expect(page.get_by_text(reason.partition(". ")[0]).first).to_be_visible()
        screenshot(page, "mlflow-winner")
        page.locator("a[href*='/models/m-']").first.click()
        page.get_by_role("button", name="Register model").click()
        page.get_by_role("dialog").get_by_role("combobox").click()
        page.get_by_text("Create New Model").last.click()
        page.get_by_placeholder("Input a model name").fill("corridor")
        page.get_by_role("button", name="Register", exact=True).click()
        expect(page.get_by_text("corridor").first).to_be_visible()
        expect(page.get_by_role("dialog")).to_have_count(0)
        screenshot(page, "mlflow-model")
        server.process.terminate()
        server.finish()
        wait_for(lambda: not server.children())
    command = [sys.executable, "-c", LOAD_REGISTERED, f"runs/{NAME}/policy"]
    assert subprocess.check_output(command, cwd=folder) == b"True set()\n"
