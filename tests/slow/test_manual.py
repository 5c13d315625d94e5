"""These tests run every command and snippet of the README and the manual, as printed there."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.helpers.commands import ONE_PROCESS, sweeps

pytestmark = pytest.mark.long

ROOT = Path(__file__).parents[2]
TESTED_SEPARATELY = (
    *("walk.md", "extending.md", "own-code.md", "learning.md", "python.md", "rllib.md"),
    "plugins.md",
)
"""These pages have tests of their own. The one of python.md is in tests/slow/test_api.py."""
CANNOT_RUN_HERE = (
    *("make install", "make test"),
    *("export ", "ray start", "ssh ", "sweeps submit", "sweeps doctor"),  # See test_clusters.py.
)
TINY = [
    *("budget.trials=2", "budget.steps=120", "ppo.train_batch_size=60", "evaluation.count=1"),
    *("finals.seeds=2", "finals.episodes=2", "baselines.tuning_episodes=0", *ONE_PROCESS),
]
NO_TIME = "budget.minutes=1e-9"
"""The sweep passes all its checks, does its dry run, and stops before it trains."""
NET = """\
import math
from torch import nn

class Net(nn.Sequential):
    def __init__(self, observation_space, num_outputs, width):
        inputs = math.prod(observation_space.shape)
        super().__init__(nn.Flatten(), nn.Linear(inputs, width), nn.Linear(width, num_outputs))
"""


def blocks(page):
    """Return the language and the text of each code block on a page."""
    return re.findall(r"^ *```(\w+)\n(.*?)^ *```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(block):
    """Yield the commands of a shell block that can run here. A Slurm batch script has none."""
    lines = [] if block.startswith("#!") else block.replace("\\\n", " ").splitlines()
    for line in (line.strip().removeprefix("cd examples/own_env && ") for line in lines):
        if line.startswith("make sweep"):
            shown = ["make", "--no-print-directory", "-n", *shlex.split(line, True)[1:]]
            line = subprocess.check_output(shown, cwd=ROOT, text=True).splitlines()[-1]
        if not line.startswith(CANNOT_RUN_HERE):
            yield shlex.split(line.removeprefix(".venv/bin/"), comments=True)


@pytest.fixture
def follow(tmp_path, tiny, cli, cluster_env, monkeypatch):
    """Return a function that runs all the code blocks of a page.

    Only the sweeps whose results the page goes on to use are trained. `trained` maps a word of each
    such command to further overrides.
    """
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for inherited in ("MAKEFLAGS", "ARGS"):  # From `make test-slow`.
        monkeypatch.delenv(inherited, raising=False)
    shutil.copytree(tiny.parent, tmp_path, dirs_exist_ok=True)
    for name in ("osm.sumocfg", "north.sumocfg", "a.net.xml", "a.rou.xml", "sunday.rou.xml"):
        shutil.copy(tmp_path / f"tiny.{name.partition('.')[2]}", tmp_path / name)

    def run(program, *words, trained):
        if program != "sweeps":
            subprocess.run([program, *words], check=True)
        elif words[0] != "run":
            cli(*words)
        elif more := next((more for word, more in trained.items() if word in words), None):
            assert "Results" in sweeps(tmp_path, *words, *more, env=cluster_env)
        else:
            assert "budget.minutes=1e-09 ran out" in cli(*words, NO_TIME)

    def follow(page, trained=(), scenario="arterial"):
        for language, block in blocks(ROOT / page):
            if language == "python" and (module := re.match(r"# (\w+\.py)\n", block)):
                (tmp_path / module[1]).write_text(block)
            elif language == "python":
                subprocess.run([sys.executable, "-c", block], check=True)
            elif language == "yaml":
                (tmp_path / "page.yaml").write_text(block)
                cli("run", "--cfg", "job", f"scenario={scenario}", "sweep=page.yaml")
            elif language == "sh":
                for command in commands(block):
                    run(*command, trained=dict(trained))

    return follow


def test_the_walk_and_all_pages_that_use_its_results(follow, tmp_path):
    follow("docs/walk.md", {"name=mine": [*TINY, "evaluation.episodes=1", "finetune.episodes=4"]})
    table = (ROOT / "docs/walk.md").read_text().partition("| In `runs/mine/`")[2].split("\n\n")[0]
    assert all((tmp_path / "runs/mine" / name).exists() for name in re.findall("`(.+?)`", table))
    shutil.copytree(tmp_path / "runs/mine", tmp_path / "runs/NAME")
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))):
        if page.name not in TESTED_SEPARATELY:
            follow(page)


def test_the_page_on_extending(follow):
    follow("docs/extending.md", {"name=first": [*TINY, "scenario.end=120", "finals.enabled=false"]})


def test_the_page_on_ones_own_code(follow, tmp_path):
    shutil.copytree(ROOT / "examples/own_env", tmp_path, dirs_exist_ok=True)
    (tmp_path / "my_models.py").write_text(NET)
    one_trial = ["name=NAME", *TINY, "budget.trials=1", "evaluation.episodes=1"]
    follow("docs/own-code.md", {"sweep=junction": one_trial}, "gym")


def test_the_page_on_plugins(follow):
    one_trial = [*TINY, "budget.trials=1", "evaluation.episodes=1", "scenario.end=120"]
    follow("docs/plugins.md", {"name=waiting": one_trial})


def test_the_recipe_for_turning_counts(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    shutil.copy(ROOT / "examples/plugins/net/street.net.xml", tmp_path)
    page = dict(blocks(ROOT / "docs/scenarios.md"))
    (tmp_path / "counts.xml").write_text(page["xml"])
    printed = subprocess.check_output(["bash", "-ec", page["bash"]], cwd=tmp_path, text=True)
    assert "achieving total count 270 (100.00%)" in printed
    assert 200 < int(re.search(r"(\d+) vehicles", printed.rpartition("counted")[2])[1]) < 340


def test_the_page_on_rllib_scripts(follow, tmp_path):
    shutil.copy(ROOT / "examples/rllib_script/train.py", tmp_path)
    follow("docs/rllib.md")


def test_the_page_on_making_it_learn(follow):
    follow("docs/learning.md")
