"""Reading, setting and checking a config by dotted keys.

Checking one value against its key's type. pydantic checks, and the message is ours.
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
from sweeps.config.secrets import Secrets, conceal
from sweeps.errors import BadInput
from traffic_env.errors import ScenarioError, did_you_mean

_WANTED: dict[Any, str] = {
    dict: "a mapping of keys to values",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
}


class ValueType:
    """What a key may hold, from its annotation in the schema."""

    def __init__(self, hint: Any) -> None:
        self._hint, self._parts = hint, list(_parts(hint))
        self.is_list = list in self._parts
        self.kind: type = next(
            (part for part in self._parts if part in (dict, int, float, bool, str)), object
        )
        """Of the value, or of each entry of a list. `object` stands for any JSON."""
        self.takes_numbers = self.kind in (int, float, object) and not self.is_list

    def checked(self, key: str, given: Any) -> Any:
        """A copy of the value, in this type."""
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
            fault = error.errors()[0]
            shown = fault["input"] if self.is_list else given
            raise BadInput(f"{key} is {shown!r}, but {self._demand(fault['type'])}.") from None

    @functools.cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        settings = ConfigDict(allow_inf_nan=False, coerce_numbers_to_str=self.kind is str)
        return TypeAdapter(self._hint, config=settings)

    def _prepared(self, key: str, value: Any) -> Any:
        """pydantic would take true for 1 and nothing for text, and would not read 1e4 as whole."""
        if value == "" or (isinstance(value, bool) and self.kind is not bool):
            raise BadInput(f"{key} is {value!r}, but {self._demand('type')}.")
        if self.kind is int and isinstance(value, str):
            try:
                return float(value)
            except ValueError:
                return value
        return value

    def _demand(self, fault: str) -> str:
        if choices := next((p for p in self._parts if typing.get_origin(p) is Literal), None):
            return f"must be one of {', '.join(typing.get_args(choices))}"
        if self.kind is object:
            return (
                "can hold only text, finite numbers, true, false, null, lists, and mappings "
                "whose keys are text"
            )
        bounds = next((part for part in self._parts if isinstance(part, Interval)), None)
        if bounds is None or not fault.startswith(("greater", "less", "finite")):
            return f"must be {'a finite number' if 'finite' in fault else _WANTED[self.kind]}"
        low = f"at least {bounds.ge}" if bounds.gt is None else f"above {bounds.gt}"
        within = low if bounds.le is None else f"{low} and at most {bounds.le}"
        return f"must be a whole number of {within}" if self.kind is int else f"must be {within}"


def _parts(hint: Any) -> Iterator[Any]:
    """The types and the marks within an annotation, outermost first."""
    origin = typing.get_origin(hint)
    yield origin or hint
    if origin is Literal:
        yield from (hint, str)
    elif origin is not dict:
        for argument in typing.get_args(hint):
            yield from _parts(argument)


# RLlib still accepts most of these, and ignores them.
_OLD_KEYS = {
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
    "training_iteration": "budget.steps, which is the iterations times ppo.train_batch_size",
    "iterations": "budget.steps, which is the iterations times ppo.train_batch_size",
}
_ON_THE_HIGHWAY = {
    "scenario.decision_s": "scenario.decision_steps, which counts steps of scenario.step_s",
    "scenario.observation": "scenario.sees_merge",
    "scenario.reward": "scenario.shared_reward",
}
_STORABLE = ValueType(JsonValue)
"""What a resumed or submitted sweep gets back unchanged."""


@dataclass(frozen=True)
class Key:
    type: ValueType
    default: Any
    role: Role
    traits: frozenset[Trait]


def _keys(section: Any, prefix: str, inherited: tuple[Any, ...]) -> Iterator[tuple[str, Key]]:
    for field in dataclasses.fields(section):
        is_marked = typing.get_origin(field.type) is Annotated
        marks = (*inherited, *(typing.get_args(field.type)[1:] if is_marked else ()))
        default = getattr(section, field.name)
        if dataclasses.is_dataclass(default):
            yield from _keys(default, f"{prefix}{field.name}.", marks)
        else:
            role = [mark for mark in marks if isinstance(mark, Role)][-1]
            traits = frozenset(mark for mark in marks if isinstance(mark, Trait))
            yield prefix + field.name, Key(ValueType(field.type), default, role, traits)


_KEYS_BY_KIND = {
    kind: dict(_keys(Config(scenario=scenario()), "", ())) for kind, scenario in KINDS.items()
}
KEYS = {key: spec for keys in _KEYS_BY_KIND.values() for key, spec in keys.items()}
KEYS["scenario.kind"] = dataclasses.replace(
    KEYS["scenario.kind"], type=ValueType(Literal[*KINDS]), default=Config().scenario.kind
)
SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}
DEFAULTS = {key: spec.default for key, spec in KEYS.items()}
OPEN_KEYS = tuple(key for key, spec in KEYS.items() if Trait.USERS in spec.traits)


def keys_of(kind: str) -> dict[str, Key]:
    """Return the keys that a config has with this kind of scenario."""
    return _KEYS_BY_KIND[kind]


def is_user_key(key: str) -> bool:
    """Whether the key lies within one of `OPEN_KEYS`."""
    return key.startswith(tuple(f"{mapping}." for mapping in OPEN_KEYS)) and all(key.split("."))


def concealed(
    values: Mapping[str, Any], known: Secrets | None = None
) -> tuple[dict[str, Any], Secrets]:
    """Return flat values with placeholders for the secrets in the user's keys, and the secrets."""
    free = {k: v for k, v in values.items() if k in OPEN_KEYS or is_user_key(k) or is_variable(k)}
    hidden, secrets = conceal(free, known)
    return {**values, **hidden}, secrets


def is_variable(key: str) -> bool:
    """Return whether the key is one that the user has added for their own interpolations."""
    return key.partition(".")[0] not in {*SECTIONS, *DEFAULTS}


def counts_iterations(key: str) -> bool:
    is_rllibs = key.rpartition(".")[2] == "training_iteration" and not is_user_key(key)
    return is_rllibs or key == "budget.iterations"


def require_key(key: str) -> Key:
    if key in KEYS:
        return KEYS[key]
    if is_user_key(key):
        mapping = next(KEYS[mapping] for mapping in OPEN_KEYS if key.startswith(f"{mapping}."))
        return dataclasses.replace(mapping, type=_STORABLE, default=None)
    last = key.rpartition(".")[2]
    if last in _OLD_KEYS:
        raise BadInput(f"{key} is an RLlib key that does not apply here. Write {_OLD_KEYS[last]}.")
    if key in SECTIONS:
        example = next(known for known in KEYS if known.startswith(f"{key}."))
        raise BadInput(f"{key} is a section of keys such as {example}, not a value.")
    elsewhere = [known for known in KEYS if known.endswith(f".{last}")]
    hint = f" Did you mean {elsewhere[0]}?" if elsewhere else did_you_mean(key, [*KEYS, "sweep"])
    raise BadInput(f"There is no key {key}.{hint} `sweeps run --cfg job` lists them all.")


def role_of(key: str) -> Role:
    """Of a key, or of a group of presets such as `ppo`."""
    if key in SECTIONS:
        return next(spec.role for name, spec in KEYS.items() if name.startswith(f"{key}."))
    return require_key(key).role


def flatten(
    values: Mapping[Any, Any], prefix: str = "", whole: Container[str] = KEYS
) -> dict[str, Any]:
    """Nested sections as dotted keys, but for those in `whole`."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key not in whole:
            flat |= flatten(value, f"{key}.", whole)
        else:
            flat[key] = value
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    sections: dict[str, Any] = {}
    for key, value in flat.items():
        section, _, name = key.rpartition(".")
        (sections.setdefault(section, {}) if section else sections)[name] = value
    return sections


def as_flat(config: Config) -> dict[str, Any]:
    return {key: get(config, key) for key in _KEYS_BY_KIND[config.scenario.kind]}


def marked(config: Config, *marks: Role | Trait) -> dict[str, Any]:
    """The values of the keys that have any of these roles or traits."""
    return {
        key: get(config, key)
        for key, spec in _KEYS_BY_KIND[config.scenario.kind].items()
        if spec.role in marks or spec.traits.intersection(marks)
    }


def get(config: Config, key: str) -> Any:
    """Raises KeyError for a key of another kind of scenario, or one of the user's that is unset."""
    value: Any = config
    for name in key.split("."):
        value = (vars(value) if dataclasses.is_dataclass(value) else _mapping(value))[name]
    return value


def with_values(config: Config, values: Mapping[str, Any]) -> Config:
    """A checked copy of `config` with these keys set."""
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
            raise _of_another_kind(declared, kind)
    try:
        changed.scenario.check()
    except ScenarioError as error:
        raise BadInput(f"scenario.{error}") from None
    return changed


def checked(key: str, value: Any) -> Any:
    """The value in its key's type."""
    is_users_mapping = key in OPEN_KEYS and isinstance(value, dict)
    return (_STORABLE if is_users_mapping else require_key(key).type).checked(key, value)


def _put(config: Config, key: str, value: Any) -> None:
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


def _of_another_kind(key: str, kind: str) -> BadInput:
    if kind == "highway" and key in _ON_THE_HIGHWAY:
        return BadInput(f"{key} is a key of signals. On the highway, set {_ON_THE_HIGHWAY[key]}.")
    owner = next(other for other, keys in _KEYS_BY_KIND.items() if key in keys)
    return BadInput(
        f"{key} is a key of scenario={'arterial' if owner == 'signals' else owner}, and this "
        f"scenario's kind is {kind}. Choose that scenario, or leave the key out."
    )
