"""Values as Hydra's override grammar takes them."""

import re
from typing import Any

from hydra._internal.grammar import grammar_functions
from hydra.core.config_loader import ConfigLoader
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Quote, QuotedString

_NOT_TEXT = ("true", "false", "null", "inf", "nan")


def override_parser(loader: ConfigLoader | None = None) -> OverridesParser:
    """Return Hydra's parser, changed so that `choice` takes null as `a=null,1` does."""
    parser = OverridesParser.create(loader)
    del parser.functions.definitions["choice"]
    parser.functions.register("choice", _choice)
    return parser


def _choice(*args: Any) -> ChoiceSweep:
    return grammar_functions.choice(*args)


def quoted(text: str) -> str:
    return QuotedString(text, Quote.double).with_quotes()


def is_id_like_a_number(word: str) -> bool:
    """Hydra and YAML read SUMO's id 12_34 as 1234. Grouped in thousands, it is a number."""
    has_groups = re.fullmatch(r"-?\d+(_\d+)+", word)
    return bool(has_groups) and not re.fullmatch(r"-?[1-9]\d{0,2}(_\d{3})+", word)


def as_written(value: Any) -> str:
    if isinstance(value, list):
        return f"[{','.join(map(as_written, value))}]"
    if isinstance(value, dict):
        return "{" + ",".join(f"{key}:{as_written(inner)}" for key, inner in value.items()) + "}"
    if isinstance(value, str):
        plain = value.isidentifier() and value.isascii() and value.lower() not in _NOT_TEXT
        return value if plain else quoted(value)
    return "null" if value is None else str(value)
