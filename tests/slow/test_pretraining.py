"""These tests run the training behind `make pretrained` on a small scale."""

import numpy as np
import pytest

from scripts.pretrain import Recipe, evolve, pretrain
from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.config.keys import with_values
from sweeps.models.inference import Policy
from sweeps.problems import load_problem
from sweeps.storage.checkpoints import Weights
from sweeps.storage.policy import SHIPPED, read_policy, save_policy
from traffic_env.signals.observations import OBSERVATIONS

pytestmark = pytest.mark.long


def delay(problem, weights, config):
    policy = Policy(weights, config.model)
    return np.mean([problem.score(policy, seed)["delay_s"] for seed in (1, 2, 3)])


def test_evolution_improves_a_policy_that_shuns_the_queues(tiny):
    config = with_values(read_policy(SHIPPED).config, {"scenario.sumocfg": str(tiny)})
    problem = load_problem(config.scenario)
    blank = {name: np.zeros_like(array) for name, array in read_policy(SHIPPED).weights.items()}
    blank["direct"][OBSERVATIONS["discharge"].index("later")] = -0.3
    start = Weights("scorer", blank)
    before = delay(problem, start, config)
    evolved = evolve(start, config, [problem], rounds=3, probes=8)
    assert delay(problem, evolved, config) < 0.6 * before
    assert delay(problem, start, config) == before


def test_a_short_pretraining_gives_a_policy_that_beats_a_plan_it_never_saw(tiny, tmp_path):
    recipe = Recipe(range(1000, 1007), rounds=0, critic_steps=2400)
    save_policy(tmp_path / "policy", pretrain(recipe))
    saved = read_policy(tmp_path / "policy")
    config = with_values(compose_sweeps([f"scenario.sumocfg={tiny}"])[0].config, saved.settings)
    problem = load_problem(config.scenario)
    assert delay(problem, saved.weights, config) < 0.5 * problem.score("existing", 1)["delay_s"]
