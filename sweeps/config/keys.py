"""This module reads, sets and checks the values of a `Config` by dotted keys such as `ppo.lr`.

`KEYS` lists every key of the schema. pydantic checks each value against its key's type, and this
module words the error message.
"""

import copy
import dataclasses
import functools
import typing
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated, Any, Literal

from annotated_types import Interval
from pydantic import ConfigDict, JsonValue, TypeAdapter, ValidationError

from sweeps.config.schema import KINDS, Config, Role, Trait
from sweeps.config.secrets import Concealed, Secrets, conceal
from sweeps.errors import BadInput
from traffic_env.errors import ScenarioError, did_you_mean

RLLIB_SET = "rllib.set."
_ENV_CONFIG_ALIAS = RLLIB_SET + "env_config"
"""This is another name for `scenario.env_config`, which RLlib's users know by this one."""
_TYPE_NAMES: dict[Any, str] = {
    dict: "a mapping of keys to values",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
}
_RLLIB_KEYS = {
    "sgd_minibatch_size": "ppo.minibatch_size",
    "num_sgd_iter": "ppo.num_epochs",
    "lambda": "ppo.lambda_",
    "lr_schedule": "ppo.lr_final_fraction",
    "train_batch_size_per_learner": "ppo.train_batch_size, which is the total over all learners",
    "rollout_fragment_length": "ppo.train_batch_size, which is shared out among the runners",
    "num_gpus": "cluster.gpus_per_trial, or cluster.learners for one policy on several GPUs",
    "num_gpus_per_worker": "cluster.learners, which gives each learner a GPU",
    "num_gpus_per_learner": "cluster.gpus_per_trial",
    "num_learners": "cluster.learners",
    "num_workers": "cluster.runners",
    "num_rollout_workers": "cluster.runners",
    "num_env_runners": "cluster.runners",
    "num_envs_per_worker": "cluster.runners, each of which runs one simulation",
    "fcnet_hiddens": "model.hidden",
    "fcnet_activation": "model.activation",
    "use_lstm": "model.memory=64",
    "lstm_cell_size": "model.memory",
    "observation_filter": "ppo.normalize_observations=true",
    "num_samples": "budget.trials",
    "timesteps_total": "budget.steps",
    "training_iteration": "budget.iterations",
}
"""This maps RLlib and Tune keys to what to write instead.

RLlib still accepts most of these keys, but ignores them.
"""
_HIGHWAY_EQUIVALENTS = {
    "scenario.decision_s": "scenario.decision_steps, which counts steps of scenario.step_s",
    "scenario.observation": "scenario.sees_merge",
    "scenario.reward": "scenario.shared_reward",
}
"""This maps keys of traffic lights to the keys that do the same job on the highway."""


class ValueType:
    """A ValueType checks and converts the values of one key, by its annotation in the schema."""

    def __init__(self, hint: Any) -> None:
        self._hint, self._parts = hint, list(_parts(hint))
        self.is_list = list in self._parts
        kinds = (part for part in self._parts if part in (dict, int, float, bool, str))
        self.kind: type = next(kinds, object)
        """This is the type of the value, or of each entry of a list. `object` means any JSON."""
        self.takes_numbers = self.kind in (int, float, object) and not self.is_list

    def checked(self, key: str, given: Any) -> Any:
        """Return a copy of the value converted to this type, or raise `BadInput` about `key`."""
        value = given
        if self.is_list and given is not None:
            entries = given if isinstance(given, list) else [given]
            if not entries:
                raise BadInput(f"{key} is empty, but needs at least one entry.")
            value = [self._prepared(key, entry) for entry in entries]
        elif self.kind is not object:
            value = self._prepared(key, given)
        try:
            return self._adapter.validate_python(value)
        except ValidationError as error:
            failure = error.errors()[0]
            shown = failure["input"] if self.is_list else given
            requirement = self._requirement(failure["type"])
            raise BadInput(f"{key} is {shown!r}, but {requirement}.") from None

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        settings = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=self.kind is str)
        return TypeAdapter(self._hint, config=settings)

    def _prepared(self, key: str, value: Any) -> Any:
        """Refuse or convert the values that pydantic would get wrong.

        pydantic would accept true as 1 and an empty string as text, and would not read "1e4" as a
        whole number.
        """
        if value == "" or (isinstance(value, bool) and self.kind is not bool):
            raise BadInput(f"{key} is {value!r}, but {self._requirement('type')}.")
        if self.kind is int and isinstance(value, str):
            try:
                return float(value)
            except ValueError:
                return value
        return value

    def _requirement(self, failure: str) -> str:
        """Return the end of an error message, such as "must be above 0", for a pydantic error.

        `failure` is the type of pydantic's error, such as `greater_than`.
        """
        if choices := next((p for p in self._parts if typing.get_origin(p) is Literal), None):
            return f"must be one of {', '.join(typing.get_args(choices))}"
        if self.kind is object:
            return (
                "can hold only text, finite numbers, true, false, null, lists, and mappings "
                "whose keys are text"
            )
        bounds = next((part for part in self._parts if isinstance(part, Interval)), None)
        if bounds is None or not failure.startswith(("greater", "less", "finite")):
            return f"must be {'a finite number' if 'finite' in failure else _TYPE_NAMES[self.kind]}"
        low = f"at least {bounds.ge}" if bounds.gt is None else f"above {bounds.gt}"
        within = low if bounds.le is None else f"{low} and at most {bounds.le}"
        return f"must be a whole number of {within}" if self.kind is int else f"must be {within}"


@dataclass(frozen=True)
class Key:
    """A Key describes one config key: its type, default value, role and traits."""

    type: ValueType
    default: Any
    role: Role
    traits: frozenset[Trait]


def _parts(hint: Any) -> Iterator[Any]:
    """Yield the types and the metadata within an annotation, outermost first."""
    origin = typing.get_origin(hint)
    yield origin or hint
    if origin is Literal:
        yield from (hint, str)
    elif origin is not dict:
        for argument in typing.get_args(hint):
            yield from _parts(argument)


def _keys_in(section: Any, prefix: str, inherited: tuple[Any, ...]) -> Iterator[tuple[str, Key]]:
    """Yield the dotted name and the `Key` of each field of a section, and of its subsections.

    `inherited` holds the roles and traits of the enclosing sections.
    """
    for field in dataclasses.fields(section):
        is_marked = typing.get_origin(field.type) is Annotated
        marks = (*inherited, *(typing.get_args(field.type)[1:] if is_marked else ()))
        default = getattr(section, field.name)
        if dataclasses.is_dataclass(default):
            yield from _keys_in(default, f"{prefix}{field.name}.", marks)
        else:
            role = [mark for mark in marks if isinstance(mark, Role)][-1]
            traits = frozenset(mark for mark in marks if isinstance(mark, Trait))
            yield prefix + field.name, Key(ValueType(field.type), default, role, traits)


_KEYS_BY_KIND = {
    kind: dict(_keys_in(Config(scenario=scenario()), "", ())) for kind, scenario in KINDS.items()
}
KEYS = {key: spec for keys in _KEYS_BY_KIND.values() for key, spec in keys.items()}
"""This maps the dotted name of every key, of every kind of scenario, to its description."""
KEYS["scenario.kind"] = dataclasses.replace(
    KEYS["scenario.kind"], type=ValueType(Literal[*KINDS]), default=Config().scenario.kind
)
SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}
DEFAULTS = {key: spec.default for key, spec in KEYS.items()}
OPEN_KEYS = tuple(key for key, spec in KEYS.items() if Trait.OPEN in spec.traits)
"""These keys, such as `model.args`, are mappings whose keys the user chooses."""
_STORABLE = ValueType(JsonValue)
"""This type accepts any JSON, which is what a resumed or submitted sweep gets back unchanged."""


def keys_of(kind: str) -> dict[str, Key]:
    """Return the `Key` of each dotted key that a config has when `scenario.kind` is `kind`."""
    return _KEYS_BY_KIND[kind]


def is_user_key(key: str) -> bool:
    """Return whether the key lies in a mapping whose keys the user chooses, as `model.args.x` does.

    `OPEN_KEYS` lists those mappings.
    """
    return key.startswith(tuple(f"{mapping}." for mapping in OPEN_KEYS)) and all(key.split("."))


def concealed(values: Mapping[str, Any], known: Secrets | None = None) -> Concealed:
    """Return flat config values with placeholders for passwords and tokens, and those secrets.

    Only the mappings whose keys the user chooses (`OPEN_KEYS`), the keys within them and keys
    outside the schema are searched. The returned secrets include the `known` ones.
    """
    own = {k: v for k, v in values.items() if k in OPEN_KEYS or is_user_key(k) or is_variable(k)}
    hidden, secrets = conceal(own, known)
    return {**values, **hidden}, secrets


def is_variable(key: str) -> bool:
    """Return whether the key is outside the schema, as a variable for interpolations is."""
    return key.partition(".")[0] not in {*SECTIONS, *DEFAULTS}


def is_unused(key: str, config: Config) -> bool:
    """Return whether the key belongs to a trainer other than the one that the config chooses."""
    return key.startswith(("ppo.", "model.") if config.rllib.config else "rllib.")


def require_key(key: str) -> Key:
    """Return the description of a key, or raise `BadInput` with a hint if there is no such key."""
    if (key := _without_alias(key)) in KEYS:
        return KEYS[key]
    if is_user_key(key):
        mapping = next(KEYS[mapping] for mapping in OPEN_KEYS if key.startswith(f"{mapping}."))
        return dataclasses.replace(mapping, type=_STORABLE, default=None)
    last = key.rpartition(".")[2]
    if instead := _RLLIB_KEYS.get(last):
        raise BadInput(f"{key} is an RLlib key that does not apply here. Write {instead}.")
    if key in SECTIONS:
        example = next(known for known in KEYS if known.startswith(f"{key}."))
        raise BadInput(f"{key} is a section of keys such as {example}, not a value.")
    elsewhere = [known for known in KEYS if known.endswith(f".{last}")]
    hint = f" Did you mean {elsewhere[0]}?" if elsewhere else did_you_mean(key, [*KEYS, "sweep"])
    raise BadInput(f"There is no key {key}.{hint} `sweeps run --cfg job` lists them all.")


def role_of(key: str) -> Role:
    """Return the `Role`, which says how a sweep treats it, of a key or a group such as `ppo`."""
    if key in SECTIONS:
        return next(spec.role for name, spec in KEYS.items() if name.startswith(f"{key}."))
    return require_key(key).role


def flatten(
    values: Mapping[Any, Any], prefix: str = "", whole: Container[str] = KEYS
) -> dict[str, Any]:
    """Return nested mappings as one mapping with dotted keys. The keys in `whole` stay nested.

    `prefix`, such as `ppo.`, is put before every key.
    """
    flat: dict[str, Any] = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key not in whole:
            flat |= flatten(value, f"{key}.", whole)
        else:
            flat[key] = value
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Return dotted keys grouped by section, so that `ppo.lr` becomes `lr` within `ppo`."""
    sections: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (sections.setdefault(section, {}) if section else sections)[name] = value
    return sections


def as_flat(config: Config) -> dict[str, Any]:
    """Return all the config's values by dotted key."""
    return {key: get(config, key) for key in _KEYS_BY_KIND[config.scenario.kind]}


def marked(config: Config, *marks: Role | Trait) -> dict[str, Any]:
    """Return the config's values, by dotted key, of the keys with any of these roles or traits."""
    specs = keys_of(config.scenario.kind).items()
    keys = (key for key, spec in specs if spec.role in marks or spec.traits.intersection(marks))
    return {key: get(config, key) for key in keys}


def get(config: Config, key: str) -> Any:
    """Return the config's value for a dotted key.

    Raises:
        KeyError: The key belongs to another kind of scenario, or is a user's key that is not set.
    """
    value: Any = config
    for name in _without_alias(key).split("."):
        value = (vars(value) if dataclasses.is_dataclass(value) else _mapping(value))[name]
    return value


def with_values(config: Config, values: Mapping[str, Any]) -> Config:
    """Return a copy of `config` with these dotted keys set, or raise `BadInput` for a bad value."""
    values = {key: checked(key, value) for key, value in values.items()}
    changed, kind = copy.deepcopy(config), values.get("scenario.kind", config.scenario.kind)
    if kind != config.scenario.kind:
        changed.scenario = KINDS[kind]()
        values = {k: v for k, v in as_flat(config).items() if k.startswith("scenario.")} | values
    for key, value in values.items():
        declared = ".".join(key.split(".")[:2])
        if declared in _KEYS_BY_KIND[kind]:
            _put(changed, key, value)
        elif key != declared or value != DEFAULTS[key]:
            raise _wrong_kind_error(declared, kind)
    if aliased := changed.rllib.set.pop("env_config", None):
        arguments = checked("scenario.env_config", aliased)
        return with_values(changed, flatten(arguments, "scenario.env_config.", whole=()))
    try:
        changed.scenario.check()
    except ScenarioError as error:
        raise BadInput(f"scenario.{error}") from None
    return changed


def checked(key: str, value: Any) -> Any:
    """Return the value converted to its key's type, or raise `BadInput` if it does not fit."""
    is_open_mapping = key in OPEN_KEYS and isinstance(value, dict)
    if key in OPEN_KEYS and isinstance(value, str):
        raise BadInput(f"{key} must be {_TYPE_NAMES[dict]}. Set one as {key}.NAME=VALUE.")
    return (_STORABLE if is_open_mapping else require_key(key).type).checked(key, value)


def _without_alias(key: str) -> str:
    """Return the key with `scenario.env_config` in place of `rllib.set.env_config`."""
    is_alias = f"{key}.".startswith(f"{_ENV_CONFIG_ALIAS}.")
    return "scenario.env_config" + key.removeprefix(_ENV_CONFIG_ALIAS) if is_alias else key


def _put(config: Config, key: str, value: Any) -> None:
    """Set a dotted key in place, and create any of the user's mappings on the way to it."""
    *path, name = key.split(".")
    holder = vars(config)
    for part in path:
        inner = holder.get(part)
        if dataclasses.is_dataclass(inner):
            holder = vars(inner)
        else:
            holder[part] = holder = _mapping(inner)
    holder[name] = value


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _wrong_kind_error(key: str, kind: str) -> BadInput:
    """Return the error for a `scenario` key that this kind of scenario does not have."""
    if kind == "highway" and (instead := _HIGHWAY_EQUIVALENTS.get(key)):
        return BadInput(f"{key} is a key of signals. On the highway, set {instead}.")
    owner = next(other for other, keys in _KEYS_BY_KIND.items() if key in keys)
    return BadInput(
        f"{key} is a key of scenario={'arterial' if owner == 'signals' else owner}, and this "
        f"scenario's kind is {kind}. Choose that scenario, or leave the key out."
    )
