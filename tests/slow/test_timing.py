"""These tests check the diagnosis of real trials' bottlenecks, and a sweep with a deadline."""

import pytest

from tests.helpers.commands import result, sweeps

COPY = ["run", "name=s", "scenario=gym", "scenario.env=envs:Copy", "evaluation.episodes=1"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("burden", "bottleneck", "advice"),
    [
        ("scenario.env_config.pause_s=0.04", "simulation", "A GPU would not help"),
        ("model.hidden=[1024,1024,1024]", "learning", "A GPU would help"),
    ],
)
def test_the_terminal_and_the_report_name_the_bottleneck(
    project, cluster_env, burden, bottleneck, advice
):
    size = ["budget.steps=500", "ppo.train_batch_size=500", "cluster.runners=0"]
    printed = sweeps(project, *COPY, *size, burden, "evaluation.count=1", env=cluster_env)
    diagnosis = result(project)["diagnosis"]
    assert diagnosis["bottleneck"] == bottleneck and advice in diagnosis["advice"]
    assert sum(diagnosis["shares"].values()) == pytest.approx(1, abs=0.01)
    assert advice in " ".join(printed.split())
    assert advice in (project / "runs/s/report.html").read_text()


@pytest.mark.long
def test_a_deadline_cuts_the_search_short_and_still_ends_with_a_verdict(project, cluster_env, cli):
    size = ["budget.steps=200", "ppo.train_batch_size=100", "evaluation.count=2"]
    command = [*COPY, *size, "-m", "ppo.lr=interval(1e-3,1e-2)", "budget.deadline=1min"]
    printed = sweeps(project, *command, env=cluster_env)
    outcome = result(project)
    assert "To meet the deadline, the search ends with" in printed
    assert outcome["state"] == "finished" and outcome["verdict"]
    assert len(outcome["trials"]) == outcome["budget"]["trials"] < 1000
    assert "Plan" not in cli(*command) and result(project)["verdict"] == outcome["verdict"]
