"""Trying the user's code in a process of its own, where a crash or a print does no harm.

Which of the user's files their code looked for in vain, since its copy lacks them.
"""

import functools
import gc
import os
import pickle
import re
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from sweeps.config.formatting import as_written
from sweeps.errors import BAD_INPUT
from sweeps.problems.user_code.working_dir import MAY_BE_MISSING, UserCodeError, WorkingDir
from traffic_env.scratch import Scratch

_OPENING = ("open", "shutil.copyfile", "os.listdir", "os.scandir")
_STARTING = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
_QUOTED = re.compile(r"'([^'\n]+)'|\"([^\"\n]+)\"")


class FileAccessAudit:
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
        return WorkingDir.current is not None and WorkingDir.current.is_entered

    def missing(self, origin: Path, copy: Path, said: str) -> list[str]:
        """libsumo opens its files unseen, but names them in what it `said`."""
        named = {word for word in _words(said) if os.path.isfile(origin / _within(word, copy))}
        paths = {_within(path, copy) for path in {*self._paths, *named}}
        return sorted(path for path in paths if _is_lacking(origin / path, copy / path))


def missing_files_hint(paths: list[str], listed: tuple[str, ...]) -> str:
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


P = ParamSpec("P")
R = TypeVar("R")
_SHOWN_LINES = 6
_CHILD = f"from {__name__} import _answer; _answer()"


def run_in_subprocess(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call a function in a new process, and return its result. Pickle must be able to name it."""
    call = pickle.dumps(functools.partial(function, *args, **kwargs))
    with Scratch() as folder:
        with (folder / "output").open("wb") as output:
            status = subprocess.run(
                [sys.executable, "-X", "faulthandler", "-c", _CHILD],
                cwd=folder,
                input=call,  # It may hold secrets, so it is not written to a file.
                stdout=output,
                stderr=output,
            ).returncode
        lines = (folder / "output").read_text(errors="replace").strip().splitlines()
        if (folder / "answer").exists():
            fault, outcome = pickle.loads((folder / "answer").read_bytes())
            if fault is None:
                return outcome
            lines = [line for line in lines if line.startswith("Error")]  # SUMO's own.
        else:
            fault = f"Your code ended its process, with status {status}."
            lines = [line for line in lines if not line.startswith("Extension modules")]
            starts = [n for n, line in enumerate(lines) if line.startswith("Fatal Python error")]
            lines = lines[starts[0] :] if starts else lines[-_SHOWN_LINES:]
        said = "".join(f"\n  {line}" for line in list(dict.fromkeys(lines))[:_SHOWN_LINES])
        raise UserCodeError(fault + (f"\nIt printed:{said}" if said else ""))


def _answer() -> None:
    folder = Path(os.getcwd())
    call = pickle.loads(sys.stdin.buffer.read())
    answer: tuple[str | None, Any]
    sys.addaudithook(attempts := FileAccessAudit())
    try:
        answer = None, call()
    except BAD_INPUT as error:
        printed = (folder / "output").read_text(errors="replace")
        answer = _with_missing_files(error, printed, attempts), None
    (folder / "answer").write_bytes(pickle.dumps(answer))
    gc.freeze()  # Or the caller waits a second or two while Python takes torch apart.


def _with_missing_files(error: BaseException, printed: str, attempts: FileAccessAudit) -> str:
    fault, said = str(error), printed
    cause: BaseException | None = error
    while cause:
        said, cause = f"{said}\n{cause}", cause.__context__
    if (place := WorkingDir.current) is None:
        return fault
    files = place.files
    paths = attempts.missing(files.origin, Path(place.folder), said)
    return (
        f"{fault.removesuffix(MAY_BE_MISSING)}\n{missing_files_hint(paths, files.listed)}"
        if paths
        else fault
    )
