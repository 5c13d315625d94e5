"""This module refuses the keys that would have no effect on the RLlib config of a sweep.

RLlib accepts any attribute, and ignores many: those of its other API stack, deprecated ones, and
those that a schedule overrides. A search over such a key would rank noise. The tables here follow
the source of the pinned RLlib.
"""

from typing import Any

from sweeps.config.keys import RLLIB_SET, flatten
from sweeps.config.rllib_script import BATCH_NAMES, RLlibScript, attribute_of
from sweeps.config.schema import Config
from sweeps.config.sweep_config import SweepConfig
from sweeps.errors import BadInput
from traffic_env.errors import did_you_mean

_RUNNERS, _GPUS = "cluster.runners", "cluster.gpus_per_trial"
_DECIDED_BY_THE_SWEEP = {
    "seed": "seed",
    "num_env_runners": _RUNNERS,
    "num_workers": _RUNNERS,
    "num_cpus_per_env_runner": _RUNNERS,
    "num_cpus_for_main_process": _RUNNERS,
    "num_cpus_per_learner": _RUNNERS,
    "num_aggregator_actors_per_learner": _RUNNERS,
    "evaluation_num_env_runners": _RUNNERS,
    "num_learners": "cluster.learners",
    "num_gpus": _GPUS,
    "num_gpus_per_learner": _GPUS,
    "num_gpus_per_env_runner": _GPUS,
    "sample_timeout_s": "cluster.stall_minutes",
    "restart_failed_env_runners": "cluster.retries",
    "ignore_env_runner_failures": "cluster.retries",
    "min_time_s_per_iteration": RLLIB_SET + "min_sample_timesteps_per_iteration",
}
"""This maps the attributes that a sweep sets itself to the key that the user can set instead."""
_FIXED_IN_CODE = ("env", "enable_rl_module_and_learner", "enable_env_runner_and_connector_v2")
_RENAMED = {
    "sgd_minibatch_size": "minibatch_size",
    "num_sgd_iter": "num_epochs",
    "lambda": "lambda_",
    "num_envs_per_worker": "num_envs_per_env_runner",
    "learning_starts": "num_steps_sampled_before_learning_starts",
    "buffer_size": "replay_buffer_config.capacity",
    "target_update_frequency": "target_network_update_freq",
}
_OLD_STACK_ONLY = {
    "model": "model_config",
    "hiddens": "model_config.head_fcnet_hiddens",
    "q_model_config": "model_config",
    "policy_model_config": "model_config",
    "lr_schedule": "lr",
    "entropy_coeff_schedule": "entropy_coeff",
    "optimization": "actor_lr",
    **dict.fromkeys(
        (
            *("exploration_config", "observation_filter", "preprocessor_pref", "clip_rewards"),
            *("compress_observations", "use_gae", "noisy", "sigma0", "adam_epsilon"),
            *("categorical_distribution_temperature", "opt_type", "decay", "momentum"),
            *("replay_proportion", "replay_buffer_num_slots", "minibatch_buffer_size"),
            *("num_multi_gpu_tower_stacks", "shuffle_buffer_size"),
        )
    ),
}
"""This maps the attributes that the new API stack ignores to any that does their job there."""
_NEW_STACK_ONLY = {
    "model_config": "model",
    "train_batch_size_per_learner": "train_batch_size",
    "actor_lr": "optimization.actor_learning_rate",
    "critic_lr": "optimization.critic_learning_rate",
    "alpha_lr": "optimization.entropy_learning_rate",
    **dict.fromkeys(
        (
            *("grad_clip_by", "shuffle_batch_per_epoch", "learner_config_dict", "burn_in_len"),
            *("episode_lookback_horizon", "algorithm_config_overrides_per_module"),
            *("use_circular_buffer", "circular_buffer_num_batches", "simple_queue_size"),
            "circular_buffer_iterations_per_batch",
        )
    ),
}
"""This maps the attributes that the old API stack ignores to any that does their job there."""
_NO_EPOCHS = ("num_epochs", "minibatch_size", "shuffle_batch_per_epoch")
_UNUSED = {
    "APPO": ("lambda_", "use_gae", "target_worker_clipping"),
    "DQN": _NO_EPOCHS,
    "SAC": (*_NO_EPOCHS, "lr"),
}
"""These algorithms have these attributes, but read them on neither API stack."""


def check_rllib(definition: SweepConfig, script: RLlibScript) -> None:
    """Raise `BadInput` if the sweep does not fit its RLlib config, which `script` describes.

    It does not fit if it sets or searches a key that would have no effect, names a second
    environment, or gives a trial too few steps to learn anything.
    """
    _check_scenario(definition.config, script)
    groups = definition.given.options | dict.fromkeys(definition.presets, "…")
    for group in ("ppo", "model"):
        if groups.get(group, "default") != "default":
            raise BadInput(
                f"{group}={groups[group]} chooses settings of our own PPO, and rllib.config brings "
                f"its own. Leave it out, and change single values with ppo.KEY or {RLLIB_SET}KEY."
            )
    variants = definition.variants()
    chosen = [*definition.given.keys, *definition.space]
    chosen += flatten(definition.config.rllib.set, RLLIB_SET, whole=())
    keys = dict.fromkeys(chosen)
    for config in variants:
        keys |= dict.fromkeys(flatten(config.rllib.set, RLLIB_SET, whole=()))
    for key in keys:
        if key.startswith("model."):
            raise BadInput(
                f"{key} is a key of our own PPO's model, and rllib.config brings its own model. "
                f"Set {RLLIB_SET}{'model_config' if script.is_new_stack else 'model'}.KEY."
            )
        if (attribute := attribute_of(key)) and not attribute.startswith("env_config"):
            _check_attribute(key, attribute, script)
            # A key is worth searching as long as some trials' other values give it an effect.
            reasons = [_why_overridden(attribute, script, c.rllib.set) for c in variants]
            if all(reasons):
                raise BadInput(f"{key} would change nothing: {reasons[0]}")
            if key.startswith("ppo.") and RLLIB_SET + attribute in chosen:
                raise BadInput(f"{key} and {RLLIB_SET}{attribute} are the same. Leave one out.")
    _check_tuned(script, [attribute_of(key) or "" for key in keys])
    for config in variants:
        _check_budget(config, script)


def _check_scenario(config: Config, script: RLlibScript) -> None:
    """Raise `BadInput` unless either the RLlib config or the sweep's keys give the scenario."""
    if config.has_rllib_env and not script.env:
        raise BadInput(f"{config.rllib.config} has no environment. Name one with scenario.env.")
    if script.env and not config.has_rllib_env:
        raise BadInput(
            f"{config.rllib.config} has the environment {script.env}, so that is the scenario. "
            "Leave the other scenario out, or name a config without an environment."
        )


def _check_attribute(key: str, attribute: str, script: RLlibScript) -> None:
    """Raise `BadInput` if RLlib would not read the dotted `attribute`, which `key` sets."""
    name, _, inner = attribute.partition(".")
    stack = "new" if script.is_new_stack else "old"
    of_other_stack = _OLD_STACK_ONLY if script.is_new_stack else _NEW_STACK_ONLY
    if name in _DECIDED_BY_THE_SWEEP:
        raise BadInput(
            f"The sweep sets {name} itself, not {key}. Use {_DECIDED_BY_THE_SWEEP[name]}."
        )
    if name in _FIXED_IN_CODE:
        raise BadInput(f"{key} cannot be set from outside. Change {name} in your RLlib config.")
    if name in _RENAMED:
        raise BadInput(
            f"RLlib no longer reads {name}. For {key}, write {RLLIB_SET}{_RENAMED[name]}."
        )
    # For DQN, `epsilon` is the new stack's rate of exploration. Otherwise it is RMSProp's.
    is_other_epsilon = name == "epsilon" and script.is_new_stack != (script.algorithm == "DQN")
    if name in of_other_stack or is_other_epsilon:
        instead = of_other_stack.get(name)
        raise BadInput(
            f"{key} would change nothing: RLlib ignores {name} on the {stack} API stack, which "
            f"this config uses. {f'Use {RLLIB_SET}{instead}' if instead else 'Leave it out'}."
        )
    if name not in script.values:
        hint = did_you_mean(name, list(script.values)) or " Leave it out."
        raise BadInput(f"{key} does not apply: {script.algorithm} reads no {name}.{hint}")
    if name in (*_UNUSED.get(script.algorithm, ()), "optimizer"):
        raise BadInput(
            f"{key} would change nothing: RLlib's {script.algorithm} accepts {name}, but never "
            "reads it. Leave it out."
        )
    if not inner:
        return
    first, known = inner.partition(".")[0], script.values[name]
    if not isinstance(known, dict | None):
        raise BadInput(f"{key} does not apply: {name} is not a dict. Set {RLLIB_SET}{name} itself.")
    is_closed = name == "model" or (name == "model_config" and not script.has_own_module)
    if is_closed and known and first not in known:
        hint = did_you_mean(first, list(known)) or " Leave it out."
        raise BadInput(f"{key} would change nothing: RLlib reads no {first} in {name}.{hint}")


def _why_overridden(attribute: str, script: RLlibScript, changes: dict[str, Any]) -> str | None:
    """Return sentences on why the config's other values leave an attribute without effect.

    `changes` is a trial's `rllib.set`. Return None if the attribute has an effect in that trial.
    """
    values = script.values | changes
    if values.get(schedule := f"{attribute}_schedule"):
        return (
            f"the config's {schedule} overrides it. Search {RLLIB_SET}{schedule} instead, or add "
            f"{RLLIB_SET}{schedule}=null."
        )
    if attribute in script.per_policy:
        return f"each of the config's policies has its own {attribute}. Take that out of them."
    if attribute in ("kl_coeff", "kl_target") and not values.get("use_kl_loss", True):
        return "the config has use_kl_loss=False. Add ppo.use_kl_loss=true."
    if attribute == "kl_target" and values.get("kl_coeff") == 0:
        return "the config has kl_coeff=0. Set ppo.kl_coeff too."
    custom_model = (changes.get("model") or {}).get("custom_model")
    is_custom = custom_model or script.values["model"].get("custom_model")
    if attribute.startswith("model.custom_model_config") and not is_custom:
        return "the config has no custom_model to read it. Leave it out."
    return None


def _check_tuned(script: RLlibScript, changed: list[str]) -> None:
    """Raise `BadInput` if the config has a search space of Tune's that the sweep does not replace.

    `changed` holds the dotted attributes that the sweep sets or searches.
    """
    if set(BATCH_NAMES) & set(changed):
        changed = [*changed, *BATCH_NAMES]
    if attribute := next((each for each in script.tuned if each not in changed), None):
        raise BadInput(
            f"Your config has one of Tune's search spaces for {attribute}. Give that range to the "
            f"sweep instead, as in -m '{RLLIB_SET}{attribute}=interval(0.1,0.9)' or "
            f"-m {RLLIB_SET}{attribute}=1,2, or set one value."
        )


def _check_budget(config: Config, script: RLlibScript) -> None:
    """Raise `BadInput` if a trial would end before its first batch, or before it learns."""
    steps, changes = config.budget.steps, config.rllib.set
    for name in (*BATCH_NAMES, "num_envs_per_env_runner"):
        if name in changes and not (type(changes[name]) is int and changes[name] > 0):
            raise BadInput(f"{RLLIB_SET}{name} is {changes[name]!r}, but must be a whole number.")
    if steps < (batch := script.steps_per_iteration(changes)):
        raise BadInput(
            f"budget.steps is {steps:,}, but one iteration of {config.rllib.config} samples "
            f"{batch:,} steps. Set budget.steps={batch} or more, or budget.iterations=N."
        )
    name = "num_steps_sampled_before_learning_starts"
    if steps <= (warm_up := (script.values | changes).get(name, 0)):
        raise BadInput(
            f"budget.steps is {steps:,}, but {script.algorithm} starts to learn only after "
            f"{warm_up:,} steps. Raise budget.steps, or lower {RLLIB_SET}{name}."
        )
