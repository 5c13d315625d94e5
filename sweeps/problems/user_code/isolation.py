"""Trying the user's code in a process of its own, where a crash or a print does no harm."""

import functools
import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from sweeps.errors import BAD_INPUT
from sweeps.problems.own.missing import Attempts, on_missing
from sweeps.problems.user_code.working_dir import MAY_BE_MISSING, Place, UsersFault
from traffic_env.scratch import Scratch

P = ParamSpec("P")
R = TypeVar("R")
_SHOWN_LINES = 6
_CHILD = f"from {__name__} import _answer; _answer()"


def isolated(function: Callable[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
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
        raise UsersFault(fault + (f"\nIt printed:{said}" if said else ""))


def _answer() -> None:
    folder = Path(os.getcwd())
    call = pickle.loads(sys.stdin.buffer.read())
    answer: tuple[str | None, Any]
    sys.addaudithook(attempts := Attempts())
    try:
        answer = None, call()
    except BAD_INPUT as error:
        printed = (folder / "output").read_text(errors="replace")
        answer = _with_missing_files(error, printed, attempts), None
    (folder / "answer").write_bytes(pickle.dumps(answer))
    gc.freeze()  # Or the caller waits a second or two while Python takes torch apart.


def _with_missing_files(error: BaseException, printed: str, attempts: Attempts) -> str:
    fault, said = str(error), printed
    cause: BaseException | None = error
    while cause:
        said, cause = f"{said}\n{cause}", cause.__context__
    if (place := Place.current) is None:
        return fault
    files = place.files
    paths = attempts.missing(files.origin, Path(place.folder), said)
    return (
        f"{fault.removesuffix(MAY_BE_MISSING)}\n{on_missing(paths, files.listed)}"
        if paths
        else fault
    )
