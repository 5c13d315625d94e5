"""This module runs SUMO: in this process with libsumo where possible, and otherwise over TraCI."""

import contextlib
import dataclasses
import io
import math
import re
import socket
import subprocess
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Literal, NamedTuple

from traffic_env import binaries
from traffic_env.errors import ScenarioError
from traffic_env.scenario import Scenario
from traffic_env.scenario.corrections import apply_corrections
from traffic_env.scratch import Scratch
from traffic_env.trips import Measures, read_measures

Backend = Literal["auto", "libsumo", "traci", "gui"]
ProgressCallback = Callable[[float], bool]
"""Receives the fraction of an episode that is done, and returns whether to go on."""
MAX_SEED = 2**31 - 1

# Schema validation would look schemas up on the web where it finds no local one.
_COMMON_OPTIONS = [
    *("--no-step-log", "--xml-validation", "never"),
    *("--xml-validation.net", "never", "--xml-validation.routes", "never"),
]
_PORTS_TO_TRY = 3
_EXIT_TIMEOUT_S = 10.0
_SHOWN_LINES = 8
_PROGRESS_STEPS = 60
_LOST_DEMAND = re.compile(
    "sorted by departure time|[Nn]o (valid )?route|not be able to depart|not allowed to depart"
    "|Invalid depart|Departure speed .* too high|No connection found|is not known|[Ss]kipping"
)
"""Matches SUMO's messages about a traveller who does not make the trip that the files ask for."""


class _Watcher(NamedTuple):
    """A _Watcher holds the arguments of `watched`."""

    on_second: Callable[[Any], None] | None
    backend: Backend
    options: Sequence[str]


_WATCHER = ContextVar[_Watcher | None]("watcher", default=None)


@contextlib.contextmanager
def watched(
    on_second: Callable[[Any], None] | None = None,
    backend: Backend = "auto",
    options: Sequence[str] = (),
) -> Iterator[None]:
    """Record or show the measured episode that starts within the block, whatever controls it.

    So the code that scores a controller also serves to draw it. `on_second` is called with the
    TraCI interface after each simulated second. `backend` replaces the simulator's own, and
    `options` are added to SUMO's command line.
    """
    token = _WATCHER.set(_Watcher(on_second, backend, options))
    try:
        yield
    finally:
        _WATCHER.reset(token)


class SimulatorDied(RuntimeError):
    """SimulatorDied reports that the SUMO process ended without naming a fault in the scenario."""


class _ErrorTranslator:
    """An _ErrorTranslator is a context that replaces TraCI's bare errors with clearer ones.

    It is a class because it is entered several times a step, and a generator would be slow.
    """

    def __init__(self, translate: Callable[[BaseException], Exception]) -> None:
        self._translate = translate

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error and (isinstance(error, ConnectionError) or "TraCI" in type(error).__name__):
            raise self._translate(error) from None


class Simulator:
    """A Simulator runs episodes of one scenario, one after another, in a private folder.

    libsumo can hold only one simulation in a process. So the backend `auto` gives libsumo to the
    first simulator that starts, and TraCI to the others.
    """

    _libsumo_owner: "weakref.ref[Simulator] | None" = None

    def __init__(self, scenario: Scenario, backend: Backend = "auto") -> None:
        self.scenario = scenario
        self.sumo: Any = None
        """The TraCI interface (libsumo or a connection) while an episode runs, else None."""
        self.wall_time_s = 0.0
        self.on_second: Callable[[Any], None] | None = None
        """If set, this is called with the TraCI interface after each simulated second."""
        self._backend = backend
        self._scratch = Scratch()
        self._write_files(scenario.begin_s)
        self._co2 = False
        self._error_log = self._scratch.path / "errors.log"
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Simulator":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(
        self,
        seed: int,
        *,
        measure: bool = False,
        co2: bool = False,
        warn: bool = False,
        options: Sequence[str] = (),
        start_s: float | None = None,
    ) -> None:
        """Begin an episode.

        Args:
            seed: SUMO's `--seed`.
            measure: Whether to write the outputs from which `finish` reads the measures.
            co2: Whether to measure emissions and fuel too.
            warn: Whether to log SUMO's warnings, for `warnings` and `lost_demand_messages`.
            options: Further command-line options for SUMO.
            start_s: The time at which the episode begins. SUMO skips to that time if this leaves
                the later demand unchanged. Otherwise it runs the scenario's own programs up to that
                time.
        """
        started, scenario = time.perf_counter(), self.scenario
        self.stop()
        if measure and (watcher := _WATCHER.get()):
            self.on_second, self._backend = watcher.on_second, watcher.backend
            options = [*options, *watcher.options]
        start_s = scenario.begin_s if start_s is None else start_s
        begin_s = start_s if scenario.starts_anywhere else scenario.begin_s
        if begin_s != self._files_begin_s:
            self._write_files(begin_s)
        self._co2, self._due_from_s = co2, start_s if start_s > begin_s else -math.inf
        folder = self._scratch.path
        arguments = ["-c", str(self._config), "--seed", str(seed), *_COMMON_OPTIONS, *options]
        if not warn:
            arguments.append("--no-warnings")
        if measure:
            arguments += ["--tripinfo-output", str(folder / "trips.xml")]
            arguments += [
                "--tripinfo-output.write-unfinished",
                "--tripinfo-output.write-undeparted",
            ]
            arguments += ["--statistic-output", str(folder / "statistics.xml")]
        if co2:
            arguments += ["--device.emissions.probability", "1"]
        self._error_log.unlink(missing_ok=True)
        with _ErrorTranslator(self._translate):
            if self._claim_libsumo():
                self.sumo = import_libsumo()
                self.sumo.start(["sumo", *arguments, "--error-log", str(self._error_log)])
            else:
                self._connect(arguments)
        self.wall_time_s += time.perf_counter() - started
        if start_s > begin_s:
            self.advance(start_s)

    def advance(self, time_s: float) -> None:
        """Simulate up to the time `time_s`."""
        started = time.perf_counter()
        if self.on_second is None:
            self._step_to(time_s)
        else:
            self._step_by_seconds(time_s, self.on_second)
        self.wall_time_s += time.perf_counter() - started

    def run_to_end(self, on_progress: ProgressCallback | None = None) -> float:
        """Simulate to the scenario's end, and return the time reached.

        The run stops early if `on_progress` returns False, but not before some traffic has been
        seen.
        """
        begin_s, end_s = self.scenario.begin_s, self.scenario.end_s
        now_s, has_traffic = begin_s, False
        while on_progress and (now_s := now_s + _PROGRESS_STEPS * self.scenario.step_s) < end_s:
            self.advance(now_s)
            with self.translate_errors():
                has_traffic = has_traffic or self.sumo.vehicle.getIDCount() > 0
            if not on_progress((now_s - begin_s) / (end_s - begin_s)) and has_traffic:
                return now_s
        self.advance(end_s)
        return end_s

    def finish(self) -> Measures:
        """End an episode that was started with `measure`, and return its measures."""
        with self.translate_errors():
            end_s = self.sumo.simulation.getTime()
            pending = set(self.sumo.simulation.getPendingVehicles())
            classes = self.vehicle_classes()
        self.stop()  # SUMO writes the unfinished trips as it closes.
        folder = self._scratch.path
        measures = read_measures(
            folder / "trips.xml",
            folder / "statistics.xml",
            end_s,
            pending,
            classes,
            self._due_from_s,
            self.scenario.contents.calibrators,
            self.scenario.contents.on_board,
        )
        if not self._co2:  # The scenario's own devices may cover only some vehicles.
            measures = dataclasses.replace(measures, co2_kg=None, fuel_kg=None)
        if not measures.vehicles + measures.walkers:
            raise ScenarioError(
                f"{self.scenario.source} has no demand from {self.scenario.begin_s:.10g} s to "
                f"{self.scenario.end_s:.10g} s. Check its route files, or set a begin and an end "
                "that cover the departures."
            )
        return measures

    def vehicle_classes(self) -> dict[str, str]:
        """Return the vehicle class of each vehicle type."""
        types = self.sumo.vehicletype
        return {id_: types.getVehicleClass(id_) for id_ in types.getIDList()}

    def warnings(self) -> list[str]:
        """Return SUMO's warnings so far. The episode must have been started with `warn`."""
        lines = self._error_log.read_text(errors="replace").splitlines()
        return [line.removeprefix("Warning: ") for line in lines if line.startswith("Warning: ")]

    def lost_demand_messages(self) -> list[str]:
        """Return SUMO's messages about trips that it left out.

        The episode must have been started with `warn`.
        """
        lines = self._error_log.read_text(errors="replace").splitlines()
        messages = (line.partition(": ")[2] for line in lines if _LOST_DEMAND.search(line))
        return [self.scenario.with_user_paths(line, self._scratch.path) for line in messages]

    def stop(self) -> None:
        """End the running episode, if there is one. The simulator can then start another."""
        sumo, self.sumo = self.sumo, None
        process, self._process = self._process, None
        if sumo is not None:
            with contextlib.suppress(Exception):  # SUMO may have failed or died already.
                sumo.close()
        if process is not None:
            process.kill()
            process.wait()

    def close(self) -> None:
        """End the episode, release libsumo and remove the private folder."""
        self.stop()
        if self._owner() is self:
            Simulator._libsumo_owner = None
        self._scratch.remove()

    def _write_files(self, begin_s: float) -> None:
        self._config = apply_corrections(self.scenario, begin_s).write(self._scratch.path)
        self._files_begin_s = begin_s

    def _step_to(self, time_s: float) -> None:
        with _ErrorTranslator(self._translate):
            self.sumo.simulationStep(time_s)

    def _step_by_seconds(self, time_s: float, on_second: Callable[[Any], None]) -> None:
        with self.translate_errors():
            while (now_s := self.sumo.simulation.getTime()) < round(time_s, 3):
                self._step_to(min(time_s, now_s // 1 + 1))
                if self.sumo.simulation.getTime() // 1 > now_s // 1:
                    on_second(self.sumo)

    @staticmethod
    def _owner() -> "Simulator | None":
        return Simulator._libsumo_owner() if Simulator._libsumo_owner else None

    def _claim_libsumo(self) -> bool:
        if self._backend in ("auto", "libsumo") and self._owner() is None:
            Simulator._libsumo_owner = weakref.ref(self)
        if self._backend == "libsumo" and self._owner() is not self:
            raise RuntimeError(
                "libsumo can run only one simulation in a process, and another environment is "
                "using it. Close that environment, or pass backend='auto'."
            )
        return self._owner() is self

    def _connect(self, arguments: list[str]) -> None:
        """Start SUMO and connect to it, trying another port if the first is taken.

        Another process can take a port between our choosing it and SUMO's listening on it.
        """
        for tries_left in reversed(range(_PORTS_TO_TRY)):
            try:
                self._connect_on(_free_port(), arguments)
                return
            except Exception:
                if not (tries_left and self._port_was_taken()):
                    raise
                self._kill()

    def _port_was_taken(self) -> bool:
        """Return whether a connection to SUMO failed because another process had its port.

        The signs are that SUMO still waits for a client, or has ended with a socket error.
        """
        if self._process is None:
            return False
        try:
            self._process.wait(timeout=_EXIT_TIMEOUT_S)
        except subprocess.TimeoutExpired:
            return True
        return b"tcpip::Socket" in self._error_log.read_bytes()

    def _kill(self) -> None:
        """Kill SUMO before closing, since TraCI's `close` hangs if SUMO never had this client."""
        if self._process is not None:
            self._process.kill()
        self.stop()

    def _connect_on(self, port: int, arguments: list[str]) -> None:
        from traci.connection import Connection

        program = "sumo-gui" if self._backend == "gui" else "sumo"
        with self._error_log.open("wb") as errors:
            self._process = binaries.start(
                program, [*arguments, "--remote-port", str(port)], errors
            )
        # traci.start would sleep a whole second between attempts, and print each one.
        while self.sumo is None:
            try:
                self.sumo = Connection("127.0.0.1", port, self._process, None, False)
            except ConnectionError:
                if self._process.poll() is not None:
                    raise
                time.sleep(0.005)
        # SUMO answers this query only once the scenario has loaded.
        if self._scratch.path.name not in self.sumo.simulation.getOption("configuration-file"):
            raise ConnectionError(f"another simulation answered on port {port}")

    def translate_errors(self) -> _ErrorTranslator:
        """Return a context in which SUMO's bare errors are replaced by ones that name a cause."""
        return _ErrorTranslator(self._translate_command_error)

    def _translate_command_error(self, error: BaseException) -> Exception:
        if type(error).__name__ != "TraCIException":
            return self._translate(error)
        # SUMO is still running, so the command is at fault and not the scenario. The error is
        # replaced because libsumo's cannot be pickled.
        return RuntimeError(
            f"SUMO refused a command: {error}. This is a fault of traffic-sweeps, and not of "
            f"{self.scenario.source}."
        )

    def _translate(self, error: BaseException) -> Exception:
        status = None
        if self._process is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = self._process.wait(timeout=_EXIT_TIMEOUT_S)
        self._kill()
        messages = self._error_log.read_text(errors="replace") if self._error_log.exists() else ""
        lines = [line for line in messages.splitlines() if line.strip() and "on error" not in line]
        binaries.raise_if_library_missing(messages)
        # SUMO keeps running after these messages, so they do not explain why it ended.
        lines = [line for line in lines if not re.match("Warning: |.*not be able to depart", line)]
        if status is None:
            lines = lines or [str(error)]
        if not lines:
            return SimulatorDied(f"SUMO ended with status {status} on {self.scenario.source}.")
        message = self.scenario.with_user_paths(
            "\n  ".join(lines[:_SHOWN_LINES]), self._scratch.path
        )
        return ScenarioError(f"SUMO cannot run {self.scenario.source}. It says:\n  {message}")


def unwrapped(sumo: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """Return the native function behind a libsumo function, such as `sumo.vehicle.getSpeed`.

    libsumo's Python wrapper doubles the cost of a simple call. Over TraCI, `function` is returned
    as it is. This is the library's only use of libsumo's private `_libsumo`, and
    tests/traffic_env/test_libsumo_contract.py fails if an upgrade changes that module.
    """
    native = getattr(sumo, "_libsumo", None)
    return getattr(native, function.__qualname__.replace(".", "_")) if native else function


def _free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def import_libsumo() -> Any:
    """Import libsumo quietly and return it. A missing system library raises a ScenarioError."""
    # On import, libsumo warns about pyarrow's version, which only its Parquet output needs.
    with contextlib.redirect_stdout(io.StringIO()):
        try:
            import libsumo
        except ImportError as error:
            binaries.raise_if_library_missing(str(error))
            raise
    return libsumo
