"""This module parses one command-line override with Hydra's grammar.

It first quotes the paths, names and ids that the grammar would refuse or misread.
"""

import os
import re

from hydra.core.override_parser.types import Override
from hydra.errors import HydraException

from sweeps.config.formatting import is_id_like_a_number, quoted
from sweeps.config.hydra import sweeper_keys
from sweeps.config.hydra.loader import HydraLoader
from sweeps.config.hydra_internals import override_parser
from sweeps.config.keys import OPEN_KEYS, is_user_key, is_variable, require_key
from sweeps.config.secrets import NOTIFY, without_secrets
from sweeps.errors import BadInput

_LISTS_OF_TEXT = ("scenario.lights", "scenario.files", "scenario.also")
# Hydra's grammar would refuse accents and brackets in these values, and read the id 1_2 as 12.
_TEXT_KEYS = {
    *("name", "output_dir", "extends"),
    *("hydra.run.dir", "hydra.sweep.dir", "hydra.sweeper.study_name"),
    *("scenario.sumocfg", "scenario.env", "scenario.objective", "model.module", "model.init"),
    *("scenario.reward", "scenario.observation"),
    *("budget.deadline", "cluster.address", "tracking.uri", "rllib.config", *_LISTS_OF_TEXT),
}
# This matches one value in a list, a mapping or a call. A leading colon is part of an id.
_WORD = re.compile(r"(?:(?<![^,\[(]):)?[^,:\[\]{}()]+")
_NOT_IN_HYDRA = re.compile(r"[#;&!<>~^`]")


def parse(argument: str, multirun: bool, loader: HydraLoader) -> Override:
    """Parse one `key=value` argument into a Hydra override, or raise `BadInput`.

    An unknown key is refused here, unless it may be a variable that the user's files define. With
    `multirun`, commas in a text value separate the values to sweep.
    """
    key, equals, value = argument.partition("=")
    if "://" in key:
        raise BadInput(
            "An argument is a URL, and not an override. Write key=value. To give "
            f"{NOTIFY} several addresses, separate them with commas and no spaces."
        )
    if not equals and not key.startswith("~"):
        raise BadInput(
            f"'{without_secrets(argument)}' is not an override. Write key=value, "
            "such as sweep=lr_entropy or scenario.sumocfg=osm.sumocfg."
        )
    name = key.lstrip("+~")
    is_group, is_hydra_key = loader.is_group(name), name.startswith(("hydra.", "hydra/"))
    if name == "hydra.searchpath" or (
        name.startswith("hydra/") and name not in sweeper_keys.GROUPS
    ):
        raise sweeper_keys.unsupported_key_error(name)
    if not (is_group or is_variable(name) or name.startswith("search.space")):
        require_key(name)
    is_open = name in OPEN_KEYS or is_user_key(name) or (is_hydra_key and "/" not in name)
    if is_open and not key.startswith("~"):
        key = f"++{name}"  # Hydra would want a + for each key that it has not seen.
    is_untyped = is_user_key(name) or (is_variable(name) and not is_hydra_key)
    if equals and name == NOTIFY:
        value = _as_addresses(value)
    elif equals and (is_group or name in _TEXT_KEYS or (is_untyped and _can_only_be_text(value))):
        value = _as_text(name, value, multirun or is_group)
    elif (is_untyped or name in OPEN_KEYS) and not {"'", '"', "\\"} & set(value):
        value = _WORD.sub(_quoted_if_id, value)
    return _parsed(f"{key}{equals}{value}", loader)


def _parsed(argument: str, loader: HydraLoader) -> Override:
    """Run Hydra's parser on one override, and turn its error into a `BadInput`."""
    try:
        return override_parser(loader.config_loader).parse_overrides([argument])[0]
    except HydraException as error:
        if argument.lstrip("+~").startswith(NOTIFY):  # Hydra's message would repeat the address.
            raise BadInput(f"Cannot read the value of {NOTIFY}. Check its quotes.") from None
        cause = str(error).splitlines()[0]
        raise BadInput(
            without_secrets(f"Cannot read the override {argument}: {cause}. ")
            + "Quote it for the shell, as in 'ppo.lr=interval(1e-4,1e-2)'."
        ) from None


def _quoted_if_id(found: re.Match[str]) -> str:
    """Return the matched word, in quotes if Hydra would read it as a number or refuse it."""
    word = found[0].strip()
    return quoted(word) if is_id_like_a_number(word) or _NOT_IN_HYDRA.search(word) else found[0]


def _can_only_be_text(value: str) -> bool:
    """Return whether the value is a path with a parenthesis, or is plain text that is not ASCII."""
    is_path = "(" in value and os.path.exists(value)
    return is_path or not (value.isascii() or value.startswith(("[", "{")))


def _as_addresses(value: str) -> str:
    """Quote a value of `tracking.notify` as one text, since its commas never list swept values."""
    if value == "null" or re.match(r"""\[?\s*['"]""", value):
        return value
    return quoted(value[1:-1] if value.startswith("[") and value.endswith("]") else value)


def _as_text(key: str, value: str, may_list: bool) -> str:
    """Quote a value so that Hydra reads it as text, or as a list of texts if the key holds a list.

    With `may_list`, commas separate the values to sweep, unless the value is an existing path.
    """
    if value == "null" or value.startswith(("'", '"', "${", "choice(", "glob(")):
        return value

    if key in _LISTS_OF_TEXT or (key == "scenario.objective" and value.startswith("[")):
        if "'" in value or '"' in value:
            return value
        lists = re.findall(r"\[([^\]]*)\]", value) or [value]
        entries = ([quoted(id_.strip()) for id_ in ids.split(",") if id_.strip()] for ids in lists)
        return ",".join(f"[{','.join(ids)}]" for ids in entries)
    if may_list and not os.path.exists(value):
        return ",".join(each if each == "null" else quoted(each) for each in value.split(","))
    return quoted(value)
