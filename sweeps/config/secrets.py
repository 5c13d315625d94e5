"""Keeps passwords and tokens out of files, logs and messages.

A config holds a placeholder such as `<secret:scenario.env_config.api_key>` wherever the user wrote
a secret. So a config can be stored, shown and compared as it is. The values travel beside it, in
memory, and are put back only in the arguments of the user's own code.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sweeps.errors import BadInput

Secrets = dict[str, Any]
"""The real values, by the dotted key that their placeholder names."""

HIDDEN = "***"
_PLACEHOLDER = re.compile(r"<secret:([^<>]+)>")
_SECRET_NAME = re.compile(
    r"(?!.*_(file|path|dir|name)$)"
    r"(.*(secret|passw(or)?d|passphrase|credential|api_?key|(access|api|auth)_?token).*"
    r"|.*token(_value|_?\d+)?|(.*_)?(pwd|auth|authorization|bearer|cookie|jwt)"
    r"|(.*_)?(access|app|auth|client|licen[cs]e|private|subscription)_?key(_?\d+)?)"
)
_DOUBTFUL_NAME = re.compile(r"(.*_)?(key|pass|sig|signature|app_?id)")
"""These hold a secret only if the value looks like one. A `sort_key` is a setting."""
_WITHIN_TEXT = re.compile(
    r"(?<=://)(?P<login>[^\s/]+|[^\s/:@]+:(?!\d+/)[^\s@]+)(?=@)"
    r"|(?<![\w-])(?P<name>[\w-]+)=(?P<value>[^&;\s]+)"
)
"""Matches the login of an address, or a parameter of an address, a connection or a command."""
_SMALLEST_PIN = 1000
"""A smaller number under a key such as `pad_token` is a setting."""

_in_use: Secrets = {}
_seen: set[str] = set()


def conceal(
    values: Mapping[str, Any], known: Secrets | None = None
) -> tuple[dict[str, Any], Secrets]:
    """Return the values with a placeholder for each secret, and those secrets with the `known`.

    A secret is a value under a key such as `api_key` or `password`, the login or such a parameter
    of an address, or a copy of one of these in other text.
    """
    secrets = dict(known or {})

    def keep(key: str, secret: Any) -> str:
        if re.search(r"\$\{[\w.]+[:}]", str(secret)) or _PLACEHOLDER.search(str(secret)):
            return str(secret)
        if secret == HIDDEN:
            raise BadInput(f"{key} has {HIDDEN} where a secret was hidden. Write the real value.")
        secrets[key] = secret
        return f"<secret:{key}>"

    def by_name(key: str, value: Any) -> Any:
        def within_text(found: re.Match[str]) -> str:
            if found["login"]:
                return keep(f"{key} (its login)", found["login"])
            name = found["name"]
            if not _is_secret(
                name, found["value"], is_sure=name.lower() == "key" and "://" in value
            ):
                return found[0]
            return f"{name}={keep(f'{key} (its {name})', found['value'])}"

        *sections, name = key.split(".")
        if _is_secret(name, value, is_sure=any(map(_is_secret_name, sections))):
            return keep(key, value)
        return _WITHIN_TEXT.sub(within_text, value) if isinstance(value, str) else value

    def copies(_: str, value: Any) -> Any:
        for key, secret in secrets.items():
            is_other_text = isinstance(value, str) and not _PLACEHOLDER.fullmatch(value)
            if is_other_text and _is_distinctive(str(secret)):
                value = re.sub(
                    rf"(?<![^\W_]){re.escape(str(secret))}(?![^\W_])", f"<secret:{key}>", value
                )
        return value

    concealed = _map_leaves(copies, _map_leaves(by_name, dict(values)))
    _seen.update(map(str, secrets.values()))
    return concealed, secrets


def use_secrets(secrets: Secrets) -> None:
    """Make these the secrets that `reveal` gives out in this process."""
    _in_use.clear()
    _in_use.update(secrets)
    _seen.update(map(str, secrets.values()))


def reveal(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the arguments for the user's code, with the secrets in place of the placeholders."""

    def real(_: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if whole := _PLACEHOLDER.fullmatch(value):
            return _in_use[whole[1]]
        return _PLACEHOLDER.sub(lambda found: str(_in_use[found[1]]), value)

    require_secrets(values, _in_use)
    return _map_leaves(real, dict(values))


def require_secrets(values: Mapping[str, Any], secrets: Secrets) -> None:
    """Raise if the values hold a placeholder for a secret that has not been given."""
    for _, value in _leaves(values):
        for key in _PLACEHOLDER.findall(str(value)):
            if key not in secrets:
                raise _missing(key)


def require_same_places(stored: Mapping[str, Any], values: Mapping[str, Any]) -> None:
    """Raise if the values leave out a key that held a secret when the sweep was begun."""
    given = dict(_leaves(values))
    for key, value in _leaves(stored):
        if _PLACEHOLDER.fullmatch(str(value)) and key not in given:
            raise _missing(key)


def without_secret_keys(value: Any) -> Any:
    """Return the value without the entries that hold a secret, or that are left empty for one."""
    if isinstance(value, list):
        return list(map(without_secret_keys, value))
    if not isinstance(value, dict):
        return value
    return {
        name: without_secret_keys(inner)
        for name, inner in value.items()
        if not (isinstance(inner, str) and _PLACEHOLDER.fullmatch(inner))
        and not (inner in (None, "") and _is_secret_name(name))
    }


def without_secrets(text: str) -> str:
    """Return the text with every known secret hidden, and the login and query of every address."""
    for secret in sorted(_seen, key=len, reverse=True):
        text = text.replace(secret, HIDDEN) if _is_distinctive(secret) else text
    text = re.sub(
        r"(?<![\w.-])(\w+\.[\w.-]+)=(?!['\"]*(\$|<secret:|VALUE))[^\s&]+",
        lambda found: f"{found[1]}={HIDDEN}" if _is_secret_name(found[1]) else found[0],
        text,
    )
    text = re.sub(r"(?<=://)\S*@", f"{HIDDEN}@", text)
    return re.sub(r"(://[^\s'\"?]*\?)[^\s'\"]+", rf"\1{HIDDEN}", text)


def _is_secret(name: str, value: Any, is_sure: bool) -> bool:
    """Return whether a value under this name is a secret. `is_sure` says that the place is one."""
    if isinstance(value, str) and _DOUBTFUL_NAME.fullmatch(_as_words(name)):
        is_sure = is_sure or bool(re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])\S{12,}", value))
    is_pin = type(value) is int and value >= _SMALLEST_PIN
    return (is_sure or _is_secret_name(name)) and (
        is_pin or (isinstance(value, str) and value != "")
    )


def _is_secret_name(name: str) -> bool:
    return _SECRET_NAME.fullmatch(_as_words(name)) is not None


def _as_words(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower().strip("_")


def _is_distinctive(secret: str) -> bool:
    """Return whether other text that holds it must be a copy. A short word could be chance."""
    return len(secret) >= (12 if secret.isalpha() else 6)


def _missing(key: str) -> BadInput:
    name = key.partition(" ")[0]
    return BadInput(
        f"{key} is a secret, so no sweep or policy stores it. Set it again: add {name}=VALUE, "
        f"or '{name}=${{oc.env:NAME}}' to read it from the environment variable NAME."
    )


def _entries(key: str, value: Any) -> list[tuple[Any, str, Any]]:
    """Return the name or index, the dotted key and the value of each entry of a container."""
    if isinstance(value, Mapping):
        return [(name, f"{key}.{name}".removeprefix("."), inner) for name, inner in value.items()]
    entries = []
    for index, (before, inner) in enumerate(itertools.pairwise(["", *value])):
        follows_a_flag = str(before).startswith("--") and _is_secret_name(str(before))
        entries.append(
            (index, f"{key} (its {before})" if follows_a_flag else f"{key}.{index}", inner)
        )
    return entries


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    if isinstance(value, Mapping | list):
        for _, inner_key, inner in _entries(key, value):
            yield from _leaves(inner, inner_key)
    else:
        yield key, value


def _map_leaves(change: Callable[[str, Any], Any], value: Any, key: str = "") -> Any:
    if not isinstance(value, Mapping | list):
        return change(key, value)
    changed = {name: _map_leaves(change, inner, k) for name, k, inner in _entries(key, value)}
    return list(changed.values()) if isinstance(value, list) else changed
