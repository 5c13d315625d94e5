"""Checking one value against its key's type. pydantic checks, and the message is ours."""

import functools
import typing
from collections.abc import Iterator
from typing import Any, Literal

from annotated_types import Interval
from pydantic import ConfigDict, TypeAdapter, ValidationError

from sweeps.errors import BadInput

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
