"""These tests check that no figure claims unseen traffic where the seed changes nothing."""

import json
import shutil

from tests.helpers import scenarios
from tests.helpers.fake_sweep import FakeSweep
from tests.helpers.user_training import load

FIXED = ["scenario=gym", "scenario.env=fixed:Fixed", "scenario.existing.timed=true"]


def test_evaluate_says_that_the_seed_changes_nothing_and_gives_no_interval(cli, tmp_path):
    shutil.copy(scenarios.CASES / "env-ignores-seed/fixed.py", tmp_path)
    printed = cli("evaluate", "--controller", "existing", "--seeds", "1", *FIXED)
    assert "seed changes nothing" not in printed  # One seed claims no interval.
    scored = json.loads(
        cli("evaluate", "--json", "--controller", "existing", "--seeds", "1-2", *FIXED)
    )
    assert scored["ci95"] is None and "reset(seed=…)" in scored["warnings"][0]


def test_the_same_return_on_every_seed_is_not_taken_for_the_same_traffic(user_code_cwd):
    (user_code_cwd / "mine.py").write_text(
        "import envs, gymnasium\n"
        "def make(config): return gymnasium.wrappers.ClipReward(envs.Copy(config), 1, 1)"
    )
    assert not load("scenario.env=mine:make")[1].confirms_seed_is_ignored()


def test_a_scenario_of_signals_with_nothing_random_gets_no_interval_either(cli, tmp_path):
    folder = shutil.copytree(scenarios.CASES / "volumetric-fuel", tmp_path / "net")
    steady = '<routes><vType id="DEFAULT_VEHTYPE" sigma="0" speedDev="0"/>'
    routes = folder / "a.rou.xml"
    routes.write_text(routes.read_text().replace("<routes>", steady))
    printed = cli("evaluate", "--seeds", "1-2", f"scenario.sumocfg={folder}/a.sumocfg")
    assert "The seed changes nothing in this scenario" in printed and "95%" not in printed


def test_a_verdict_on_one_traffic_says_so(tmp_path):
    trips = {"never_let_in": 0, "unfinished": 0, "arrived": 9}
    fake_sweep = FakeSweep(tmp_path).open("ppo.lr=0.001,0.01 baselines.tuning_episodes=0")
    sweep_state = fake_sweep.run(
        10.0, lambda spec, _: {"delay_s": 10 + spec.config.seed % 3, **trips}
    )
    assert "The seed changes nothing here" in sweep_state.verdict.sentence
    assert [baseline.ci95 for baseline in sweep_state.baselines.values()] == [None] * 4
    assert [cell.ci95 for cell in sweep_state.conditions[0].controllers[1:]] == [None] * 4
    assert any("seed changes nothing" in warning for warning in sweep_state.warnings)
