"""Making sure that a ledger is whole, and knows of all else in its run folder."""

import contextlib

from sweeps.search.trial_store import Storage, open_storage, read_records
from sweeps.storage.files import Damaged, database_damage
from sweeps.storage.records import COMPLETE, FINALS, PRUNED, SEARCH, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder

_WAY_OUT = (
    "Restore it from a copy, or start afresh: remove that folder, or choose another name. "
    "result.json and policy/ are as they were."
)
_SHOWN = 5


def whole_ledger(folder: RunFolder) -> Storage | None:
    """None where no sweep has begun. Raises rather than let trials be numbered a second time."""
    on_disk = {
        (stage, int(path.name))
        for stage in (SEARCH, FINALS)
        for path in (folder.path / stage).glob("*")
        if path.name.isdecimal()
    }
    published = _published(folder)
    if not folder.ledger.exists():
        if on_disk or published or folder.scores.exists():
            raise Damaged(f"{folder.path} holds results, but ledger.db is gone. {_WAY_OUT}")
        return None
    if damage := database_damage(folder.ledger):
        raise Damaged(f"{folder.ledger} is damaged: {damage}. {_WAY_OUT}")
    if (on_disk or published) and not folder.ledger.stat().st_size:
        raise Damaged(f"{folder.path} holds results, but ledger.db is empty. {_WAY_OUT}")
    storage = open_storage(folder.ledger)
    known = {(r.stage, r.number): r for r in all_records(storage)}
    lacking = on_disk - known.keys()
    lacking |= {
        place
        for record in published
        if (place := (record.stage, record.number)) not in known
        or (record.state in (COMPLETE, PRUNED) and known[place].ended != record.ended)
    }
    if lacking:
        names = [f"{stage}/{number}" for stage, number in sorted(lacking)]
        shown = ", ".join(names[:_SHOWN]) + (", …" if names[_SHOWN:] else "")
        raise Damaged(
            f"{folder.ledger} is older than the rest of its folder: it does not know how {shown} "
            f"went. {_WAY_OUT} To go on from this ledger, remove result.json and those "
            f"{len(names)} folder(s); they are then trained again."
        )
    return storage


def all_records(storage: Storage) -> list[TrialRecord]:
    return [*read_records(storage, SEARCH), *read_records(storage, FINALS)]


def _published(folder: RunFolder) -> tuple[TrialRecord, ...]:
    with contextlib.suppress(FileNotFoundError, Damaged):
        return Result.load(folder.result).records
    return ()
