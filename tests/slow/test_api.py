"""These tests run sweeps through the Python API."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import sweeps
from tests.helpers.commands import ONE_PROCESS, sleeping_sweep, stop_sleeping

PAGE = Path(__file__).parents[2] / "docs" / "python.md"


def test_the_manuals_snippets_run(tmp_path, output_dir, tiny, cluster_env):
    code = "\n".join(re.findall(r"```python\n(.*?)```", PAGE.read_text(), re.DOTALL))
    small = [
        f"scenario.sumocfg={tiny}",
        "budget.steps=240",
        "baselines.tuning_episodes=0",
        *ONE_PROCESS,
    ]
    code = code.replace('"name=first"', f'"name=first", *{small}')
    code += "assert len(runs) == len(study.trials) == len(sweep.trials) == 2"
    subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | cluster_env, check=True
    )


def test_an_interrupt_stops_the_sweep_and_the_same_call_resumes_it(project, monkeypatch):
    class Impatient:
        printed = ""

        def write(self, text):
            self.printed += text
            if text.startswith("Plan"):
                raise KeyboardInterrupt

        def flush(self):
            pass

    monkeypatch.chdir(project)
    words = [*sleeping_sweep(project), *ONE_PROCESS, "evaluation.count=2"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(sys, "stdout", notebook := Impatient())
        sweeps.run(*words)
    assert "To resume" in notebook.printed and "--only-one" not in notebook.printed
    assert sweeps.load("s").result.state == "stopped"
    stop_sleeping(project)
    sweep = sweeps.run(*words)
    assert (sweep.result.state, sweep.trials.state.tolist()) == ("finished", ["complete"])
