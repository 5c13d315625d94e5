"""These tests check that what was stored in format 1 goes on working, whatever the defaults."""

import json
import logging
from pathlib import Path

import numpy as np
import pytest

from sweeps.config.hydra import loader
from sweeps.config.hydra.loader import ConfigSources
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import DEFAULTS, as_flat, with_values
from sweeps.errors import BadInput
from sweeps.logs import capture_messages
from sweeps.policy import load_policy
from sweeps.problems import load_problem
from sweeps.storage.definition import (
    folder_for,
    read_definition_file,
    resumed_definition,
    write_definition,
)
from sweeps.storage.old_formats import complete_values
from sweeps.storage.run_folder import RunFolder
from tests.helpers.commands import assert_finished, result
from tests.helpers.scenarios import write_config
from tests.helpers.stored_runs import (
    COMMANDS,
    CONF,
    STOPPED,
    bring_up_to_date,
    command,
    contains,
    later_conf,
    open_run_state,
    restore,
    without_mlflow_ids,
)
from traffic_env.scenario import load_scenario


@pytest.fixture
def change_defaults(tmp_path, monkeypatch):
    """Return a function that changes the defaults, as a later release might."""

    def change():
        monkeypatch.setitem(DEFAULTS, "ppo.gamma", 0.97)
        monkeypatch.setattr(loader, "BUILT_IN", later_conf(tmp_path) / "sweeps_conf")

    monkeypatch.chdir(tmp_path)
    return change


def found(*words, digest="a", config_dir=None):
    """Return the run folder that a command finds, and the definition that it would run with."""
    (definition,) = compose_sweeps(
        [w for w in words if w not in ("run", "-m")], "-m" in words, ConfigSources(config_dir)
    )
    folder = folder_for(definition, "arterial", digest)
    return folder, resumed_definition(folder, definition, digest)


def begin(*words, **options):
    """Make a command's run folder look like a begun sweep's. Return it and the definition."""
    folder, definition = found(*words, **options)
    write_definition(folder, definition, "a")
    folder.ledger.touch()
    return folder, definition


def sweep_state_of(name, tmp_path, warnings):
    """Open a stored run, add what it logs to `warnings`, and return its SweepState."""
    with capture_messages(logging.WARNING, warnings.append):
        return open_run_state(tmp_path / "runs" / name)[0].sweep_state()


@pytest.mark.parametrize("name", [name for name in COMMANDS if name != "highway"])
def test_every_stored_sweep_of_signals_opens(name, cli, tmp_path):
    folder = restore(name, tmp_path)
    before = result(tmp_path, name)
    assert json.loads(cli("status", "--json", name))[0]["state"] == before["state"]
    assert "Warning" not in cli("report", *command(name)[1:])
    assert "Learning curves" in (folder / "report.html").read_text()
    observations = np.ones((1, 2, 47), np.float32)
    observations[0, 0, 1] = 0
    assert load_policy(folder)(observations).tolist() == [1]
    sweep_state = sweep_state_of(name, tmp_path, warnings := [])
    assert contains(
        [vars(trial) for trial in sweep_state.trials],
        list(map(without_mlflow_ids, before["trials"])),
    )
    assert (
        sweep_state.baselines["existing"].search_mean
        == before["baselines"]["existing"]["search_mean"]
    )
    assert ["actuated and max_pressure had faults" in warning for warning in warnings] == [True]
    assert {key.controller.baseline for key in sweep_state.scores} <= {None, "existing"}
    config = sweep_state.protocol.definition.config
    assert config.scenario.switching == load_policy(folder).scenario["switching"] == "uniform"
    assert (
        "retimed" not in sweep_state.protocol.baselines and not sweep_state.protocol.tuning_episodes
    )


@pytest.mark.parametrize(
    ("name", "traffic"),
    [("finished", "scenario.end=120"), ("highway", "scenario=highway scenario.episode_steps=100")],
)
def test_a_stored_policy_acts_as_it_did(cli, tmp_path, name, traffic):
    origin = json.loads((restore(name, tmp_path) / "policy/policy.json").read_text())["origin"]
    evaluate = ["evaluate", "--json", "--seeds", 1_000_000, *traffic.split()]
    scored = json.loads(cli(*evaluate, "--controller", f"runs/{name}/policy"))
    assert (scored["mean"], scored["warnings"]) == (pytest.approx(origin["delay_s"]), [])


def test_a_stored_policy_tells_the_rules_that_it_was_trained_under(cli, tmp_path):
    restore("seeds", tmp_path)
    evaluate = ["evaluate", "--seeds", 1, "scenario.end=60", "--controller", "runs/seeds/policy"]
    assert "other rules" not in cli(*evaluate)  # It takes them from its sweep.
    printed = cli(*evaluate, "scenario=arterial")
    assert printed.startswith("This policy was trained under other rules")
    assert "add scenario.yellow_s=2" in printed


def test_a_finished_sweep_gives_the_same_answer_and_trains_nothing(cli, tmp_path):
    folder = restore("finished", tmp_path)
    before, policy = (
        result(tmp_path, "finished"),
        (folder / "policy/policy.safetensors").read_bytes(),
    )
    for stage in ("trials", "finals"):
        before[stage] = list(map(without_mlflow_ids, before[stage]))
    bring_up_to_date(folder)
    figures = before["verdict"].pop("sentence").partition(" give a ")[2].partition(":")[0]
    del before["baselines"]["actuated"], before["verdict"]["comparisons"]  # Its fault is fixed.
    assert "Plan" not in (printed := cli(*command("finished"))) and figures in printed
    assert before.pop("warnings") == [] and "goes on under the earlier ones" in printed
    assert contains(assert_finished(tmp_path, 3, "finished"), without_mlflow_ids(before))
    assert (folder / "policy/policy.safetensors").read_bytes() == policy


def test_a_sweep_of_seeds_and_rules_keeps_its_work_and_loses_its_unfair_verdict(tmp_path):
    restore("seeds", tmp_path)
    sweep_state = sweep_state_of("seeds", tmp_path, [])
    assert [setting.trials for setting in sweep_state.settings] == [(0, 2), (1, 3)]
    assert len(sweep_state.finals.trainings) == 4 and sweep_state.verdict is None
    wanted = {
        (spec.name, spec.config.scenario.yellow_s) for spec in sweep_state.unscored().values()
    }
    assert wanted == {("actuated", 2), ("max_pressure", 2)}


def test_scores_that_counted_vehicles_which_were_never_due_are_not_kept(tmp_path):
    path = restore("finished", tmp_path) / "scores.json"
    scores = json.loads(path.read_text())
    scores["episodes"]["existing"]["1000000"] |= {"vehicles": 999, "never_let_in": 900}
    path.write_text(json.dumps(scores))
    for _ in range(2):
        sweep_state = sweep_state_of("finished", tmp_path, warnings := [])
        assert not sweep_state.scores and sweep_state.awaits_rescoring and sweep_state.best is None
        assert "scored again" in warnings[0]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("", "run-arterial-d06bf0"),
        ("sweep=lr_entropy", "lr_entropy-arterial-a03cee"),
        ("sweep=lr_entropy ppo=large_batch scenario.yellow_s=3", "lr_entropy-arterial-acdd75"),
        ("sweep=highway", "highway-highway-9eb3b5"),
        ("scenario=gym scenario.env=CartPole-v1", "run-CartPole_v1-eae23e"),
        ("seed=1,2,3 ppo.lr=1e-3,1e-2 ppo=default,large_batch", "multirun-arterial-1e9a49"),
    ],
)
def test_default_names_are_those_of_format_1(line, name):
    (definition,) = compose_sweeps(line.split(), multirun=True)
    problem = load_problem(definition.config.scenario, definition.variants())
    assert definition.name(problem.name, problem.digest()) == name


def test_a_stored_highway_sweep_keeps_its_task_its_one_baseline_and_its_answer(cli, tmp_path):
    folder, before = restore("highway", tmp_path), result(tmp_path, "highway")
    (current,) = compose_sweeps(["scenario=highway", "scenario.episode_steps=100"])
    assert (
        read_definition_file(RunFolder(folder)).definition.config.scenario
        == current.config.scenario
    )
    assert "Plan" not in cli(*command("highway"))
    after = assert_finished(tmp_path, 2, "highway")
    assert list(after["baselines"]) == ["existing"]
    assert all(contains(after[key], before[key]) for key in ("baselines", "best"))
    assert "Where time is lost" in (folder / "report.html").read_text()


def test_a_stored_highway_policy_keeps_its_sight_and_its_pace_on_the_merge():
    carried = complete_values({"scenario.kind": "highway"}, "scenario.")
    on_the_merge = with_values(compose_sweeps(["scenario=merge"])[0].config, carried).scenario
    assert (on_the_merge.sees_merge, on_the_merge.decision_steps) == (False, 1)


def test_a_scenario_has_the_same_digest_as_in_format_1(tmp_path):
    """This holds for any encoding, and although files that name outputs are written again."""
    xsi = 'xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:noNamespaceSchemaLocation="a"'
    loop = '<inductionLoop id="ü &amp; &lt;" lane="a" pos="1" file="out.xml"/>'
    (tmp_path / "a.xml").write_text(f'<add version="1" {xsi}>\n  <!-- - -->{loop}\n</add>', "utf-8")
    (tmp_path / "n.xml").write_text(
        '<?xml version="1.0" encoding="ISO-8859-1"?><net id="ü"/>', "latin-1"
    )
    sumocfg = write_config(tmp_path / "a.sumocfg", n="n.xml", a="a.xml", end=9)
    assert load_scenario(sumocfg).digest()[:16] == "4680dc2fdd8b7001"


@pytest.mark.parametrize("name", COMMANDS)
def test_a_command_of_format_1_finds_its_folder_after_defaults_change(name, change_defaults):
    stored = read_definition_file(RunFolder(restore(name, Path.cwd())))
    digest = stored.scenario_digest
    change_defaults()
    folder, definition = found(*command(name), digest=digest)
    assert folder.path.name == name
    assert definition.identity(digest) == stored.definition.identity(digest)
    if name == STOPPED:
        assert found(*command(name), "ppo.gamma=0.97", digest=digest)[0].path.name != name
    elif name == "highway":
        with pytest.raises(BadInput, match=r"these:\n  ppo.gamma: was 0.85, now 0.97\n  space of"):
            found(*command(name), "ppo.gamma=0.97", digest=digest)
    else:
        with pytest.raises(BadInput, match=r"these:\n  ppo.gamma: was 0.9, now 0.97\nChoose"):
            found(*command(name), "ppo.gamma=0.97", digest=digest)


@pytest.mark.parametrize(
    "line", ["", "sweep=lr_entropy", "sweep=lr_entropy name=n", "-m ppo=default,large_batch"]
)
def test_only_what_the_user_changes_is_a_difference(line, change_defaults):
    words = [*line.split(), "ppo.clip_param=0.3"]
    folder, begun = begin(*words)
    change_defaults()
    again, definition = found(*words, "finals.top=5")
    assert again.path == folder.path and definition.identity("") == begun.identity("")
    assert definition.config.finals.top == 5
    for changed in (words[:-1], [*words, "ppo.clip_param=0.4"], [*words, "ppo.gamma=0.97"]):
        if "name=n" in words:
            with pytest.raises(BadInput, match="would not compare"):
                found(*changed)
        else:
            other, fresh = begin(*changed)
            assert other.path != folder.path and as_flat(fresh.config)["ppo.gamma"] == 0.97
            assert found(*changed)[0].path == other.path


@pytest.mark.parametrize(
    "edited",
    [
        "ppo: {lr: 0.01, gamma: 0.97}",
        "ppo: {}",
        "defaults: [{override /ppo: large_batch}]\nppo: {lr: 0.01}",
        "defaults: [lr_entropy, _self_]\nppo: {lr: 0.01}",
    ],
)
def test_a_change_in_the_users_own_file_is_never_taken_for_a_default(edited, change_defaults):
    (file := Path("conf/sweep/mine.yaml")).parent.mkdir(parents=True)
    file.write_text("ppo: {lr: 0.01}")
    begin("sweep=mine", "name=n", config_dir="conf")
    change_defaults()
    assert found("sweep=mine", "name=n", config_dir="conf")[1].config.ppo.gamma == 0.9
    file.write_text(edited)
    with pytest.raises(BadInput, match="would not compare"):
        found("sweep=mine", "name=n", config_dir="conf")


def test_a_file_of_the_users_among_the_shipped_ones_is_still_theirs(change_defaults):
    change_defaults()
    (file := loader.BUILT_IN / "sweep/mine.yaml").write_text("ppo: {lr: 0.01}")
    folder, _ = begin("sweep=mine")
    file.write_text("ppo: {lr: 0.02}")
    assert found("sweep=mine")[0].path != folder.path
    assert all((CONF / f"{name}.yaml").is_file() for name in loader.SHIPPED)
