"""Writing the files with which a user can run the baselines as the sweep did."""

import contextlib

from sweeps.evaluation.sweep_state import Account
from sweeps.problems import Problem
from sweeps.storage.files import Damaged, write_bytes
from sweeps.storage.run_folder import RunFolder
from sweeps.store.rival_files import RivalFile


def write_rivals(account: Account, problem: Problem, folder: RunFolder) -> None:
    for entrant in account.rivals.entrants:
        if (knobs := problem.knobs.get(entrant.name)) is None:
            continue
        path, tuned, rules = (
            folder.rival(entrant.name),
            entrant.contender.tuned,
            entrant.rules.values,
        )
        programs = folder.path / knobs.programs_file if knobs.programs_file else None
        with contextlib.suppress(FileNotFoundError, Damaged):
            held = RivalFile.load(path)
            if (held.tuned, held.rules) == (tuned, rules) and (programs or path).exists():
                continue
        delivery = problem.configured(entrant.config.scenario).tuned(tuned).deliver(entrant.name)
        if programs and delivery.programs:
            write_bytes(programs, delivery.programs)
        RivalFile(entrant.name, tuned, rules, delivery.details).save(path)
