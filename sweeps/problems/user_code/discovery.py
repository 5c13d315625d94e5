"""This module finds the files that the user's code needs, without running that code.

It follows Python imports, and strings that name SUMO's files. It reads those files in turn, to tell
SUMO's inputs from its outputs and to find the further files that they name.
"""

import ast
import contextlib
import glob
import os
import pickletools
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from sweeps.errors import BadInput
from traffic_env.errors import ScenarioError, did_you_mean
from traffic_env.scenario import xmlfiles
from traffic_env.scenario.loading import INPUT_ATTRIBUTE, OUTPUT_ATTRIBUTES

PICKLE_FOLDER, PICKLE_SUFFIX = ".sweeps", ".pkl"
"""`sweeps.run` saves an RLlib config object in this folder, as a file with this suffix."""
_INSTALLED = {"sweeps", "traffic_env", *sys.stdlib_module_names}
_STORED_FILES = ("policy.safetensors", "ledger.db")
_SUMO_SUFFIXES = tuple(end + packed for end in (".xml", "cfg") for packed in ("", ".gz"))
_CONFIG_ROOTS = {"configuration", "sumoConfiguration", "input"}
"""The root elements of SUMO's configuration files."""
_OTHER_INPUT_ROOTS = {
    *("net", "routes", "trips", "flows", "additional", "additionals", "add"),
    *("tlLogics", "detectors", "tazs", "shapes", "viewsettings", "snapshot"),
}
"""The root elements of SUMO's other input files."""


class NeededPaths(NamedTuple):
    """A NeededPaths holds the files and folders that the user's code needs, as relative paths."""

    files: set[str]
    folders: set[str]
    """The folders that the user's code or SUMO may write to."""


def find_needed_paths(
    folder: Path, targets: Iterable[str], listed: Sequence[str], values: Any
) -> NeededPaths:
    """Return the files and folders in `folder` that the user's code needs.

    These are the modules of `targets` with all that they import from `folder`, and the `listed`
    files. SUMO's input files and any folders are needed too, if the code or the config `values`
    name them by a relative path. A target may also be a pickle, whose strings count as its imports.
    """
    found: set[str] = set()
    texts = [*_texts(values), *listed]
    modules = []
    for target in targets:
        if target.endswith(PICKLE_SUFFIX):
            found.add(target)
            texts += (strings := _strings_in_pickle(folder / target))
            modules += [name for name in strings if name not in _INSTALLED]
        else:
            modules.append(target.partition(":")[0])
    while modules:
        _refuse_clash(folder, module := modules.pop())
        for path in _module_files(folder, module):
            if path not in found:
                found.add(path)
                nodes = _parsed(folder / path)
                modules += _imports(nodes, path)
                texts += _texts([node.value for node in nodes if isinstance(node, ast.Constant)])
    for pattern in listed:
        found.update(_listed_files(folder, pattern))
    inputs, outputs = _sumo_files(folder, [*texts, *found])
    paths = _relative(part for text in texts + outputs for part in (text, os.path.dirname(text)))
    return NeededPaths(found | inputs, {path for path in paths if os.path.isdir(folder / path)})


def defines(folder: Path, target: str) -> bool:
    """Return whether a file in `folder` itself defines the class, function or variable `target`.

    `target` is `module:Name`, or a pickle, which counts only if `sweeps.run` has saved it there.
    A file in a policy's folder or in a run folder does not count, since it may come from anyone.
    """
    if target.endswith(PICKLE_SUFFIX):
        return Path(target).parent == Path(PICKLE_FOLDER) and (folder / target).is_file()
    module, _, name = target.partition(":")
    paths = [folder / path for path in _module_files(folder, module)]
    holders = {folder / parent for path in paths for parent in path.relative_to(folder).parents}
    if any((holder / name).exists() for holder in holders for name in _STORED_FILES):
        return False
    nodes = (node for path in paths for node in _parsed(path))
    return any(
        (isinstance(node, ast.ClassDef | ast.FunctionDef) and node.name == name)
        or (isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name)
        for node in nodes
    )


def _strings_in_pickle(path: Path) -> list[str]:
    """Return the strings in a pickle, without loading it."""
    try:
        return [s for _, s, _ in pickletools.genops(path.read_bytes()) if isinstance(s, str)]
    except (OSError, ValueError) as error:
        raise BadInput(f"Cannot read the pickled config {path}: {error}.") from None


def _refuse_clash(folder: Path, module: str) -> None:
    """Raise `BadInput` if the user's `module` in `folder` is named like a standard library module.

    Python's own module would hide the user's.
    """
    name = module.partition(".")[0]
    if name in sys.stdlib_module_names and (folder / f"{name}.py").is_file():
        raise BadInput(
            f"Your {name}.py has the same name as a module of Python, which hides it. Rename "
            f"it, for example to my_{name}.py, and use that name."
        )


def _sumo_files(folder: Path, texts: list[str]) -> tuple[set[str], list[str]]:
    """Return the SUMO input files that `texts` name, and the paths that those files write to.

    The inputs include all further files that they read, at any depth.
    """
    files = {path for path in _relative(texts) if os.path.isfile(folder / path)}
    waiting = [path for path in files if path.lower().endswith(_SUMO_SUFFIXES)]
    inputs: set[str] = set()
    outputs: list[str] = []
    while waiting:
        path = waiting.pop()
        if named := _paths_named_in(folder / path):
            inputs.add(path)
            reads, writes = (
                _relative(os.path.join(os.path.dirname(path), unquote(n.strip())) for n in names)
                for names in named
            )
            new = {read for read in reads - inputs if os.path.isfile(folder / read)}
            inputs |= new
            waiting += new
            outputs += writes
    return inputs, outputs


def _relative(paths: Iterable[str]) -> set[str]:
    """Return those of `paths` that are relative, in normalised form and leaving out "."."""
    return {os.path.normpath(path) for path in paths if not os.path.isabs(path)} - {"."}


def _module_files(folder: Path, module: str) -> Iterator[str]:
    """Yield the files in `folder` of a module and of the packages that contain it."""
    parts = module.split(".")
    if parts[0] not in _INSTALLED and all(part.isidentifier() for part in parts):
        for depth in range(1, len(parts) + 1):
            stem = "/".join(parts[:depth])
            yield from (p for p in (f"{stem}/__init__.py", f"{stem}.py") if (folder / p).is_file())


def _parsed(path: Path) -> list[ast.AST]:
    """Return all syntax nodes of a Python file, or none if it cannot be read or parsed."""
    try:
        return list(ast.walk(ast.parse(path.read_bytes())))
    except (SyntaxError, ValueError, OSError):
        return []  # The error is reported later, when the file is imported or copied.


def _imports(nodes: list[ast.AST], path: str) -> Iterator[str]:
    """Yield the name of each module that the file at `path`, with these nodes, may import."""
    for node in nodes:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = path.split("/")[: -node.level] if node.level else []
            base = [*package, *filter(None, [node.module])]
            yield ".".join(base)
            yield from (".".join([*base, alias.name]) for alias in node.names)
        elif isinstance(node, ast.keyword) and node.arg == "entry_point":  # gymnasium.register
            yield str(getattr(node.value, "value", "")).partition(":")[0]


def _texts(value: Any) -> Iterator[str]:
    """Yield each string in nested lists and dicts, and each of its comma-separated parts."""
    if isinstance(value, str):
        yield from (value, *value.split(","))  # SUMO takes several files in one option.
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _listed_files(folder: Path, pattern: str) -> Iterator[str]:
    """Yield the files that an entry of `scenario.files` matches.

    A folder stands for the files within it, except hidden ones and `__pycache__`.
    """
    if os.path.isabs(os.path.expanduser(pattern)):
        raise BadInput(
            f"scenario.files has {pattern}, but your code runs in a copy of its files in another "
            "folder. Write the path relative to the current folder, here and in your code."
        )
    exists = os.path.exists(folder / pattern)
    matches = [pattern] if exists else glob.glob(pattern, root_dir=folder, recursive=True)
    if not matches:
        raise BadInput(
            f"scenario.files has {pattern}, which matches nothing in {folder}."
            f"{did_you_mean(pattern, os.listdir(folder))}"
        )
    for match in matches:
        if not (folder / match).is_dir():
            yield os.path.normpath(match)
        for parent, folders, names in os.walk(folder / match):
            if "definition.json" in names and "ledger.db" in names:
                raise BadInput(
                    f"scenario.files has {pattern}, which holds the results in {parent}. "
                    "List only the files that your code reads."
                )
            folders[:] = [name for name in folders if not name.startswith((".", "__pycache__"))]
            visible = (name for name in names if not name.startswith("."))
            yield from (os.path.relpath(Path(parent, name), folder) for name in visible)


class _NamedPaths(NamedTuple):
    """A _NamedPaths holds the paths that a SUMO file reads and writes, as the file spells them."""

    inputs: list[str]
    outputs: list[str]


class _StopScan(Exception):
    """This exception stops the scan of an XML file whose root element tells all that is needed."""


def _paths_named_in(path: Path) -> _NamedPaths | None:
    """Return the paths that a SUMO input file names, or None if the file is not a SUMO input.

    Errors in the file are ignored, since SUMO will report them.
    """
    named = _NamedPaths([], [])
    roots: list[str] = []

    def visit(tag: str, attributes: dict[str, str]) -> None:
        if not roots:
            roots.append(tag)
            if tag == "net" or tag not in _CONFIG_ROOTS | _OTHER_INPUT_ROOTS:
                raise _StopScan
        if roots[0] in _CONFIG_ROOTS:
            written = "output" in tag or tag.endswith(("log", "dump", ".file", ".prefix"))
            names = attributes.get("value", attributes.get("v", "")).split(",")
            (named.outputs if written else named.inputs).extend(names)
        for key in attributes.keys() & {"href", *OUTPUT_ATTRIBUTES}:
            read = key == INPUT_ATTRIBUTE.get(tag)
            (named.inputs if read else named.outputs).append(attributes[key])

    with contextlib.suppress(ScenarioError, _StopScan):
        xmlfiles.scan(path, xmlfiles.SizeLimitedReader().read(path), visit)
    return named if not roots or roots[0] in _CONFIG_ROOTS | _OTHER_INPUT_ROOTS else None
