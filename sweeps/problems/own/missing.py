"""Which of the user's files their code looked for in vain, since its copy lacks them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sweeps.config.formatting import as_written
from sweeps.problems.user_code.working_dir import Place

_OPENING = ("open", "shutil.copyfile", "os.listdir", "os.scandir")
_STARTING = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
_QUOTED = re.compile(r"'([^'\n]+)'|\"([^\"\n]+)\"")


class Attempts:
    """An audit hook, which sees a path however the code computed it or passed the error on."""

    def __init__(self) -> None:
        self._paths: set[str] = set()

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event not in (*_OPENING, *_STARTING) or not self._is_theirs():
            return
        if event in _OPENING:
            self._paths.update(_texts(arguments[:1]))
        else:
            for text in _texts(arguments[:2]):
                self._paths.update([text, *_words(text)])

    def _is_theirs(self) -> bool:
        return Place.current is not None and Place.current.is_entered

    def missing(self, origin: Path, copy: Path, said: str) -> list[str]:
        """libsumo opens its files unseen, but names them in what it `said`."""
        named = {word for word in _words(said) if os.path.isfile(origin / _within(word, copy))}
        paths = {_within(path, copy) for path in {*self._paths, *named}}
        return sorted(path for path in paths if _is_lacking(origin / path, copy / path))


def on_missing(paths: list[str], listed: tuple[str, ...]) -> str:
    return (
        f"Your code runs in a private copy of its files, which lacks {', '.join(paths)}. "
        f"Add 'scenario.files={as_written([*listed, *paths])}'"
    )


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str | bytes | os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts(inner)


def _words(text: str) -> list[str]:
    quoted = ["".join(groups) for groups in _QUOTED.findall(text)]
    return [*quoted, *text.split(","), *re.split(r"[\s,=;'\"]+", text)]


def _within(path: str, copy: Path) -> str:
    """An absolute path that leads elsewhere stays as it is, and so is the same in both folders."""
    return os.path.normpath(path.removeprefix(f"{copy}{os.sep}"))


def _is_lacking(original: Path, copied: Path) -> bool:
    if os.path.isdir(original) and os.path.isdir(copied):
        return bool(os.listdir(original)) and not os.listdir(copied)
    return (
        os.path.exists(original)
        and not os.path.exists(copied)
        and "__pycache__" not in copied.parts
    )
