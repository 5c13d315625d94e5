"""Reading, setting and checking a config by dotted keys."""

import contextlib
import copy
import dataclasses
import json
import math
import operator
import re
import sys
import types
import typing
from collections.abc import Container, Iterator, Mapping
from typing import Any, NamedTuple

from sweeps.config.schema import KINDS, Config, Range
from sweeps.errors import BadInput
from traffic_env.errors import ScenarioError, nearest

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
    "num_samples": "budget.trials",
    "timesteps_total": "budget.steps",
}
_KINDS = {
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    str: "text",
    dict: "a mapping of keys to values",
}


class Key(NamedTuple):
    kind: type
    many: bool
    optional: bool
    allowed: Range | tuple[str, ...] | None


def _keys(section: type, prefix: str) -> Iterator[tuple[str, Key]]:
    for field in dataclasses.fields(section):
        kind: Any = field.type
        if dataclasses.is_dataclass(kind):
            yield from _keys(typing.cast(type, kind), f"{prefix}{field.name}.")
            continue
        optional = isinstance(kind, types.UnionType)
        kind = typing.get_args(kind)[0] if optional else kind
        many = typing.get_origin(kind) is list
        kind = typing.get_args(kind)[0] if many else typing.get_origin(kind) or kind
        yield prefix + field.name, Key(kind, many, optional, field.metadata.get("allowed"))


KEYS = dict(_keys(Config, ""))
SECTIONS = {key.partition(".")[0] for key in KEYS if "." in key}
DEFAULTS = {key: operator.attrgetter(key)(Config()) for key in KEYS}
OPEN_KEYS = ("scenario.env_config", "scenario.existing", "model.args")
"""Mappings that go to the user's own code. Any key may be set or searched within them."""
_KIND_OF = {key: kind for kind, section in KINDS.items() for key, _ in _keys(section, "scenario.")}


def is_users(key: str) -> bool:
    """Whether the key lies within one of `OPEN_KEYS`."""
    return key.startswith(tuple(f"{mapping}." for mapping in OPEN_KEYS)) and all(key.split("."))


def require_key(key: str) -> Key:
    if key in KEYS:
        return KEYS[key]
    if is_users(key):
        return Key(object, many=False, optional=True, allowed=None)
    last = key.rpartition(".")[2]
    if last in _OLD_KEYS:
        raise BadInput(f"{key} is an RLlib key that does not apply here. Write {_OLD_KEYS[last]}.")
    if key in SECTIONS:
        example = next(known for known in KEYS if known.startswith(f"{key}."))
        raise BadInput(f"{key} is a section of keys such as {example}, not a value.")
    elsewhere = [known for known in KEYS if known.endswith(f".{last}")]
    hint = f" Did you mean {elsewhere[0]}?" if elsewhere else nearest(key, [*KEYS, "sweep"])
    raise BadInput(f"There is no key {key}.{hint} `sweeps run --cfg job` lists them all.")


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
    """Without the keys of other kinds of scenario."""
    kind = config.scenario.kind
    return {key: get(config, key) for key in KEYS if _KIND_OF.get(key, kind) == kind}


def get(config: Config, key: str) -> Any:
    """Raises KeyError for a key of the user's that is not set."""
    value: Any = config
    for name in key.split("."):
        value = (vars(value) if dataclasses.is_dataclass(value) else _mapping(value))[name]
    return value


def with_values(config: Config, values: Mapping[str, Any]) -> Config:
    """A checked copy of `config` with these keys set."""
    changed = copy.deepcopy(config)
    for key, value in values.items():
        value = checked(key, value)
        *path, name = key.split(".")
        holder = vars(changed)
        for part in path:
            inner = holder.get(part)
            if dataclasses.is_dataclass(inner):
                holder = vars(inner)
            else:
                holder[part] = holder = _mapping(inner)
        holder[name] = value
    for key, kind in _KIND_OF.items():
        if kind != changed.scenario.kind and get(changed, key) != DEFAULTS[key]:
            raise BadInput(
                f"{key} is a key of scenario={'arterial' if kind == 'signals' else kind}, and this "
                f"scenario's kind is {changed.scenario.kind}. Choose that scenario, or leave the "
                "key out."
            )
    try:
        changed.scenario.check()
    except ScenarioError as error:
        raise BadInput(f"scenario.{error}") from None
    return changed


def checked(key: str, value: Any) -> Any:
    """The value in its key's type."""
    spec = require_key(key)
    if value is None and spec.optional:
        return None
    if spec.kind is object or (key in OPEN_KEYS and isinstance(value, dict)):
        return _storable(key, value)
    if not spec.many:
        return _single(key, spec, value)
    values = value if isinstance(value, list) else [value]
    if not values:
        raise BadInput(f"{key} is empty, but needs at least one entry.")
    return [_single(key, spec, entry) for entry in values]


def without_secrets(text: str) -> str:
    """The text with the credentials and query of every address hidden."""
    text = re.sub(r"(?<=://)\S*@", "***@", text)
    return re.sub(r"(://[^\s'\"?]*\?)[^\s'\"]+", r"\1***", text)


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _storable(key: str, value: Any) -> Any:
    """A copy of the value, if a resumed or submitted sweep would get it back unchanged."""
    with contextlib.suppress(TypeError, ValueError):
        if (stored := json.loads(json.dumps(value, allow_nan=False))) == value:
            return stored
    raise BadInput(
        f"{key} is {value!r}, but can hold only text, finite numbers, true, false, null, lists, "
        "and mappings whose keys are text."
    )


def _single(key: str, spec: Key, given: Any) -> Any:
    value = given
    if spec.kind in (int, float) and isinstance(value, str):
        try:
            value = float(value)
        except ValueError:
            value = given
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if is_number and abs(value) > sys.float_info.max:
        value = math.inf
    whole = is_number and math.isfinite(value) and value == int(value)
    if (is_number and spec.kind in (float, str)) or (whole and spec.kind is int):
        value = spec.kind(value)
    if type(value) is not spec.kind or value == "":
        raise BadInput(f"{key} is {given!r}, but must be {_KINDS[spec.kind]}.")
    if spec.allowed is not None and value not in spec.allowed:
        allowed = spec.allowed
        wanted = str(allowed) if isinstance(allowed, Range) else f"one of {', '.join(allowed)}"
        raise BadInput(f"{key} is {given!r}, but must be {wanted}.")
    return value
