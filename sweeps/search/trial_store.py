"""The Optuna study on disk: the one record of which trials exist and how they ended.

Making sure that a ledger is whole, and knows of all else in its run folder.
"""

import contextlib
import dataclasses
import math
import statistics
import warnings
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState
from pydantic import TypeAdapter

from sweeps.config.search_space import Params
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.problems import Objective
from sweeps.search import pruners
from sweeps.search.next_trials import PendingSetting
from sweeps.search.samplers import distribution_of, encode, excess_of, lies_within, suggest
from sweeps.storage.files import DamagedFile, database_damage, sqlite_url
from sweeps.storage.records import COMPLETE, FAILED, FINALS, PRUNED, SEARCH, UNFINISHED, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder

Storage = optuna.storages.BaseStorage
_RECORD = TypeAdapter(TrialRecord)


def open_storage(path: Path) -> Storage:
    """Creates the file if there is none. `ledger_check` tells whether there should be one."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.storages.RDBStorage(sqlite_url(path))


def read_records(storage: Storage, stage: str) -> list[TrialRecord]:
    if stage not in optuna.get_all_study_names(storage):
        return []
    study = optuna.load_study(study_name=stage, storage=storage)
    amended = study.user_attrs
    return [record for t in study.get_trials(deepcopy=False) for record in _held_by(t, amended)]


class TrialStore:
    """One stage's records. An Optuna trial is one setting, and holds the records of its trainings.

    Optuna lets no one change a trial that has ended, so later news goes into the study instead.
    """

    def __init__(
        self, storage: Storage, stage: str, definition: SweepConfig, objective: Objective
    ) -> None:
        self.stage, self._definition, self._objective = stage, definition, objective
        self._study = optuna.create_study(
            storage=storage,
            study_name=stage,
            direction="minimize" if objective.direction == "min" else "maximize",
            sampler=optuna.samplers.RandomSampler(),  # It is never asked: see `suggest`.
            pruner=pruners.optunas_pruner(definition),
            load_if_exists=True,
        )
        self._storage, self._study_id = storage, storage.get_study_id_from_name(stage)
        self._records: dict[int, TrialRecord] = {}
        self._open: dict[int, tuple[optuna.Trial, tuple[int, ...]]] = {}
        """For each record whose setting Optuna has not been told of: its trial and all in it."""
        self._settings: list[tuple[int, ...]] = []
        """The numbers of each setting's records."""
        self._blank: list[optuna.Trial] = []
        amended = self._study.user_attrs
        for frozen in self._study.get_trials(deepcopy=False):
            records = _held_by(frozen, amended)
            self._records |= {record.number: record for record in records}
            if not records:  # The driver died between asking and recording.
                self._blank.append(optuna.Trial(self._study, self._id_of(frozen.number)))
                continue
            self._settings.append(tuple(record.number for record in records))
            if not frozen.state.is_finished():
                self._hold(optuna.Trial(self._study, self._id_of(frozen.number)), records)

    @property
    def records(self) -> tuple[TrialRecord, ...]:
        return tuple(self._records[number] for number in sorted(self._records))

    def __getitem__(self, number: int) -> TrialRecord:
        return self._records[number]

    @property
    def warnings(self) -> list[str]:
        """Those that hold for the rest of the sweep's life."""
        return self.get_attr("warnings") or []

    def add_warning(self, warning: str) -> None:
        self.set_attr("warnings", list(dict.fromkeys([*self.warnings, warning])))

    def get_attr(self, name: str) -> Any:
        return self._study.user_attrs.get(name)

    def set_attr(self, name: str, value: Any) -> None:
        self._study.set_user_attr(name, value)

    def reopen_failed(self) -> set[int]:
        """Make unfinished again the failures that were not their settings' fault."""
        nothing_worked = self.get_attr("reopen_failed")
        numbers = {
            record.number
            for record in self.records
            if record.state == FAILED
            and not record.dropped
            and (record.machine_fault or (nothing_worked and record.number in self._open))
        }
        for number in numbers:
            self.update(number, state=UNFINISHED, error=None, ended=None, machine_fault=False)
            self.save(number)
        if nothing_worked:
            self.set_attr("reopen_failed", False)
        self.tell_finished()
        return numbers

    def reopen_failed_next_time(self) -> None:
        """For when no trial works: the fault is then not theirs, and they should run again."""
        self.set_attr("reopen_failed", True)

    def add(self, entry: PendingSetting) -> list[TrialRecord]:
        if (setting := entry.setting) is None:
            tried = [[self[number] for number in numbers] for numbers in self._settings]
            setting = suggest(self._definition, self._objective, tried)
        trial = self._blank.pop(0) if self._blank else self._study.ask()
        self._fix(trial, setting)
        self._settings.append(tuple(entry.replicates))
        records = []
        for number, replicate in entry.replicates.items():
            values = setting | replicate
            params = {key: values[key] for key in self._definition.space if key in values}
            record = TrialRecord(number, params, self.stage)
            records.append(dataclasses.replace(record, seed=entry.seed, of_trial=entry.of_trial))
        self._records |= {record.number: record for record in records}
        self._hold(trial, records)
        self.save(records[0].number)
        return records

    def update(self, number: int, **changes: Any) -> TrialRecord:
        """In memory only, until `save`."""
        self._records[number] = dataclasses.replace(self._records[number], **changes)
        return self._records[number]

    def save(self, number: int) -> None:
        if number not in self._open:
            self._study.set_user_attr(f"record {number}", _as_json(self[number]))
            return
        trial, numbers = self._open[number]
        if len(numbers) == 1:
            trial.set_user_attr("record", _as_json(self[number]))
        else:
            trial.set_user_attr("replicates", [_as_json(self[each]) for each in numbers])

    def replace_record(self, record: TrialRecord) -> None:
        self._records[record.number] = record
        self.save(record.number)

    def report_and_prune(self, number: int, since_evaluations: int) -> list[int]:
        """The trials to stop, now that this one's curve has grown beyond so many marks."""
        record, config = self[number], self._definition.config
        if not (record.curve and (trial := self._alone(number))):
            return []
        # Optuna's pruners know no constraints. They stop NaN, and compare no one with it.
        told = math.nan if record.disqualified else record.curve[-1]
        with warnings.catch_warnings(action="ignore"):  # A resumed trial may repeat one.
            for mark in range(since_evaluations + 1, len(record.curve) + 1):
                trial.report(told, pruners.step_of(mark, config))
        if self.stage != SEARCH:
            return []
        # Optuna's pruners would compare with the wrong scores, which its study cannot forget.
        is_misled = any(each.rescored for each in self.records) and config.search.pruner != "none"
        if config.search.pruner == pruners.UNLIKELY or is_misled:
            behind = pruners.unlikely_to_win(self.records, self._objective)
        else:
            behind = [record] if trial.should_prune() else []
        return [each.number for each in behind if pruners.may_be_pruned(self._definition, each)]

    def tell_finished(self) -> None:
        """Tell Optuna of each setting whose trainings have all ended, with their mean."""
        # Optuna cannot reopen a trial, so failures are held back while they may be tried again.
        if not any(record.state in (COMPLETE, PRUNED) for record in self._records.values()):
            return
        for trial, numbers in dict.fromkeys(self._open.values()):
            records = [self[number] for number in numbers]
            if not any(record.state == UNFINISHED or record.machine_fault for record in records):
                self._tell(trial, records)
                for number in numbers:
                    del self._open[number]

    def _tell(self, trial: optuna.Trial, records: list[TrialRecord]) -> None:
        # Optuna's plots drop any key that one complete trial lacks.
        is_outside = not lies_within(self._definition.searched, setting_of(records[0].params))
        if is_outside or any(record.state == FAILED for record in records):
            self._study.tell(trial, state=TrialState.FAIL)
            return
        with warnings.catch_warnings(action="ignore"):  # A driver may have died just after this.
            for measure, excess in excess_of(records, self._objective).items():
                trial.set_constraint(measure, excess)
        if any(record.state == PRUNED for record in records):
            self._study.tell(trial, state=TrialState.PRUNED)
        else:
            self._study.tell(trial, statistics.fmean(record.objective or 0.0 for record in records))

    def _id_of(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, number)

    def _hold(self, trial: optuna.Trial, records: list[TrialRecord]) -> None:
        numbers = tuple(record.number for record in records)
        self._open |= dict.fromkeys(numbers, (trial, numbers))

    def _alone(self, number: int) -> optuna.Trial | None:
        """The record's Optuna trial, if that is open and holds no other."""
        trial, numbers = self._open.get(number, (None, ()))
        return trial if len(numbers) == 1 else None

    def _fix(self, trial: optuna.Trial, setting: Params) -> None:
        for key, dimension in self._definition.searched.items():
            if key in setting and setting[key] in dimension:
                distribution = distribution_of(dimension)
                inner = distribution.to_internal_repr(encode(setting[key]))
                if key not in trial.params:
                    self._storage.set_trial_param(
                        self._id_of(trial.number), key, inner, distribution
                    )


def _held_by(trial: FrozenTrial, amended: dict[str, Any]) -> list[TrialRecord]:
    attributes = trial.user_attrs
    held = [attributes["record"]] if "record" in attributes else attributes.get("replicates", [])
    latest = (amended.get(f"record {fields['number']}", fields) for fields in held)
    return [_RECORD.validate_python({**fields, "running": False}) for fields in latest]


def _as_json(record: TrialRecord) -> dict[str, Any]:
    return _RECORD.dump_python(record, mode="json")


_WAY_OUT = (
    "Restore it from a copy, or start afresh: remove that folder, or choose another name. "
    "result.json and policy/ are as they were."
)
_SHOWN = 5


def open_verified_storage(folder: RunFolder) -> Storage | None:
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
            raise DamagedFile(f"{folder.path} holds results, but ledger.db is gone. {_WAY_OUT}")
        return None
    if damage := database_damage(folder.ledger):
        raise DamagedFile(f"{folder.ledger} is damaged: {damage}. {_WAY_OUT}")
    if (on_disk or published) and not folder.ledger.stat().st_size:
        raise DamagedFile(f"{folder.path} holds results, but ledger.db is empty. {_WAY_OUT}")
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
        raise DamagedFile(
            f"{folder.ledger} is older than the rest of its folder: it does not know how {shown} "
            f"went. {_WAY_OUT} To go on from this ledger, remove result.json and those "
            f"{len(names)} folder(s); they are then trained again."
        )
    return storage


def all_records(storage: Storage) -> list[TrialRecord]:
    return [*read_records(storage, SEARCH), *read_records(storage, FINALS)]


def _published(folder: RunFolder) -> tuple[TrialRecord, ...]:
    with contextlib.suppress(FileNotFoundError, DamagedFile):
        return Result.load(folder.result).records
    return ()
