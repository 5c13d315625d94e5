"""The user's modules and files, carried by value, and the private copy in which they run."""

import contextlib
import functools
import hashlib
import importlib
import os
import shutil
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sweeps.config.secrets import Secrets, use_secrets
from sweeps.errors import DISK_ERRORS, BadInput
from sweeps.problems.user_code.discovery import needed
from traffic_env import binaries
from traffic_env.errors import did_you_mean
from traffic_env.scratch import Scratch

SIZE_LIMIT_BYTES = 2**30
MAY_BE_MISSING = (
    "\nYour code runs in a copy of its files. If one is missing, list it in scenario.files."
)


class UserCodeError(BadInput):
    """The user's code raised, or broke its interface. The message points at their line."""


@dataclass(frozen=True)
class UserFiles:
    contents: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """By their paths from the folder where the sweep was started."""
    folders: tuple[str, ...] = ()
    """Made empty in a copy. They are no part of the digest."""
    origin: Path = field(default_factory=Path, compare=False)
    """That folder, for telling what a copy lacks."""
    listed: tuple[str, ...] = field(default=(), compare=False)
    secrets: Secrets = field(default_factory=dict, compare=False, repr=False)
    """Those of the code's arguments. They travel in memory, and are never written."""

    @classmethod
    def collect(
        cls, folder: Path, targets: Iterable[str], listed: Sequence[str] = (), values: Any = None
    ) -> "UserFiles":
        paths, folders = map(sorted, needed(folder, targets, listed, values))
        try:
            sizes = {path: (folder / path).stat().st_size for path in paths}
            if sum(sizes.values()) > SIZE_LIMIT_BYTES:
                raise BadInput(
                    f"Your files add up to more than {SIZE_LIMIT_BYTES / 2**30:g} GiB, the largest "
                    f"being {max(paths, key=sizes.__getitem__)}. Put such files at the same "
                    "absolute path on every node instead."
                )
            contents = {path: (folder / path).read_bytes() for path in paths}
            return cls(contents, tuple(folders), folder, tuple(listed))
        except OSError as error:
            raise BadInput(f"Cannot read {error.filename}: {error.strerror}.") from None

    @functools.cached_property
    def _hash(self) -> str:
        digest = hashlib.sha256()
        for path, data in self.contents.items():
            digest.update(os.fsencode(path) + hashlib.sha256(data).digest())
        return digest.hexdigest()

    def digest(self, scenario_digest: str) -> str:
        """The scenario's digest, changed by any change to these files."""
        joint = hashlib.sha256(f"{scenario_digest}{self._hash}".encode()).hexdigest()
        return joint if self.contents else scenario_digest

    def write(self, root: Path) -> Path:
        """Returns the folder to work in, which lies deep enough for paths that start with `..`."""
        paths = (*self.contents, *self.folders)
        depth = max((Path(path).parts.count("..") for path in paths), default=0)
        folder = root.joinpath(*["inner"] * depth)
        for path in (".", *self.folders, *map(os.path.dirname, self.contents)):
            (folder / path).mkdir(parents=True, exist_ok=True)
        for path, data in self.contents.items():
            if not (folder / path).exists():
                (folder / path).write_bytes(data)
        return folder

    def refresh(self) -> None:
        """Before a trial or an episode, so that nothing of an earlier one reaches it."""
        if self.contents:
            self.place.refresh()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Around work of ours that may call the user's model. See `WorkingDir.entered`."""
        with self.place.entered(all_theirs=False) if self.contents else contextlib.nullcontext():
            yield

    def find(self, target: str) -> Any:
        return self.place.find(target)

    @property
    def place(self) -> "WorkingDir":
        """This process's copy. A process holds one at a time."""
        use_secrets(self.secrets)
        if WorkingDir.current is None or WorkingDir.current.of != (self._hash, self.folders):
            WorkingDir.current = WorkingDir(self, (self._hash, self.folders))
        return WorkingDir.current


class WorkingDir:
    """A copy of the user's files on disk, from which their modules are imported."""

    current: "WorkingDir | None" = None
    folder: str
    is_entered = False

    def __init__(self, files: UserFiles, of: object) -> None:
        if WorkingDir.current:
            WorkingDir.current._forget_modules()
            sys.path.remove(WorkingDir.current.folder)
        self.of, self.files, self._scratch = of, files, Scratch()
        self._root = self._scratch.path.resolve()
        self._write()
        sys.path.insert(0, self.folder)
        binaries.export_to_environment()

    @contextlib.contextmanager
    def entered(self, all_theirs: bool = True) -> Iterator[None]:
        """Relative paths lead into the copy, and an error names the user's line.

        Unless the work is `all_theirs`, an error that passed through none of their files is ours.
        """
        outside = os.open(".", os.O_RDONLY)
        os.chdir(self.folder)
        was_entered, self.is_entered = self.is_entered, True
        try:
            yield
        except UserCodeError:
            raise
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [frame for frame in frames if frame.filename.startswith(self.folder)]
            if (isinstance(error, OSError) and error.errno in DISK_ERRORS) or not (
                own or all_theirs
            ):
                raise
            ours = (str(Path(__file__).parents[2]), contextlib.__file__, "<")
            others = [frame for frame in frames if not frame.filename.startswith(ours)]
            raise UserCodeError(_explained(error, own or others)) from error
        finally:
            self.is_entered = was_entered
            os.fchdir(outside)
            os.close(outside)

    def find(self, target: str) -> Any:
        """What `module:Name` names."""
        module_name, _, name = target.partition(":")
        with self.entered():
            try:
                module = importlib.import_module(module_name)
            except ModuleNotFoundError as error:
                if not f"{module_name}.".startswith(f"{error.name}."):
                    raise
                raise UserCodeError(
                    f"{target} needs the module {module_name}, which is neither "
                    f"{module_name.replace('.', '/')}.py in the current folder nor installed. "
                    "Run sweeps from the folder that holds it."
                ) from None
        if name and not hasattr(module, name):
            known = did_you_mean(name, dir(module))
            raise UserCodeError(f"{_shown(str(module.__file__))} has no {name}.{known}")
        return getattr(module, name) if name else module

    def refresh(self) -> None:
        """Undo what the user's code wrote here, and have the next import run it afresh."""
        self._forget_modules()
        changed = {p for p, stamp in self._stamps().items() if stamp != self._written.get(p)}
        for path in changed:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
        self._write()

    def _write(self) -> None:
        self.folder = str(self.files.write(self._root))
        self._written = self._stamps()
        importlib.invalidate_caches()

    def _stamps(self) -> dict[Path, tuple[int, ...]]:
        found = {path: path.lstat() for path in self._root.rglob("*")}
        return {p: () if p.is_dir() else (s.st_size, s.st_ctime_ns) for p, s in found.items()}

    def _forget_modules(self) -> None:
        for name, module in list(sys.modules.items()):
            spec: Any = vars(module).get("__spec__") if hasattr(module, "__dict__") else None
            with contextlib.suppress(AttributeError, KeyError, TypeError):
                places = [spec.origin] if spec.origin else spec.submodule_search_locations
                if any(place.startswith(self.folder) for place in places):
                    del sys.modules[name]


def error_in(function: Any, complaint: str) -> UserCodeError:
    """For something wrong with one of the user's functions, or with what it returned."""
    code = getattr(function, "__code__", None)
    where = f"{_shown(code.co_filename)}, line {code.co_firstlineno}: " if code else ""
    return UserCodeError(f"{where}{getattr(function, '__qualname__', function)} {complaint}")


def _shown(text: str) -> str:
    """With the user's own paths in place of the copy's."""
    return text.replace(WorkingDir.current.folder + os.sep, "") if WorkingDir.current else text


def _explained(error: BaseException, frames: list[traceback.FrameSummary]) -> str:
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError):
        text = f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}"
    elif frames:
        frame = frames[-1]
        text = f"{frame.filename}, line {frame.lineno}, in {frame.name}: {text}\n  {frame.line}"
    if isinstance(error, ModuleNotFoundError) and error.name == "gym":
        text += "\nThat is the old Gym. Write `import gymnasium as gym`, and use its API."
    elif isinstance(error, FileNotFoundError) or "FatalTraCI" in type(error).__name__:
        text += MAY_BE_MISSING
    return _shown(text)
