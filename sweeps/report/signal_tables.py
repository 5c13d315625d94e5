"""The report's tables about the lights: the retimed plan, and the use of each light's phases."""

import contextlib
from collections.abc import Iterable
from typing import Any

from sweeps.storage.files import Damaged, read_json
from sweeps.storage.run_folder import RunFolder
from sweeps.store.rival_files import RivalFile

Rows = list[list[str]]


def timings(folder: RunFolder) -> Rows:
    """Each light before and after its retiming, under a row of headings."""
    rows = [["Light", "Plan", "Cycle, s", "Offset, s", "Greens, s"]]
    with contextlib.suppress(FileNotFoundError, Damaged):
        for light in RivalFile.load(folder.rival("retimed")).details["lights"]:
            for name, plan in ((light["id"], "before"), ("", "after")):
                cycle_s, offset_s, greens_s = map(
                    light[plan].get, ("cycle_s", "offset_s", "greens_s")
                )
                rows.append([name, plan, f"{cycle_s:g}", f"{offset_s:g}", _joined(greens_s, "g")])
    return rows if rows[1:] else []


def are_unchanged(timings: Rows) -> bool:
    return [row[2:] for row in timings[1::2]] == [row[2:] for row in timings[2::2]]


def phase_use(folder: RunFolder) -> Rows:
    rows = [["Light", "Control", "Time in each green", "Turns of each", "Out of order", "Cycle, s"]]
    with contextlib.suppress(FileNotFoundError, Damaged):
        by_light: dict[str, Rows] = {}
        for control, lights in read_json(folder.roads).get("lights", {}).items():
            for use in lights:
                by_light.setdefault(use["id"], []).append([control, *_cells(use)])
        for id_, controls in by_light.items():
            rows += [["" if index else id_, *cells] for index, cells in enumerate(controls)]
    return rows if rows[1:] else []


def _cells(use: dict[str, Any]) -> list[str]:
    cycle = "{1:g} ({0:g} to {2:g})".format(*use["cycle_s"]) if use["cycle_s"] else "-"
    return [
        _joined(use["shares"], ".0%"),
        _joined(use["turns"], "d"),
        f"{use['out_of_order']} of {use['switches']}",
        cycle,
    ]


def _joined(numbers: Iterable[float], form: str) -> str:
    return " / ".join(format(number, form) for number in numbers)
