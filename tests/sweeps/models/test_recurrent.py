"""These tests cover recurrent models: the built-in one, and users' stateful RLModules."""

from pathlib import Path

import numpy as np
import pytest
import torch

from sweeps.config.hydra.multirun import compose_sweeps
from sweeps.errors import BadInput
from sweeps.models.inference import Policy
from sweeps.ppo.env_runner import EnvRunner
from sweeps.ppo.learner import cut_sequences
from sweeps.ppo.rollout import concatenate
from sweeps.ppo.trainer import try_model
from sweeps.problems import load_problem
from tests.helpers.user_training import COPY, NORMALIZED, QUICK, edit, iterate, load, train

pytestmark = pytest.mark.usefixtures("user_code_cwd")
RECALL = f"scenario.env=hard:Recall {QUICK} ppo.gamma=0.9 budget.steps=3000 model.hidden=[16]"
RLLIBS = (
    "model.module=ray.rllib.algorithms.ppo.torch.default_ppo_torch_rl_module:"
    "DefaultPPOTorchRLModule model.args={use_lstm:true,lstm_cell_size:16,fcnet_hiddens:[16]}"
)


def recalled(problem, policy):
    """Return a policy's mean return over 20 episodes."""
    return np.mean([problem.score(policy, seed)["return"] for seed in range(20)])


@pytest.mark.parametrize(
    "model", [f"model.memory=16 {NORMALIZED}", "model.module=modules:Stateful", RLLIBS]
)
def test_a_task_that_needs_memory_is_solved_with_it(model):
    assert recalled(*train(f"{RECALL} {model}")) == 1


def test_it_is_not_solved_without():
    assert recalled(*train(RECALL, is_healthy=False)) < 0.8


def test_a_policy_remembers_each_agent_until_it_is_reset():
    config, _, learner, *_ = iterate(f"{RECALL} model.memory=16")
    policy, blank, question = Policy(learner.weights(), config.model), [[0, 0]], [[0, 1]]
    for signs in ([[-1, 0], [1, 0]], [[1, 0], [-1, 0]]):
        policy.reset()
        policy(signs, ["a", "b"])
        for agent in "ababab":
            policy(blank, [agent])
        assert policy(question * 2, ["b", "a"]).tolist() == [row[0] > 0 for row in signs[::-1]]


@pytest.mark.parametrize(
    "line",
    [
        "scenario.env=turns:Turns",
        "scenario.env=envs:Unlike scenario.env_config.large=3",
        f"{COPY} scenario.env_config.actions=box {NORMALIZED}",
    ],
)
def test_the_learner_sees_each_action_once_and_as_the_runner_did(line):
    line = f"{QUICK} {line} model.memory=8 model.max_seq_len=3"
    (config, problem, learner, *_), runner = iterate(line, 2), EnvRunner()
    runner.start_trial(problem, config)
    rollout = concatenate([runner.sample(learner.weights(), n).rollout for n in (13, 1, 24)])
    runner.close()
    table = cut_sequences(rollout, 3)
    assert sorted(row for row in table.ravel() if row >= 0 and rollout.acted[row]) == [
        *np.flatnonzero(rollout.acted)
    ]
    columns, minibatches = learner.build_batch(rollout)
    minibatch = minibatches.minibatch(columns, torch.randperm(len(minibatches)))
    logits = learner.loss.module["default_policy"]._forward_train(minibatch)["action_dist_inputs"]
    assert torch.allclose(logits, minibatch["action_dist_inputs"], atol=1e-5)


def test_memory_is_refused_where_it_cannot_work():
    with pytest.raises(BadInput, match="scenario=gym alone"):
        compose_sweeps(["model.memory=8"])
    Path("mine.py").write_text(Path("modules.py").read_text().replace("self.action_space.n", "2"))
    config = compose_sweeps(["scenario=highway", "model.module=mine:Stateful"])[0].config
    with pytest.raises(BadInput, match="only scenario=gym"):
        try_model(load_problem(config.scenario, [config]), config)
    edit("modules.py", '{"h": h[0], "c": c[0]}', '{"h": h, "c": c}')
    config, problem = load(f"{COPY} model.module=modules:Stateful")
    with pytest.raises(BadInput, match=r"modules.py, line \d+.*state_out with the shapes"):
        try_model(problem, config)
