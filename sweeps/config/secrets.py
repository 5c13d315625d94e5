"""This module keeps passwords and tokens out of files, logs and messages.

A config holds a placeholder such as `<secret:scenario.env_config.api_key>` wherever the user wrote
a secret, so the config can be stored, shown and compared as it is. The real values are kept
separately, in memory, and are put back only into the arguments of the user's code.
"""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from sweeps.errors import BadInput

Secrets = dict[str, Any]
"""This type maps the dotted key that a placeholder names to the secret's real value."""
Concealed = tuple[dict[str, Any], Secrets]
"""This type pairs values that hold placeholders with the secrets that those stand for."""

HIDDEN = "***"
NOTIFY = "tracking.notify"
"""The whole value of this key is a secret. See `sweeps.config.notify_addresses`."""
_TYPED_ADDRESSES = re.compile(
    rf"(?<={re.escape(NOTIFY)}=)"
    r"""(?!['"\[]*(\*\*\*|null|(\$\{[\w.:,]+\},?)+)['"\]]*(\s(?!\s*\w+://)|$)).+"""
)
"""This matches the rest of a line after `tracking.notify=`, unless the value holds no address."""
_PLACEHOLDER = re.compile(r"<secret:([^<>]+)>")
_SECRET_NAME = re.compile(
    r"(?!.*_(file|path|dir|name)$)"
    r"(.*(secret|passw(or)?d|passphrase|credential|api_?key|(access|api|auth)_?token).*"
    r"|.*token(_value|_?\d+)?|(.*_)?(pwd|auth|authorization|bearer|cookie|jwt)"
    r"|(.*_)?(access|app|auth|client|licen[cs]e|private|subscription)_?key(_?\d+)?)"
)
_AMBIGUOUS_NAME = re.compile(r"(.*_)?(key|pass|sig|signature|app_?id)")
"""These names hold a secret only if the value looks like one. A `sort_key` is no secret."""
_LOGIN_OR_PARAMETER = re.compile(
    r"(?<=://)(?P<login>[^\s/]+|[^\s/:@]+:(?!\d+/)[^\s@]+)(?=@)"
    r"|(?<![\w-])(?P<name>[\w-]+)=(?P<value>[^&;\s]+)"
)
"""This matches a URL's login, or a `name=value` in a URL, a connection string or a command."""
_SMALLEST_PIN = 1000
"""A smaller number under a key such as `pad_token` is an ordinary value, not a secret."""

_in_use: Secrets = {}
"""These are the secrets that `reveal` puts back in this process."""
_seen: set[str] = set()
"""These are all the secret values that this process has seen, for `without_secrets` to hide."""


def conceal(values: Mapping[str, Any], known: Secrets | None = None) -> Concealed:
    """Replace each secret in `values` with a placeholder.

    A secret is a value under a key such as `api_key` or `password`, the login of a URL, a parameter
    with such a name in a URL, or a copy of one of these in other text.

    Returns:
        The values with placeholders, and the secrets that were found together with the `known`
        ones.
    """
    secrets = dict(known or {})

    def placeholder_for(key: str, secret: Any) -> str:
        if re.search(r"\$\{[\w.]+[:}]", str(secret)) or _PLACEHOLDER.search(str(secret)):
            return str(secret)
        if secret == HIDDEN:
            raise BadInput(f"{key} has {HIDDEN} where a secret was hidden. Write the real value.")
        secrets[key] = secret
        return f"<secret:{key}>"

    def hide_by_name(key: str, value: Any) -> Any:
        def hide_in_text(found: re.Match[str]) -> str:
            if found["login"]:
                return placeholder_for(f"{key} (its login)", found["login"])
            name = found["name"]
            is_url_key = name.lower() == "key" and "://" in value
            if not _is_secret(name, found["value"], is_sure=is_url_key):
                return found[0]
            return f"{name}={placeholder_for(f'{key} (its {name})', found['value'])}"

        *sections, name = key.split(".")
        if _is_secret(name, value, is_sure=any(map(_is_secret_name, sections))):
            return placeholder_for(key, value)
        return _LOGIN_OR_PARAMETER.sub(hide_in_text, value) if isinstance(value, str) else value

    def hide_copies(_: str, value: Any) -> Any:
        for key, secret in secrets.items():
            is_other_text = isinstance(value, str) and not _PLACEHOLDER.fullmatch(value)
            if is_other_text and _is_distinctive(str(secret)):
                whole_word = rf"(?<![^\W_]){re.escape(str(secret))}(?![^\W_])"
                value = re.sub(whole_word, f"<secret:{key}>", value)
        return value

    hidden = _map_leaves(hide_copies, _map_leaves(hide_by_name, dict(values)))
    remember(secrets)
    return hidden, secrets


def remember(secrets: Secrets) -> None:
    """Have `without_secrets` hide these secrets from now on."""
    _seen.update(map(str, secrets.values()))


def use_secrets(secrets: Secrets) -> None:
    """Set the secrets that `reveal` puts back in this process, in place of any earlier ones."""
    _in_use.clear()
    _in_use.update(secrets)
    remember(secrets)


def reveal(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return `values` with the real secrets in place of the placeholders, for the user's code."""

    def reveal_leaf(_: str, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        if whole := _PLACEHOLDER.fullmatch(value):
            return _in_use[whole[1]]
        return _PLACEHOLDER.sub(lambda found: str(_in_use[found[1]]), value)

    require_secrets(values, _in_use)
    return _map_leaves(reveal_leaf, dict(values))


def require_secrets(values: Mapping[str, Any], secrets: Secrets) -> None:
    """Raise `BadInput` if `values` holds a placeholder whose secret is not in `secrets`."""
    for _, value in _leaves(values):
        for key in _PLACEHOLDER.findall(str(value)):
            if key not in secrets:
                raise _missing_secret_error(key)


def require_same_places(stored: Mapping[str, Any], values: Mapping[str, Any]) -> None:
    """Raise `BadInput` if a secret that a stored config had is not set again in `values`.

    Each key that holds a secret's placeholder in `stored` must be present in `values`.
    """
    given = dict(_leaves(values))
    for key, value in _leaves(stored):
        if _PLACEHOLDER.fullmatch(str(value)) and key not in given:
            raise _missing_secret_error(key)


def without_secret_keys(value: Any) -> Any:
    """Return nested data without the entries that hold a placeholder or an empty secret.

    A placeholder is the `<secret:KEY>` text that stands for a password or token. An empty secret is
    None or "" under a name such as `api_key`.
    """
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
    """Return the text with `***` for each known secret, and for the login and query of each URL."""
    text = _TYPED_ADDRESSES.sub(HIDDEN, text)
    for secret in sorted(_seen, key=len, reverse=True):
        text = text.replace(secret, HIDDEN) if _is_distinctive(secret) else text
    text = re.sub(
        r"(?<![\w.-])(\w+\.[\w.-]+)=(?!['\"]*(\$|<secret:|VALUE|\*\*\*))[^\s&]+",
        lambda found: f"{found[1]}={HIDDEN}" if _is_secret_name(found[1]) else found[0],
        text,
    )
    text = re.sub(r"(?<=://)\S*@", f"{HIDDEN}@", text)
    return re.sub(r"(://[^\s'\"?]*\?)[^\s'\"]+", rf"\1{HIDDEN}", text)


def _is_secret(name: str, value: Any, is_sure: bool) -> bool:
    """Return whether a value under this name is a secret.

    `is_sure` says that the place is known to hold secrets whatever the name, as a section called
    `credentials` is.
    """
    if isinstance(value, str) and _AMBIGUOUS_NAME.fullmatch(_snake_case(name)):
        is_sure = is_sure or bool(re.fullmatch(r"(?=.*\d)(?=.*[A-Za-z])\S{12,}", value))
    is_pin = type(value) is int and value >= _SMALLEST_PIN
    is_text = isinstance(value, str) and value != ""
    return (is_sure or _is_secret_name(name)) and (is_pin or is_text)


def _is_secret_name(name: str) -> bool:
    return _SECRET_NAME.fullmatch(_snake_case(name)) is not None


def _snake_case(name: str) -> str:
    """Return the name in snake case, so that `apiKey` and `--api-key` both become `api_key`."""
    return re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).lower().strip("_")


def _is_distinctive(secret: str) -> bool:
    """Return whether a secret is too long to appear in other text by chance."""
    return len(secret) >= (12 if secret.isalpha() else 6)


def _missing_secret_error(key: str) -> BadInput:
    """Return the error that asks the user to give the password or token at `key` again.

    It is needed again because no sweep or policy stores it.
    """
    name = key.partition(" ")[0]
    return BadInput(
        f"{key} is a secret, so no sweep or policy stores it. Set it again: add {name}=VALUE, "
        f"or '{name}=${{oc.env:NAME}}' to read it from the environment variable NAME."
    )


def _entries(key: str, value: Any) -> list[tuple[Any, str, Any]]:
    """Return the name or index, the dotted key and the value of each entry of a mapping or list.

    A list entry that follows a flag such as `--password` is named after that flag. `key` is the
    dotted key of `value` itself, with which each entry's key begins.
    """
    if isinstance(value, Mapping):
        return [(name, f"{key}.{name}".removeprefix("."), inner) for name, inner in value.items()]
    entries = []
    for index, (before, inner) in enumerate(itertools.pairwise(["", *value])):
        follows_a_flag = str(before).startswith("--") and _is_secret_name(str(before))
        inner_key = f"{key} (its {before})" if follows_a_flag else f"{key}.{index}"
        entries.append((index, inner_key, inner))
    return entries


def _leaves(value: Any, key: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted key and the value of each scalar in nested mappings and lists.

    `key` is the dotted key of `value` itself, with which each yielded key begins.
    """
    if isinstance(value, Mapping | list):
        for _, inner_key, inner in _entries(key, value):
            yield from _leaves(inner, inner_key)
    else:
        yield key, value


def _map_leaves(change: Callable[[str, Any], Any], value: Any, key: str = "") -> Any:
    """Return a copy of nested mappings and lists with `change(key, value)` for each scalar.

    `change` gets the scalar's dotted key, which begins with `key`, the key of `value` itself.
    """
    if not isinstance(value, Mapping | list):
        return change(key, value)
    changed = {name: _map_leaves(change, inner, k) for name, k, inner in _entries(key, value)}
    return list(changed.values()) if isinstance(value, list) else changed
