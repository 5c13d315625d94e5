"""This module times SUMO alone, by replaying the commands that some work gave it."""

import contextlib
import time

from traffic_env.simulator import import_libsumo


class Tape:
    """A Tape records the commands to libsumo in parts, and times SUMO alone on each part."""

    def __init__(self):
        self._sumo = import_libsumo()
        self._parts = [[]]

    @contextlib.contextmanager
    def recording(self):
        """Record the commands to libsumo for the length of a `with` block."""
        sumo = self._sumo
        timed = [(sumo, name) for name in ("start", "close", "simulationStep")]
        commands = (
            "trafficlight_setRedYellowGreenState",
            "vehicle_setSpeed",
            "vehicle_setLaneChangeMode",
        )
        places = [*timed, *((sumo._libsumo, name) for name in commands)]
        originals = [getattr(*place) for place in places]
        for place, original in zip(places, originals, strict=True):
            setattr(*place, self._recorder(original, place in timed))
        yield
        for place, original in zip(places, originals, strict=True):
            setattr(*place, original)
        sumo.close()

    def end_part(self):
        """End the current part of the recording, and begin the next."""
        self._parts.append([])

    def play(self):
        """Replay the next part, and return SUMO's CPU and wall seconds.

        Only starting, stepping and closing SUMO are timed, and not passing on the other commands.
        """
        cpu_s = wall_s = 0.0
        for function, arguments, timed in self._parts.pop(0):
            if timed:
                cpu_s, wall_s = cpu_s - time.process_time(), wall_s - time.perf_counter()
                function(*arguments)
                wall_s, cpu_s = wall_s + time.perf_counter(), cpu_s + time.process_time()
            else:
                # libsumo does not always repeat itself exactly, so a car may have left already.
                with contextlib.suppress(self._sumo.TraCIException):
                    function(*arguments)
        return cpu_s, wall_s

    def _recorder(self, function, timed):
        def record(*arguments):
            self._parts[-1].append((function, arguments, timed))
            return function(*arguments)

        return record
