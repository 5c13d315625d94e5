"""These tests train on the awkward scenarios that ship with SUMO, and on the OSM web wizard's."""

import numpy as np
import pytest
import torch

from sweeps.config.keys import with_values
from sweeps.config.schema import Config
from sweeps.ppo.env_runner import EnvRunner
from sweeps.ppo.learner import Learner
from sweeps.problems import load_problem
from tests.helpers import scenarios
from tests.helpers.commands import ONE_PROCESS, assert_finished, quick_sweep, sweeps
from traffic_env import ScenarioError

REFUSED = {
    **dict.fromkeys(["DRT", "DRT2", "DRT_demo"], "switched off"),
    **dict.fromkeys(["bs3d", "bs3Dosm"], "osg-view"),
    **dict.fromkeys(["rail", "ramp"], "fewer than two green phases"),
    "rail_demo": "rail signal",
}
# These run for hours.
ENDS = {"cross_demo": 300, "fokr_bs_demo": "15:02:00", "A10KW": 300}


@pytest.mark.parametrize("name", sorted(path.stem for path in scenarios.GAME.glob("*.sumocfg")))
def test_a_game_scenario_trains_or_is_refused_for_its_reason(name):
    before = scenarios.snapshot(scenarios.GAME)
    values = {
        "scenario.sumocfg": str(scenarios.GAME / f"{name}.sumocfg"),
        "scenario.end": ENDS.get(name),
    }
    config = with_values(Config(), values)
    if name in REFUSED:
        with pytest.raises(ScenarioError, match=REFUSED[name]):
            load_problem(config.scenario)
    else:
        problem, runner = load_problem(config.scenario), EnvRunner()
        learner = Learner(runner.start_trial(problem, config), config, torch.device("cpu"))
        untrained = learner.weights().digest()
        learner.update(runner.sample(learner.weights(), 60).rollout, 0.0)
        runner.close()
        assert learner.weights().digest() != untrained
        assert all(
            np.isfinite(problem.score(baseline, 1)["delay_s"]) for baseline in problem.baselines
        )
    assert scenarios.snapshot(scenarios.GAME) == before


@pytest.mark.long
def test_a_sweep_for_each_scenario_ends_with_its_map_and_leaves_its_folder_untouched(
    wizard, tmp_path, output_dir
):
    zones = scenarios.CASES / "zones-break-the-report/a.sumocfg"
    before = scenarios.snapshot(wizard.parent.parent)
    assert "left out" not in sweeps(
        tmp_path, "run", "-m", *quick_sweep(f"{wizard},{zones}"), *ONE_PROCESS
    )
    for name in ("s-osm", "s-a"):
        assert_finished(tmp_path, 2, name)
        assert "Where time is lost" in (output_dir / name / "report.html").read_text()
    assert scenarios.snapshot(wizard.parent.parent) == before
