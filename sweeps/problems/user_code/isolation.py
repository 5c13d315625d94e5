"""This module runs the user's code in a subprocess, where a crash or a print does no harm.

The code runs in a private copy of the user's files. If it fails, the error also names the files
that it tried to open, and that the user's folder has but that copy lacks.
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

P = ParamSpec("P")
R = TypeVar("R")
_SHOWN_LINES = 6
_CHILD = f"from {__name__} import _child_main; _child_main()"
_OPENING = ("open", "shutil.copyfile", "os.listdir", "os.scandir")
_STARTING = ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn")
_QUOTED = re.compile(r"'([^'\n]+)'|\"([^\"\n]+)\"")


def run_in_subprocess(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
    """Call a function in a new process, and return its result. The function must be picklable.

    Raises:
        UserCodeError: The function raised an error about bad input, or the process died.
    """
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
            lines = [line for line in lines if line.startswith("Error")]  # SUMO's errors.
        else:
            fault = f"Your code ended its process, with status {status}."
            lines = [line for line in lines if not line.startswith("Extension modules")]
            starts = [n for n, line in enumerate(lines) if line.startswith("Fatal Python error")]
            lines = lines[starts[0] :] if starts else lines[-_SHOWN_LINES:]
        excerpt = "".join(f"\n  {line}" for line in list(dict.fromkeys(lines))[:_SHOWN_LINES])
        raise UserCodeError(fault + (f"\nIt printed:{excerpt}" if excerpt else ""))


class FileAccessAudit:
    """A FileAccessAudit is an audit hook that records the paths that the user's code uses.

    It sees a path no matter how the code computed it, or what the code did with the error.
    """

    def __init__(self) -> None:
        self._paths: set[str] = set()

    def __call__(self, event: str, arguments: tuple[Any, ...]) -> None:
        """Record the paths of an event that opens a file or starts a process."""
        if event not in (*_OPENING, *_STARTING) or not self._is_in_user_code():
            return
        if event in _OPENING:
            self._paths.update(_texts(arguments[:1]))
        else:
            for text in _texts(arguments[:2]):
                self._paths.update([text, *_words(text)])

    def _is_in_user_code(self) -> bool:
        return WorkingDir.current is not None and WorkingDir.current.is_entered

    def missing(self, origin: Path, copy: Path, output: str) -> list[str]:
        """Return the paths that the user's code used, but that were not copied for it.

        `origin` is the user's folder, and `copy` is the folder in which the code ran. The hook
        cannot see the files that libsumo opens, but libsumo names them in its errors. So any file
        that is named in `output` counts as used.
        """
        mentioned = {_relative_to_copy(word, copy) for word in _words(output)}
        paths = {_relative_to_copy(path, copy) for path in self._paths}
        paths |= {path for path in mentioned if os.path.isfile(origin / path)}
        return sorted(path for path in paths if _is_lacking(origin / path, copy / path))


def _child_main() -> None:
    """Run the call that is pickled on standard input, as the subprocess's entry point.

    Its result, or its error about bad input, is pickled to the file `answer` in the current folder.
    """
    folder = Path(os.getcwd())
    call = pickle.loads(sys.stdin.buffer.read())
    answer: tuple[str | None, Any]
    sys.addaudithook(audit := FileAccessAudit())
    try:
        answer = None, call()
    except BAD_INPUT as error:
        printed = (folder / "output").read_text(errors="replace")
        answer = _with_missing_files(error, printed, audit), None
    (folder / "answer").write_bytes(pickle.dumps(answer))
    gc.freeze()  # Otherwise the caller waits a second or two while Python tears down torch.


def _with_missing_files(error: BaseException, printed: str, audit: FileAccessAudit) -> str:
    """Return an error's message, with a hint to list any uncopied files in `scenario.files`.

    These are files that the user's code used, but that the private copy in which it runs lacks.
    They are found from `audit`, the error's text and the output `printed`.
    """
    fault, output = str(error), printed
    cause: BaseException | None = error
    while cause:
        output, cause = f"{output}\n{cause}", cause.__context__
    if (working_dir := WorkingDir.current) is None:
        return fault
    files = working_dir.files
    paths = audit.missing(files.origin, Path(working_dir.folder), output)
    if not paths:
        return fault
    return (
        f"{fault.removesuffix(MAY_BE_MISSING)}\n"
        f"Your code runs in a private copy of its files, which lacks {', '.join(paths)}. "
        f"Add 'scenario.files={as_written([*files.listed, *paths])}'"
    )


def _texts(value: Any) -> Iterator[str]:
    """Yield each string or path in nested lists and tuples."""
    if isinstance(value, str | bytes | os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _texts(inner)


def _words(text: str) -> list[str]:
    """Return the parts of a command or a message that may be paths."""
    quoted = ["".join(groups) for groups in _QUOTED.findall(text)]
    return [*quoted, *text.split(","), *re.split(r"[\s,=;'\"]+", text)]


def _relative_to_copy(path: str, copy: Path) -> str:
    """Return a path relative to `copy`, the folder in which the user's copied files lie.

    An absolute path that leads elsewhere stays absolute, and so names the same file whether it is
    joined to `copy` or to the user's own folder.
    """
    return os.path.normpath(path.removeprefix(f"{copy}{os.sep}"))


def _is_lacking(original: Path, copied: Path) -> bool:
    """Return whether the user's file or folder `original` has no counterpart at `copied`.

    An empty folder is no counterpart of one with contents. A missing `__pycache__` does not count.
    """
    if os.path.isdir(original) and os.path.isdir(copied):
        return bool(os.listdir(original)) and not os.listdir(copied)
    is_cache = "__pycache__" in copied.parts
    return os.path.exists(original) and not os.path.exists(copied) and not is_cache
