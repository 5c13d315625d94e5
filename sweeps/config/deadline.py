"""Reading `budget.deadline`."""

import contextlib
import re
from datetime import datetime, timedelta

from sweeps.errors import BadInput

_UNITS_S = {"min": 60, "m": 60, "h": 3600, "d": 86400}


def due(written: str, now: datetime) -> datetime:
    """Return the moment that it names, on this machine's clock. A time of day is the next such."""
    with contextlib.suppress(ValueError, OverflowError):
        if span := re.fullmatch(r"([\d.]+) ?(min|m|h|d)", written):
            return _on_the_clock(now + timedelta(seconds=float(span[1]) * _UNITS_S[span[2]]))
        if clock := re.fullmatch(r"(\d\d?):(\d\d)", written):
            today = now.replace(hour=int(clock[1]), minute=int(clock[2]), second=0, microsecond=0)
            return today if today > now else today + timedelta(days=1)
        return _on_the_clock(datetime.fromisoformat(written))
    raise BadInput(
        f"budget.deadline is {written!r}. Write a time of day such as 07:30, a span such as 90min "
        "or 8h, or a date and time such as 2027-01-31T07:30. In a YAML file, put it in quotes."
    )


def _on_the_clock(moment: datetime) -> datetime:
    """Return the moment in local time. Raises for a year that the clock cannot hold."""
    return datetime.fromtimestamp(moment.timestamp())
