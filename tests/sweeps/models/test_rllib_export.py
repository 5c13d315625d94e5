"""These tests cover the exported RLModule."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from sweeps.models.export import to_checkpoint
from sweeps.models.inference import Policy
from tests.helpers.user_training import COPY, NORMALIZED, QUICK, iterate

pytestmark = pytest.mark.usefixtures("user_code_cwd")
STOCK_RLLIB = """
import pathlib, pickle, sys
sys.modules["sweeps"] = sys.modules["traffic_env"] = None
import torch
from ray.rllib.core.rl_module import RLModule
from ray.rllib.utils.spaces.space_utils import unsquash_action

for folder in pathlib.Path().absolute().iterdir():
    module, chosen = RLModule.from_checkpoint(folder), []
    steps = torch.tensor(pickle.loads((folder / "seen").read_bytes()))
    state = {key: p.expand(steps.shape[1], -1) for key, p in module.get_initial_state().items()}
    for seen in steps:
        batch = {"obs": seen[:, None], "state_in": state} if state else {"obs": seen}
        outputs = module.forward_inference(batch)
        logits, state = outputs["action_dist_inputs"].flatten(1), outputs.get("state_out")
        distribution = module.get_inference_action_dist_cls().from_logits(logits)
        actions = distribution.to_deterministic().sample().numpy()
        chosen.append([unsquash_action(action, module.action_space) for action in actions])
    module.compute_values(batch).sum().backward()
    (folder / "chosen").write_bytes(pickle.dumps(chosen))
"""
LINES = [
    f"scenario.env=hard:raw {NORMALIZED}",
    f"{COPY} scenario.env_config.actions=multi model.memory=8",
    f"{COPY} scenario.env_config.actions=box",
    "scenario.env=envs:Unlike scenario.env_config.large=3",
    f"{COPY} model.module=modules:Stateful",
    f"{COPY} model.module=models:OnlyAnActor model.args.outputs=2",
]


@pytest.mark.long
def test_stock_rllib_loads_the_module_without_our_code_and_chooses_the_same_actions(
    start_trial, tmp_path
):
    expected = {}

    def export(config, problem, learner, rollout):
        (folder := tmp_path / "exported" / str(len(expected))).mkdir(parents=True)
        with problem.user_files.entered():
            policy = Policy(learner.weights(), config.model, problem.user_files.find)
            for name, data in to_checkpoint(
                learner.weights(), config, problem.user_files.find
            ).items():
                (folder / name).write_bytes(data)
        steps = np.stack(np.split(rollout.observations[:60], 4))
        (folder / "seen").write_bytes(pickle.dumps(steps))
        expected[folder] = np.array([policy(seen) for seen in steps])

    for line in LINES:
        export(*iterate(f"{QUICK} {line}", 2)[:4])
    config, problem, runner, _, learner = start_trial()
    export(config, problem, learner, runner.sample(learner.weights(), 60).rollout)
    subprocess.run([sys.executable, "-c", STOCK_RLLIB], cwd=tmp_path / "exported", check=True)
    for folder, actions in expected.items():
        assert len(np.unique(actions)) > 1
        assert np.allclose(pickle.loads((folder / "chosen").read_bytes()), actions, atol=1e-5)
