"""This module loads and calls a plug-in: a reward, a set of features or a controller.

A plug-in is a function `f(light, **args)`. One that must remember something is a class instead.
It is built as `C(**args)` for each light in each episode, and then called with that light.
"""

import functools
import inspect
import os
import pkgutil
import reprlib
import sysconfig
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from traffic_env.errors import ScenarioError, did_you_mean

Target = str | Callable[..., Any]
"""A plug-in itself, or its name in the form `module:name`."""

_LIBRARY_FOLDERS = (
    f"{Path(__file__).parents[1]}{os.sep}",
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib")),
    "<frozen",
)


class PluginError(ScenarioError):
    """A PluginError reports a plug-in that failed or returned an unusable value, with its line."""


def is_plugin(value: object) -> bool:
    """Return whether a setting's value is a plug-in, and not the name of something built in."""
    return callable(value) or ":" in str(value)


class Plugin:
    """A Plugin calls a function or a class for each light, and says where it went wrong.

    Args:
        role: What the plug-in is called in messages, such as "reward".
        target: The function or the class, or its `module:name`. It is imported on first use.
        args: The keywords that it gets.
    """

    def __init__(self, role: str, target: Target, args: Mapping[str, Any]) -> None:
        name = target if isinstance(target, str) else getattr(target, "__name__", repr(target))
        self._title, self._target, self._args = f"The {role} {name}", target, dict(args)
        self._role = role
        self._calls: list[Callable[[Any], Any]] = []

    @functools.cached_property
    def definition(self) -> Callable[..., Any]:
        """Return the function or the class itself."""
        if not isinstance(self._target, str):
            return self._target
        try:
            found = pkgutil.resolve_name(self._target)
        except (Exception, SystemExit) as error:
            advice = "\nName it as module:name, with a module that Python can import."
            raise PluginError(
                f"{self._title} cannot be loaded:\n{_user_traceback(error)}"
                f"{'' if _user_frames(error) or isinstance(error, SyntaxError) else advice}"
            ) from None
        if not callable(found):
            raise PluginError(
                f"{self._title} is of the type {type(found).__name__}. Name a function or a class."
            )
        return found

    def reset(self) -> None:
        """Discard the instances of a class, so that the next episode gets new ones."""
        self._calls = []

    def call(self, lights: Sequence[Any]) -> list[Any]:
        """Call the plug-in once for each of `lights`, and return the results.

        Raises:
            PluginError: The plug-in cannot be loaded, or it raised an exception.
        """
        definition = self.definition
        if not self._calls:
            self._check_signature(definition)
        try:
            if not self._calls:
                self._calls = [self._bound(definition) for _ in lights]
            return [call(light) for call, light in zip(self._calls, lights, strict=True)]
        except (Exception, SystemExit) as error:
            if type(error).__name__ == "FatalTraCIError":  # SUMO has ended, so it is at fault.
                raise
            where = "" if _user_frames(error) else self._location()
            raise PluginError(f"{self._title}{where} failed:\n{_user_traceback(error)}") from None

    def bad_result(self, what: str, expected: str) -> PluginError:
        """Return the error for a plug-in that returned `what`, and must return `expected`."""
        return PluginError(
            f"{self._title}{self._location()} returned {what}. It must return {expected}."
        )

    def _check_signature(self, definition: Callable[..., Any]) -> None:
        """Raise a PluginError if the plug-in cannot take a light's view and its arguments."""
        is_class = isinstance(definition, type)
        form = "def my_name(light, my_argument=1)"
        if is_class:
            form = "__init__(self, my_argument=1) and __call__(self, light)"
            if "__call__" not in dir(definition):
                raise PluginError(f"{self._title}{self._location()} has no __call__. Write {form}.")
        signature = inspect.signature(definition)
        try:
            signature.bind(*([] if is_class else ["light"]), **self._args)
        except TypeError as error:
            known = list(signature.parameters)[0 if is_class else 1 :]
            unknown = [name for name in self._args if name not in known]
            advice = f" Give each argument a default or a value. The form is {form}."
            if unknown:
                advice = (
                    f" {self._role}_args has {unknown[0]}, and its parameters are "
                    f"{', '.join(known) or 'none'}.{did_you_mean(unknown[0], known)}"
                )
            start = f"{self._title}{self._location()}"
            raise PluginError(f"{start} cannot be called: {error}.{advice}") from None

    def _bound(self, definition: Callable[..., Any]) -> Callable[[Any], Any]:
        if isinstance(definition, type):
            return definition(**self._args)
        return functools.partial(definition, **self._args) if self._args else definition

    def _location(self) -> str:
        """Return " (FILE, line N)" for the plug-in's definition, or "" if it has no source."""
        try:
            path, line = (
                inspect.getfile(self.definition),
                inspect.getsourcelines(self.definition)[1],
            )
        except (OSError, TypeError):
            return ""
        return f" ({_short_path(path)}, line {line})"


def describe(value: Any) -> str:
    """Return a short phrase for a value that a plug-in returned."""
    if isinstance(value, np.ndarray) and value.ndim:
        return f"an array of the shape {value.shape}"
    return str(value) if isinstance(value, np.generic) else reprlib.repr(value)


def _user_frames(error: BaseException) -> list[traceback.FrameSummary]:
    frames = traceback.extract_tb(error.__traceback__)
    return [frame for frame in frames if not frame.filename.startswith(_LIBRARY_FOLDERS)]


def _user_traceback(error: BaseException) -> str:
    """Return an exception's text, after those lines of its traceback that the user wrote."""
    lines = [
        f"  {_short_path(frame.filename)}, line {frame.lineno}, in {frame.name}\n    {frame.line}\n"
        for frame in _user_frames(error)
    ]
    hint = ""
    if isinstance(error, AttributeError) and error.name:
        hint = did_you_mean(error.name, (name for name in dir(error.obj) if name[0] != "_"))
    return "".join([*lines, *traceback.format_exception_only(error)]).rstrip() + hint


def _short_path(path: str) -> str:
    return path.removeprefix(f"{Path.cwd()}{os.sep}")
