"""Finding the sweep that `extends` names."""

import contextlib

from sweeps.config.search_space import IN_THE_SPACE
from sweeps.config.sweep_config import Definition
from sweeps.errors import BadInput
from sweeps.storage.definition import stored_definition
from sweeps.storage.run_folder import RunFolder, find_sweep, find_sweeps


def earlier_folder(name: str, output_dir: str) -> RunFolder:
    folder = find_sweep(name, output_dir)
    if folder.is_running():
        raise BadInput(
            f"extends names {name}, which is running. Let it end, or use `sweeps stop {name}`."
        )
    return folder


def earlier_definition(
    name: str, output_dir: str, own_name: str | None, changes: tuple[str, ...]
) -> Definition:
    """Return the definition of the sweep `name`, for the command that extends it.

    If that sweep has been deleted, the sweep that this same command began stands in, so that it
    can still resume. It is known by its `own_name`, or else by the command's `changes`.
    """
    try:
        return stored_definition(find_sweep(name, output_dir))
    except BadInput:
        for folder in sorted(find_sweeps(output_dir), key=lambda each: each.path.name != own_name):
            with contextlib.suppress(BadInput):
                definition = stored_definition(folder)
                if definition.config.extends == name and _is_own(definition, own_name, changes):
                    return definition
        raise


def _is_own(begun: Definition, own_name: str | None, changes: tuple[str, ...]) -> bool:
    name, given = begun.config.name, begun.given
    if name and name == own_name:
        return True
    # One command may give several sweeps, each with its values added to the name.
    if not (name.startswith(f"{own_name}-") if name else own_name is None):
        return False
    if given.changes is None:  # Format 2 noted only all the keys that had ever been written.
        keys = {change.removeprefix(IN_THE_SPACE) for change in changes if "=" not in change}
        return keys != {"extends"} and keys <= set(given.keys)
    return given.changes == changes
