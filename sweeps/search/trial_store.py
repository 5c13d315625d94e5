"""This module stores trial records in the ledger, the Optuna database `ledger.db`.

The ledger is the only record of which trials exist and how they ended. It holds one Optuna study
for the search and one for the finals. `TrialStore` reads and writes a study, and
`open_verified_storage` first checks that the ledger is intact and agrees with its run folder.
"""

import contextlib
import dataclasses
import math
import warnings
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState
from pydantic import TypeAdapter

from sweeps.config.search_space import Params
from sweeps.config.sweep_config import SweepConfig, setting_of
from sweeps.problems import Objective
from sweeps.search import observations, pruners, samplers
from sweeps.search.memo import Memo
from sweeps.search.next_trials import PendingSetting
from sweeps.storage.files import DamagedFile, database_damage, sqlite_url
from sweeps.storage.records import COMPLETE, FAILED, FINALS, PRUNED, SEARCH, UNFINISHED, TrialRecord
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder

Storage = optuna.storages.BaseStorage
_RECORD_ADAPTER = TypeAdapter(TrialRecord)
_HOW_TO_RECOVER = (
    "Restore it from a copy, or start afresh: remove that folder, or choose another name. "
    "result.json and policy/ are as they were."
)
_MAX_RUNS_LISTED = 5


class TrialStore:
    """A TrialStore keeps the trial records of one stage, search or finals, in an Optuna study.

    An Optuna trial stands for one setting, and its user attributes hold the records of that
    setting's training runs. Optuna does not let a finished trial change, so later changes to a
    record go into the study's user attributes.
    """

    def __init__(
        self, storage: Storage, stage: str, definition: SweepConfig, objective: Objective
    ) -> None:
        self.stage, self._definition, self._objective = stage, definition, objective
        self._study = optuna.create_study(
            storage=storage,
            study_name=stage,
            directions=["minimize" if e.direction == "min" else "maximize" for e in objective.each],
            sampler=optuna.samplers.RandomSampler(),  # Unused: `suggest` chooses the settings.
            pruner=pruners.create_optuna_pruner(definition),
            load_if_exists=True,
        )
        self._storage, self._study_id = storage, storage.get_study_id_from_name(stage)
        self._records: dict[int, TrialRecord] = {}
        self._in_order: tuple[TrialRecord, ...] | None = None
        self._memo = Memo()
        self._open: dict[int, tuple[optuna.Trial, tuple[int, ...]]] = {}
        """By record number, the unfinished Optuna trial and the numbers of all its records."""
        self._settings: list[tuple[int, ...]] = []
        """The numbers of each setting's records."""
        self._blank: list[optuna.Trial] = []
        """Optuna trials that hold no record yet, which `add` uses first."""
        study_attrs = self._study.user_attrs
        for frozen in self._study.get_trials(deepcopy=False):
            records = _records_in(frozen, study_attrs)
            self._records |= {record.number: record for record in records}
            if not records:  # The driver died between `Study.ask` and saving the record.
                self._blank.append(optuna.Trial(self._study, self._trial_id(frozen.number)))
                continue
            self._settings.append(tuple(record.number for record in records))
            if not frozen.state.is_finished():
                self._keep_open(optuna.Trial(self._study, self._trial_id(frozen.number)), records)

    @property
    def records(self) -> tuple[TrialRecord, ...]:
        """Return the record of each training run in this store's stage, ordered by number."""
        if self._in_order is None:
            self._in_order = tuple(map(self._records.__getitem__, sorted(self._records)))
        return self._in_order

    def __getitem__(self, number: int) -> TrialRecord:
        return self._records[number]

    @property
    def warnings(self) -> list[str]:
        """Return the stored warnings, which apply for the rest of the sweep's life."""
        return self.get_attr("warnings") or []

    def add_warning(self, warning: str) -> None:
        """Store a warning in the ledger, unless the same warning is already there."""
        self.set_attr("warnings", list(dict.fromkeys([*self.warnings, warning])))

    def get_attr(self, name: str) -> Any:
        """Return one of the study's user attributes, or None if it is not set."""
        return self._study.user_attrs.get(name)

    def set_attr(self, name: str, value: Any) -> None:
        """Store a JSON-serialisable value as one of the study's user attributes."""
        self._study.set_user_attr(name, value)

    def reopen_failed(self) -> set[int]:
        """Mark runs that failed by a machine's fault as unfinished, and return their trial numbers.

        After `reopen_failed_next_time`, other failed runs are reopened too, if their Optuna trial
        has not finished. Runs that the user dropped stay failed.
        """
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
        """Make the next call of `reopen_failed` reopen failed trials whatever their error.

        This is for a sweep in which no trial works, since the cause is then not in the settings.
        """
        self.set_attr("reopen_failed", True)

    def add(self, pending: PendingSetting) -> list[TrialRecord]:
        """Add a setting to the study, and return a new record for each of its training runs.

        If `pending` gives no values, the sampler chooses them.
        """
        if (setting := pending.setting) is None:
            tried = [[self._records[number] for number in numbers] for numbers in self._settings]
            setting = samplers.suggest(self._definition, self._objective, tried, self._memo)
        trial = self._blank.pop(0) if self._blank else self._study.ask()
        self._set_params(trial, setting)
        self._settings.append(tuple(pending.replicates))
        records = []
        for number, replicate in pending.replicates.items():
            values = setting | replicate
            params = {key: values[key] for key in self._definition.space if key in values}
            seed, of_trial = pending.seed, pending.of_trial
            records.append(TrialRecord(number, params, self.stage, seed=seed, of_trial=of_trial))
        for record in records:
            self._keep(record)
        self._keep_open(trial, records)
        self.save(records[0].number)
        return records

    def update(self, number: int, **changes: Any) -> TrialRecord:
        """Change fields of a record in memory, and return the new record. `save` stores it."""
        self._keep(dataclasses.replace(self._records[number], **changes))
        return self._records[number]

    def save(self, number: int) -> None:
        """Write the in-memory record of the training run `number` to the Optuna database."""
        if number not in self._open:
            self._study.set_user_attr(f"record {number}", _as_json(self[number]))
            return
        trial, numbers = self._open[number]
        if len(numbers) == 1:
            trial.set_user_attr("record", _as_json(self[number]))
        else:
            trial.set_user_attr("replicates", [_as_json(self[each]) for each in numbers])

    def replace_record(self, record: TrialRecord) -> None:
        """Replace the record that has the same number, and write the new one to the ledger."""
        self._keep(record)
        self.save(record.number)

    def report_and_prune(self, number: int, since_evaluations: int) -> list[int]:
        """Report a trial's new score to Optuna, and return the numbers of the trials to prune.

        `since_evaluations` is how many of the trial's evaluations were reported before. The pruner
        `unlikely` may also return other trials than the one that reported.
        """
        record, config = self[number], self._definition.config
        if not (record.curve and (trial := self._unshared_trial(number))):
            return []
        # Optuna's pruners ignore constraints, but they prune a NaN and compare no trial with it.
        value = math.nan if record.disqualified else record.curve[-1]
        evaluations = range(since_evaluations + 1, len(record.curve) + 1)
        with warnings.catch_warnings(action="ignore"):  # A resumed trial may repeat a step.
            for evaluation in () if self._objective.others else evaluations:  # Optuna takes one.
                trial.report(value, pruners.optuna_step(evaluation, config))
        if self.stage != SEARCH:
            return []
        # After rescoring, Optuna's pruners would still use the old scores, which a study cannot
        # forget. The pruner `unlikely` then takes their place.
        pruner = config.search.pruner
        if pruner == pruners.UNLIKELY or (
            pruner != "none" and any(each.rescored for each in self.records)
        ):
            behind = pruners.unlikely_to_win(self.records, self._objective)
        else:
            behind = [record] if trial.should_prune() else []
        pruned = [each.number for each in behind if pruners.may_be_pruned(self._definition, each)]
        # Fine-tuning needs only the best weights, so not even the defaults have to run to the end.
        stops_harm = self._definition.finetunes and pruner != "none"
        if stops_harm and pruners.does_harm(record, self._objective):
            pruned.append(number)
        return pruned

    def tell_finished(self) -> None:
        """Tell Optuna the result of each setting whose training runs have all ended."""
        # Optuna cannot reopen a trial, so failures are held back while they may be tried again.
        if not any(record.state in (COMPLETE, PRUNED) for record in self._records.values()):
            return
        for trial, numbers in dict.fromkeys(self._open.values()):
            records = [self[number] for number in numbers]
            if not any(record.state == UNFINISHED or record.machine_fault for record in records):
                self._tell(trial, records)
                for number in numbers:
                    del self._open[number]

    def _keep(self, record: TrialRecord) -> None:
        """Put a new or changed record into memory."""
        self._records[record.number], self._in_order = record, None

    def _tell(self, trial: optuna.Trial, records: list[TrialRecord]) -> None:
        """Finish an Optuna trial as failed, as pruned, or with the mean score of its records."""
        # Optuna's plots drop any key that one complete trial lacks.
        setting = setting_of(records[0].params)
        is_outside = not observations.lies_within(self._definition.searched, setting)
        if is_outside or any(record.state == FAILED for record in records):
            self._study.tell(trial, state=TrialState.FAIL)
            return
        with warnings.catch_warnings(action="ignore"):  # A driver that died may have set these.
            violations = observations.constraint_violations(records, self._objective)
            for measure, violation in violations.items():
                trial.set_constraint(measure, violation)
        if any(record.state == PRUNED for record in records):
            self._study.tell(trial, state=TrialState.PRUNED)
        else:
            self._study.tell(trial, observations.mean_values(records, self._objective))

    def _trial_id(self, number: int) -> int:
        return self._storage.get_trial_id_from_study_id_trial_number(self._study_id, number)

    def _keep_open(self, trial: optuna.Trial, records: list[TrialRecord]) -> None:
        """Remember that these records belong to an Optuna trial that has not finished."""
        numbers = tuple(record.number for record in records)
        self._open |= dict.fromkeys(numbers, (trial, numbers))

    def _unshared_trial(self, number: int) -> optuna.Trial | None:
        """Return the unfinished Optuna trial that holds only the training run `number`.

        Return None if the run's Optuna trial has finished, or also holds runs with other seeds.
        """
        trial, numbers = self._open.get(number, (None, ()))
        return trial if len(numbers) == 1 else None

    def _set_params(self, trial: optuna.Trial, setting: Params) -> None:
        """Store a setting's values as an Optuna trial's params, except any outside the space."""
        for key, dimension in self._definition.searched.items():
            if key in setting and setting[key] in dimension:
                distribution = samplers.distribution_of(dimension)
                internal = distribution.to_internal_repr(samplers.encode(setting[key]))
                if key not in trial.params:
                    trial_id = self._trial_id(trial.number)
                    self._storage.set_trial_param(trial_id, key, internal, distribution)


def open_verified_storage(folder: RunFolder) -> Storage | None:
    """Check and open a run folder's ledger, or return None if no sweep has begun in the folder.

    Raises:
        DamagedFile: The ledger is missing, damaged, or older than the results beside it. Going on
            would give new trials the numbers of existing ones.
    """
    on_disk = {
        (stage, int(path.name))
        for stage in (SEARCH, FINALS)
        for path in (folder.path / stage).glob("*")
        if path.name.isdecimal()
    }
    in_result = _records_in_result(folder)
    if not folder.ledger.exists():
        if on_disk or in_result or folder.scores.exists():
            raise DamagedFile(
                f"{folder.path} holds results, but ledger.db is gone. {_HOW_TO_RECOVER}"
            )
        return None
    if damage := database_damage(folder.ledger):
        raise DamagedFile(f"{folder.ledger} is damaged: {damage}. {_HOW_TO_RECOVER}")
    if (on_disk or in_result) and not folder.ledger.stat().st_size:
        raise DamagedFile(f"{folder.path} holds results, but ledger.db is empty. {_HOW_TO_RECOVER}")
    storage = open_storage(folder.ledger)
    known = {(r.stage, r.number): r for r in all_records(storage)}
    missing = on_disk - known.keys()
    missing |= {
        key
        for record in in_result
        if (key := (record.stage, record.number)) not in known
        or (record.state in (COMPLETE, PRUNED) and known[key].ended != record.ended)
    }
    if missing:
        names = [f"{stage}/{number}" for stage, number in sorted(missing)]
        shown = ", ".join(names[:_MAX_RUNS_LISTED]) + (", …" if names[_MAX_RUNS_LISTED:] else "")
        raise DamagedFile(
            f"{folder.ledger} is older than the rest of its folder: it does not know how {shown} "
            f"went. {_HOW_TO_RECOVER} To go on from this ledger, remove result.json and those "
            f"{len(names)} folder(s); they are then trained again."
        )
    return storage


def open_storage(path: Path) -> Storage:
    """Open the SQLite ledger at `path`, and create the file if there is none.

    For an existing run folder use `open_verified_storage`, which notices a missing ledger.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    return optuna.storages.RDBStorage(sqlite_url(path))


def read_records(storage: Storage, stage: str) -> list[TrialRecord]:
    """Return the trial records of one stage, `SEARCH` or `FINALS`, without changing the ledger."""
    if stage not in optuna.get_all_study_names(storage):
        return []
    study = optuna.load_study(study_name=stage, storage=storage)
    study_attrs, trials = study.user_attrs, study.get_trials(deepcopy=False)
    return [record for trial in trials for record in _records_in(trial, study_attrs)]


def all_records(storage: Storage) -> list[TrialRecord]:
    """Return the trial records of the search, followed by those of the finals."""
    return [*read_records(storage, SEARCH), *read_records(storage, FINALS)]


def _records_in(trial: FrozenTrial, study_attrs: dict[str, Any]) -> list[TrialRecord]:
    """Return the latest version of each training run's record that an Optuna trial holds.

    A record that changed after the trial finished is read from `study_attrs`, the study's user
    attributes.
    """
    attributes = trial.user_attrs
    stored = [attributes["record"]] if "record" in attributes else attributes.get("replicates", [])
    latest = (study_attrs.get(f"record {fields['number']}", fields) for fields in stored)
    return [_RECORD_ADAPTER.validate_python({**fields, "running": False}) for fields in latest]


def _as_json(record: TrialRecord) -> dict[str, Any]:
    return _RECORD_ADAPTER.dump_python(record, mode="json")


def _records_in_result(folder: RunFolder) -> tuple[TrialRecord, ...]:
    """Return the records in result.json, or none if that file is missing or damaged."""
    with contextlib.suppress(FileNotFoundError, DamagedFile):
        return Result.load(folder.result).records
    return ()
