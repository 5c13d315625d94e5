"""Dropping a trial, or running it again. Asking twice does it once."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from sweeps.driver.extends import entry_of
from sweeps.errors import BadInput
from sweeps.search.trial_store import Ledger
from sweeps.storage.records import FAILED
from sweeps.storage.result import Result
from sweeps.storage.run_folder import RunFolder


class Retractions(NamedTuple):
    """Numbers of the search's trials."""

    drop: Sequence[int] = ()
    rerun: Sequence[int] = ()

    def require_in(self, folder: RunFolder) -> None:
        if not (numbers := {*self.drop, *self.rerun}):
            return
        if not folder.result.exists():
            raise BadInput(
                f"There is no sweep in {folder.path} yet. Add --drop or --rerun to the very "
                "command that ran it."
            )
        trials = Result.load(folder.result).trials
        if unknown := numbers - {trial.number for trial in trials}:
            raise BadInput(
                f"{folder.path.name} has no trial {min(unknown)}. It has {len(trials)}, numbered "
                "from 0."
            )
        if not self.rerun and all(t.state == FAILED or t.number in numbers for t in trials):
            raise BadInput("That would leave no trial. Run the sweep under another name instead.")


def retract(ledger: Ledger, retractions: Retractions) -> None:
    """A rerun is a further trial, since neither Optuna nor MLflow lets an ended one change."""
    for number in retractions.drop:
        if not ledger[number].dropped:
            _drop(ledger, number, None)
    for number in retractions.rerun:
        record = ledger[number]
        if (again := record.again_as) is None:
            _drop(ledger, number, again := ledger.records[-1].number + 1)
        if again > ledger.records[-1].number:
            ledger.add(entry_of([dataclasses.replace(record, number=again)]))
    ledger.tell_finished()


def _drop(ledger: Ledger, number: int, again_as: int | None) -> None:
    ledger.update(
        number,
        state=FAILED,
        objective=None,
        error="Dropped." if again_as is None else f"Run again as trial {again_as}.",
        machine_fault=False,
        dropped=True,
        again_as=again_as,
    )
    ledger.save(number)
