"""These tests cover the offsets that fine-tuning gives to the particular phases of a network."""

import numpy as np
import onnxruntime
import pytest
import torch

from sweeps.config.keys import with_values
from sweeps.evaluation.tunable_weights import with_offsets
from sweeps.models.export import to_onnx
from sweeps.models.inference import Policy
from sweeps.ppo.env_runner import EnvRunner
from sweeps.ppo.learner import Learner
from sweeps.problems import load_problem
from sweeps.storage.policy import SHIPPED, read_policy

PRETRAINED = read_policy(SHIPPED)


def on_town(town, **values):
    """Return the pretrained policy's config, problem and first observations on a town."""
    config = with_values(PRETRAINED.config, {"scenario.town": town, **values})
    problem = load_problem(config.scenario)
    with problem.make_env() as env:
        return config, problem, env.reset(seed=1).observations


def offset_weights(problem):
    """Return weights that add 2 to the first two phases, and 0.5 more while one is green."""
    names = [f"phase {id_}" for id_ in problem.phase_ids()[:2]]
    offsets = dict.fromkeys(names, 1.0) | {f"{name} while green": 0.25 for name in names}
    once = with_offsets(PRETRAINED.weights, "discharge", offsets)
    return with_offsets(once, "discharge", offsets)


def logits(weights, observations):
    allowed = observations.copy()
    allowed[..., 1] = 1
    return Policy(weights, PRETRAINED.config.model).logits(allowed)


def test_offsets_change_only_their_own_phases_whatever_the_order_of_the_lights():
    _, problem, seen = on_town(101)
    expected = np.zeros(seen.shape[:2])
    expected[0, :2] = 2.5, 2
    for order in (slice(None), slice(None, None, -1), slice(1, 2)):
        change = logits(offset_weights(problem), seen[order]) - logits(
            PRETRAINED.weights, seen[order]
        )
        assert change == pytest.approx(expected[order], abs=1e-5)


def test_offsets_hold_at_another_demand_but_not_in_another_network_with_the_same_names():
    _, problem, _ = on_town(101)
    _, other, seen = on_town(502)
    assert on_town(101, **{"scenario.scale": 2.0})[1].phase_ids() == problem.phase_ids()
    assert set(problem.agent_ids) & set(other.agent_ids)
    assert not set(problem.phase_ids()) & set(other.phase_ids())
    assert np.array_equal(logits(offset_weights(problem), seen), logits(PRETRAINED.weights, seen))


def test_further_training_and_the_onnx_export_keep_the_offsets():
    config, problem, seen = on_town(101)
    start, runner = offset_weights(problem), EnvRunner()
    spaces = runner.start_trial(problem, config)
    learner, resumed = (Learner(spaces, config, torch.device("cpu")) for _ in range(2))
    learner.start_from(start)
    learner.update(runner.sample(learner.weights(), 40).rollout, 0.0)
    runner.close()
    resumed.restore(learner.state())
    weights = resumed.weights()
    assert np.array_equal(weights["phase_offsets"], start["phase_offsets"])
    seen[..., 1] = 1
    session = onnxruntime.InferenceSession(to_onnx(weights, config))
    (exported,) = session.run(["logits"], {"observations": seen})
    assert exported == pytest.approx(logits(weights, seen), abs=1e-4)
