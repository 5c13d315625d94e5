"""This module carries the user's files to every process, and runs their code in a private copy.

It also turns an exception in the user's code into a message that names their file and line.
"""

import contextlib
import functools
import hashlib
import importlib
import os
import shutil
import sys
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sweeps.config.secrets import Secrets, use_secrets
from sweeps.errors import DISK_ERRORS, BadInput
from sweeps.problems.user_code.discovery import find_needed_paths
from traffic_env import binaries
from traffic_env.errors import did_you_mean
from traffic_env.scratch import Scratch

SIZE_LIMIT_BYTES = 2**30
MAY_BE_MISSING = (
    "\nYour code runs in a copy of its files. If one is missing, list it in scenario.files."
)
"""The hint that is added to an error which a missing file may have caused."""


class UserCodeError(BadInput):
    """The user's code raised an exception or broke its interface. The message names their line."""


@dataclass(frozen=True)
class UserFiles:
    """A UserFiles holds the contents of the user's modules and data files, so it can be pickled."""

    contents: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """Each file's bytes, by its path relative to the folder where the sweep was started."""
    folders: tuple[str, ...] = ()
    """The folders that are created, empty, in each copy. They do not count in the digest."""
    origin: Path = field(default_factory=Path, compare=False)
    """The folder where the sweep was started. It is used to find out which files a copy lacks."""
    listed: tuple[str, ...] = field(default=(), compare=False)
    """The paths and patterns in `scenario.files`."""
    secrets: Secrets = field(default_factory=dict, compare=False, repr=False)
    """The secrets among the code's arguments. They travel in memory, and are never written."""
    uncounted: frozenset[str] = frozenset()
    """The files that do not count in the digest, because no trial depends on them."""

    @classmethod
    def collect(
        cls, folder: Path, targets: Iterable[str], listed: Sequence[str] = (), values: Any = None
    ) -> "UserFiles":
        """Read the files in `folder` that the user's code needs.

        Args:
            folder: The folder where the sweep was started.
            targets: The user's classes and functions, each as `module:Name`.
            listed: The paths and patterns in `scenario.files`.
            values: Config values, at any depth of lists and dicts, that may name files.

        Raises:
            BadInput: A file cannot be read, or the files are too large in all.
        """
        paths, folders = map(sorted, find_needed_paths(folder, targets, listed, values))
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

    def with_uncounted(self, other: "UserFiles") -> "UserFiles":
        """Return these files with those of `other` added, and with the same digest as before."""
        added = {path: data for path, data in other.contents.items() if path not in self.contents}
        return replace(
            self,
            contents={**self.contents, **added},
            folders=tuple(sorted({*self.folders, *other.folders})),
            uncounted=self.uncounted.union(added),
        )

    @functools.cached_property
    def _hash(self) -> str:
        return self._hash_of(self.contents)

    def _hash_of(self, paths: Iterable[str]) -> str:
        digest = hashlib.sha256()
        for path in paths:
            digest.update(os.fsencode(path) + hashlib.sha256(self.contents[path]).digest())
        return digest.hexdigest()

    def digest(self, scenario_digest: str) -> str:
        """Return one hash of the user's files and of `scenario_digest`, the scenario's own hash.

        If there are no files, `scenario_digest` is returned unchanged.
        """
        counted = [path for path in self.contents if path not in self.uncounted]
        own = self._hash_of(counted) if self.uncounted else self._hash
        joint = hashlib.sha256(f"{scenario_digest}{own}".encode()).hexdigest()
        return joint if counted else scenario_digest

    def source_digest(self, target: str) -> str | None:
        """Return a hash of the file of `module:name`, or None if it is not among these files."""
        stem = target.partition(":")[0].replace(".", "/")
        source = self.contents.get(f"{stem}/__init__.py") or self.contents.get(f"{stem}.py")
        return digest_of_source(source) if source else None

    def write(self, root: Path) -> Path:
        """Write the files below `root`, and return the folder in which the user's code runs.

        That folder lies deep enough for paths that start with `..` to stay inside `root`.
        """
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
        """Undo what the user's code wrote in this process's on-disk copy of their files.

        This keeps one trial or episode from affecting the next.
        """
        if self.contents:
            self.working_dir.refresh()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Run a block that may call the user's model, in the folder of their copied files.

        It does nothing if there are no files. See `WorkingDir.entered`.
        """
        if self.contents:
            with self.working_dir.entered(is_user_code=False):
                yield
        else:
            yield

    def find(self, target: str) -> Any:
        """Import and return the object that `module:Name` names, from the user's copied files."""
        return self.working_dir.find(target)

    @property
    def working_dir(self) -> "WorkingDir":
        """Return this process's on-disk copy of the user's files, and write it first if needed.

        A process holds one copy at a time. This also passes `self.secrets`, such as API keys, to
        `use_secrets`. `reveal` can then put them in place of the `<secret:KEY>` placeholders in the
        config values that the user's code receives.
        """
        use_secrets(self.secrets)
        if WorkingDir.current is None or WorkingDir.current.key != (self._hash, self.folders):
            WorkingDir.current = WorkingDir(self, (self._hash, self.folders))
        return WorkingDir.current


class WorkingDir:
    """A WorkingDir is a copy of the user's files on disk, from which their modules are imported."""

    current: "WorkingDir | None" = None
    folder: str
    is_entered = False

    def __init__(self, files: UserFiles, key: object) -> None:
        if WorkingDir.current:
            WorkingDir.current._forget_modules()
            sys.path.remove(WorkingDir.current.folder)
        self.key, self.files, self._scratch = key, files, Scratch()
        self._root = self._scratch.path.resolve()
        self._write()
        sys.path.insert(0, self.folder)
        binaries.export_to_environment()

    @contextlib.contextmanager
    def entered(self, is_user_code: bool = True) -> Iterator[None]:
        """Run a block in the folder of the user's copied files, raising errors as `UserCodeError`.

        The message names the user's line. Disk errors pass through unchanged. So does an error
        whose traceback has none of the user's files, unless `is_user_code` says that the whole
        block is the user's code.
        """
        previous_dir = os.open(".", os.O_RDONLY)
        os.chdir(self.folder)
        was_entered, self.is_entered = self.is_entered, True
        try:
            yield
        except UserCodeError:
            raise
        except (Exception, SystemExit) as raised:
            # A library may raise an error of its own from the user's, as RLlib's runners do.
            error = next(filter(self._user_frames, _causes(raised)), raised)
            frames, user_frames = (
                traceback.extract_tb(error.__traceback__),
                self._user_frames(error),
            )
            is_disk_error = isinstance(error, OSError) and error.errno in DISK_ERRORS
            if is_disk_error or not (user_frames or is_user_code):
                raise
            ours = (str(Path(__file__).parents[2]), contextlib.__file__, importlib.__file__, "<")
            other_frames = [frame for frame in frames if not frame.filename.startswith(ours)]
            raise UserCodeError(_error_message(error, user_frames or other_frames)) from error
        finally:
            self.is_entered = was_entered
            os.fchdir(previous_dir)
            os.close(previous_dir)

    def find(self, target: str) -> Any:
        """Import and return the object that `module:Name` names, or the bare `module`."""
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
            raise UserCodeError(f"{_with_user_paths(str(module.__file__))} has no {name}.{known}")
        return getattr(module, name) if name else module

    def refresh(self) -> None:
        """Undo what the user's code wrote in this folder, and have that code imported afresh."""
        self._forget_modules()
        changed = {p for p, stamp in self._stamps().items() if stamp != self._written.get(p)}
        for path in changed:
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path, ignore_errors=True)
            else:
                path.unlink(missing_ok=True)
        self._write()

    def imported_modules(self) -> list[str]:
        """Return the names of the user's modules that have been imported from this folder."""
        names = []
        for name, module in list(sys.modules.items()):
            spec: Any = vars(module).get("__spec__") if hasattr(module, "__dict__") else None
            with contextlib.suppress(AttributeError, KeyError, TypeError):
                paths = [spec.origin] if spec.origin else spec.submodule_search_locations
                if any(path.startswith(self.folder) for path in paths):
                    names.append(name)
        return names

    def _user_frames(self, error: BaseException) -> list[traceback.FrameSummary]:
        """Return the frames of an error's traceback that lie in the user's files."""
        frames = traceback.extract_tb(error.__traceback__)
        return [frame for frame in frames if frame.filename.startswith(self.folder)]

    def _write(self) -> None:
        """Write those of the user's files that this folder lacks, and note each file's state.

        `refresh` compares with that state to find out what the user's code has changed.
        """
        self.folder = str(self.files.write(self._root))
        self._written = self._stamps()
        importlib.invalidate_caches()

    def _stamps(self) -> dict[Path, tuple[int, ...]]:
        """Return the size and change time of each file in this directory tree, by its path.

        A folder's entry is the empty tuple.
        """
        found = {path: path.lstat() for path in self._root.rglob("*")}
        return {p: () if p.is_dir() else (s.st_size, s.st_ctime_ns) for p, s in found.items()}

    def _forget_modules(self) -> None:
        """Remove the user's modules, which were imported from this folder, from `sys.modules`."""
        for name in self.imported_modules():
            del sys.modules[name]


def digest_of_source(source: bytes) -> str:
    """Return a short hash of a source file, whichever line endings it was saved with."""
    return hashlib.sha256(b"\n".join(source.splitlines())).hexdigest()[:16]


def error_in(function: Any, complaint: str) -> UserCodeError:
    """Return an error about one of the user's functions that names its file and line.

    `complaint` continues a sentence that begins with the function's name.
    """
    code = getattr(function, "__code__", None)
    where = f"{_with_user_paths(code.co_filename)}, line {code.co_firstlineno}: " if code else ""
    return UserCodeError(f"{where}{getattr(function, '__qualname__', function)} {complaint}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, then the one that it was raised from, and so on."""
    while error:
        yield error
        error = error.__cause__


def _with_user_paths(text: str) -> str:
    """Shorten the paths in a text that lead to the user's copied files to relative paths.

    They then read as the user's own paths, without the temporary folder in which their code runs.
    """
    return text.replace(WorkingDir.current.folder + os.sep, "") if WorkingDir.current else text


def _error_message(error: BaseException, frames: list[traceback.FrameSummary]) -> str:
    """Return a message for an exception in the user's code, with the file and line at fault.

    That line is the last of the traceback's `frames`, or the place of a syntax error. A hint is
    added for an import of the old Gym, and for an error that a missing file may have caused.
    """
    text = f"{type(error).__name__}: {error}"
    if isinstance(error, SyntaxError) and error.filename:
        text = f"{error.filename}, line {error.lineno}: SyntaxError: {error.msg}"
    elif frames:
        frame = frames[-1]
        text = f"{frame.filename}, line {frame.lineno}, in {frame.name}: {text}\n  {frame.line}"
    if isinstance(error, ModuleNotFoundError) and error.name == "gym":
        text += "\nThat is the old Gym. Write `import gymnasium as gym`, and use its API."
    elif isinstance(error, FileNotFoundError) or "FatalTraCI" in type(error).__name__:
        text += MAY_BE_MISSING
    return _with_user_paths(text)
