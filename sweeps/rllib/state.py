"""This module turns an RLlib algorithm into the arrays of a checkpoint, and back.

A trial's weights hold two arrays of bytes. One has what a runner needs in order to act, in a format
whose loading runs no code. The other is a zip archive of RLlib's own checkpoint. That is a pickle,
so only a trial that resumes ever opens it.
"""

import contextlib
import io
import pickle
import zipfile
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import tree
from ray.rllib.algorithms.algorithm import Algorithm
from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core import COMPONENT_LEARNER, COMPONENT_RL_MODULE
from ray.rllib.utils.filter import MeanStdFilter, RunningStat

from sweeps.errors import BadInput, first_lines
from sweeps.problems.user_code.working_dir import UserCodeError
from sweeps.rllib import internals
from sweeps.storage.checkpoints import Checkpoint, Weights
from sweeps.storage.policy import RLLIB_ACTING, RLLIB_ARCHIVE, RLLIB_KIND, unpack_rllib_checkpoint
from traffic_env.arrays import Array
from traffic_env.scratch import Scratch

_KL = "kl_coeff/"
"""This is the prefix of each module's adaptive KL coefficient, which RLlib's checkpoint lacks."""
_TRIAL_CONFIGS = ("env_runner", "eval_env_runner", "learner_group", "learner_group/learner")
"""These parts of a checkpoint each repeat the trial's config, which loading it does not read."""
_NUMPY_TYPES: list[Any] = [
    *(np.ndarray, np.dtype, np.empty(0).__reduce__()[0], np.float32(0).__reduce__()[0]),
    *(type(np.dtype(code)) for code in "?bBhHiIlLefd"),
]
"""With these names, torch's restricted loader can also read NumPy's arrays and numbers."""


def save(algorithm: Algorithm, stored: AlgorithmConfig, steps: int) -> Checkpoint:
    """Return a checkpoint of an algorithm that has trained for `steps` steps.

    RLlib's checkpoint gets the config `stored` in place of the algorithm's own.
    """
    arrays = {RLLIB_ACTING: acting_state(algorithm.env_runner, algorithm.learner_group)}
    arrays[RLLIB_ARCHIVE] = _archive(algorithm, stored)
    checkpoint = Checkpoint.of_weights(Weights(RLLIB_KIND, arrays), steps)
    if algorithm.learner_group is not None:
        first, *_ = algorithm.learner_group.foreach_learner(_kl_coefficients)
        checkpoint.state.update({_KL + name: np.array([kl]) for name, kl in first.get().items()})
    return checkpoint


def restore(algorithm: Algorithm, checkpoint: Checkpoint) -> None:
    """Give a newly built algorithm the state of a checkpoint that `save` returned."""
    with Scratch() as folder:
        algorithm.load_checkpoint(str(unpack_rllib_checkpoint(checkpoint.weights, folder)))
    if algorithm.learner_group is None:
        # Otherwise the schedules would be back at their start for one update.
        timestep = {"timestep": internals.agent_steps_sampled(algorithm)}
        algorithm.env_runner_group.foreach_env_runner(lambda each: each.set_global_vars(timestep))
        return
    stored = checkpoint.state.items()
    values = {key.removeprefix(_KL): float(kl[0]) for key, kl in stored if key.startswith(_KL)}

    def set_coefficients(learner: Any) -> None:
        for module, value in values.items():
            learner.curr_kl_coeffs_per_module[module].data.fill_(value)

    algorithm.learner_group.foreach_learner(set_coefficients)


def acting_state(runner: Any, learners: Any = None) -> Array:
    """Return, as bytes, the weights and the connectors' or filters' state with which a runner acts.

    On the new API stack, the weights come from the group `learners` if it is given.
    """
    if not runner.config.enable_rl_module_and_learner:
        filters = {
            policy: [stat.to_state() for stat in tree.flatten(each.running_stats)]
            for policy, each in runner.filters.items()
            if isinstance(each, MeanStdFilter)
        }
        state = {"weights": runner.get_weights(), "filters": filters}
    elif learners is None:
        state = runner.get_state()
    else:
        component = f"{COMPONENT_LEARNER}/{COMPONENT_RL_MODULE}"
        learned = learners.get_state(components=component, inference_only=True)[COMPONENT_LEARNER]
        state = runner.get_state(not_components=COMPONENT_RL_MODULE)
        state[COMPONENT_RL_MODULE] = learned[COMPONENT_RL_MODULE]
    torch.save(state, saved := io.BytesIO())
    return np.frombuffer(saved.getvalue(), np.uint8)


def load_acting_state(runner: Any, saved: Array) -> None:
    """Give a new runner the state that `acting_state` returned, without running any code in it."""
    data = saved.tobytes()
    try:
        with torch.serialization.safe_globals(_NUMPY_TYPES):
            state = torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        found = torch.serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(data))
        raise UserCodeError(
            f"The state of this config's modules or connectors holds {', '.join(found)}. Let their "
            "get_state return only numbers, text, arrays, lists and dicts."
        ) from None
    try:
        if runner.config.enable_rl_module_and_learner:
            runner.set_state(state)
            return
        runner.set_weights(state["weights"])
    except RuntimeError as error:
        raise BadInput(
            "These weights do not fit the model that the RLlib config builds here. Use the "
            f"scenario and the code that they were trained with. {first_lines(error):.300}"
        ) from None
    for policy, stats in state["filters"].items():
        each = runner.filters[policy]
        restored = list(map(RunningStat.from_state, stats))
        each.running_stats = tree.unflatten_as(each.running_stats, restored)


def _archive(algorithm: Algorithm, stored: AlgorithmConfig) -> Array:
    """Return RLlib's checkpoint of an algorithm as a zip archive, with the config `stored`."""
    packed = io.BytesIO()
    with Scratch() as folder, contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(algorithm, "config", stored))
        if (
            algorithm.learner_group is None
        ):  # Each policy of the old API stack stores the config too.
            values = {"env_config": stored.env_config, "num_gpus": 0}
            for policy in algorithm.env_runner.policy_map.values():
                stack.enter_context(mock.patch.dict(policy.config, values))
        algorithm.save_checkpoint(str(folder))
        for part in _TRIAL_CONFIGS:
            Path(folder, part, Algorithm.CLASS_AND_CTOR_ARGS_FILE_NAME).unlink(missing_ok=True)
        with zipfile.ZipFile(packed, "w") as archive:
            for path in sorted(folder.rglob("*")):
                archive.write(path, path.relative_to(folder))
    return np.frombuffer(packed.getvalue(), np.uint8)


def _kl_coefficients(learner: Any) -> dict[str, float]:
    """Return a learner's present KL coefficient for each module, if its algorithm has any."""
    return {
        name: float(kl) for name, kl in getattr(learner, "curr_kl_coeffs_per_module", {}).items()
    }
