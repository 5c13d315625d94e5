"""One running SUMO: in this process where possible, otherwise over TraCI."""

import contextlib
import io
import socket
import subprocess
import time
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal

from traffic_env import binaries
from traffic_env.errors import ScenarioError
from traffic_env.scenario import Scenario
from traffic_env.scratch import Scratch
from traffic_env.trips import Measures, read_measures

Backend = Literal["auto", "libsumo", "traci", "gui"]
MAX_SEED = 2**31 - 1

# Schema validation would look schemas up on the web where it finds no local one.
_QUIET = [
    *("--no-step-log", "--no-warnings", "--xml-validation", "never"),
    *("--xml-validation.net", "never", "--xml-validation.routes", "never"),
]
_SHOWN_LINES = 8


class SimulatorDied(RuntimeError):
    """The SUMO process ended with no complaint about the scenario."""


class _Explaining:
    """A class, since it is entered several times a step and a generator would be slow."""

    def __init__(self, explain: Callable[[BaseException], Exception]) -> None:
        self._explain = explain

    def __enter__(self) -> None:
        pass

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error and (isinstance(error, ConnectionError) or "TraCI" in type(error).__name__):
            raise self._explain(error) from None


class Simulator:
    """Runs episodes of a scenario, one after another, in a private folder.

    libsumo holds one simulation a process, so `auto` gives it to the first simulator that asks and
    TraCI to the others.
    """

    _libsumo_owner: "weakref.ref[Simulator] | None" = None

    def __init__(self, scenario: Scenario, backend: Backend = "auto") -> None:
        self.scenario = scenario
        self.sumo: Any = None
        """The TraCI interface, while an episode runs."""
        self.busy_s = 0.0
        self.watcher: Callable[[Any], None] | None = None
        """Called with the TraCI interface after each simulated second."""
        self._backend = backend
        self._scratch = Scratch()
        self._config = scenario.write(self._scratch.path)
        self._errors = self._scratch.path / "errors.log"
        self._process: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> "Simulator":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(
        self, seed: int, *, measure: bool = False, co2: bool = False, options: Sequence[str] = ()
    ) -> None:
        """Begin an episode. With `measure`, `finish` can tell how the travellers fared."""
        started = time.perf_counter()
        self.stop()
        folder = self._scratch.path
        arguments = ["-c", str(self._config), "--seed", str(seed), *_QUIET, *options]
        if measure:
            arguments += ["--tripinfo-output", str(folder / "trips.xml")]
            arguments += [
                "--tripinfo-output.write-unfinished",
                "--tripinfo-output.write-undeparted",
            ]
            arguments += ["--statistic-output", str(folder / "statistics.xml")]
        if co2:
            arguments += ["--device.emissions.probability", "1"]
        self._errors.unlink(missing_ok=True)
        with self.explained():
            if self._claim_libsumo():
                self.sumo = _import_libsumo()
                self.sumo.start(["sumo", *arguments, "--error-log", str(self._errors)])
            else:
                self._connect(arguments)
        self.busy_s += time.perf_counter() - started

    def advance(self, time_s: float) -> None:
        started = time.perf_counter()
        with self.explained():
            if self.watcher is None:
                self.sumo.simulationStep(time_s)
            while self.watcher and (now_s := self.sumo.simulation.getTime()) < round(time_s, 3):
                self.sumo.simulationStep(min(time_s, now_s // 1 + 1))
                if self.sumo.simulation.getTime() // 1 > now_s // 1:
                    self.watcher(self.sumo)
        self.busy_s += time.perf_counter() - started

    def finish(self) -> Measures:
        """End an episode that was started with `measure`."""
        self.stop()  # SUMO writes the unfinished trips as it closes.
        folder = self._scratch.path
        measures = read_measures(folder / "trips.xml", folder / "statistics.xml")
        if not measures.vehicles + measures.walkers:
            raise ScenarioError(
                f"{self.scenario.source} has no demand from {self.scenario.begin_s:.10g} s to "
                f"{self.scenario.end_s:.10g} s. Check its route files, or set a begin and an end "
                "that cover the departures."
            )
        return measures

    def stop(self) -> None:
        sumo, self.sumo = self.sumo, None
        process, self._process = self._process, None
        if sumo is not None:
            with contextlib.suppress(Exception):  # It may have failed or died already.
                sumo.close()
        if process is not None:
            process.kill()
            process.wait()

    def close(self) -> None:
        self.stop()
        if self._owner() is self:
            Simulator._libsumo_owner = None
        self._scratch.remove()

    @staticmethod
    def _owner() -> "Simulator | None":
        return Simulator._libsumo_owner() if Simulator._libsumo_owner else None

    def _claim_libsumo(self) -> bool:
        if self._backend in ("auto", "libsumo") and self._owner() is None:
            Simulator._libsumo_owner = weakref.ref(self)
        if self._backend == "libsumo" and self._owner() is not self:
            raise RuntimeError(
                "libsumo holds one simulation a process, and another environment has it. "
                "Close that one, or pass backend='auto'."
            )
        return self._owner() is self

    def _connect(self, arguments: list[str]) -> None:
        from traci.connection import Connection

        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        program = "sumo-gui" if self._backend == "gui" else "sumo"
        with self._errors.open("wb") as errors:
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
        self.sumo.getVersion()  # Answered only once the scenario has loaded.

    def explained(self) -> "_Explaining":
        """Around calls into SUMO: turns its bare, unpicklable errors into the real cause."""
        return _Explaining(self._explain)

    def _explain(self, error: BaseException) -> Exception:
        status = None
        if self._process is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                status = self._process.wait(timeout=10)
        self.stop()
        said = self._errors.read_text(errors="replace") if self._errors.exists() else ""
        lines = [line for line in said.splitlines() if line.strip() and "on error" not in line]
        if status is None:
            lines = lines or [str(error)]
        if not lines:
            return SimulatorDied(f"SUMO ended with status {status} on {self.scenario.source}.")
        message = self.scenario.in_users_terms(
            "\n  ".join(lines[:_SHOWN_LINES]), self._scratch.path
        )
        return ScenarioError(f"SUMO cannot run {self.scenario.source}. It says:\n  {message}")


def unwrapped(sumo: Any, domain: str, name: str) -> Callable[..., Any]:
    """A function of SUMO's. libsumo's Python wrapper would cost as much again as a simple call."""
    native = getattr(sumo, "_libsumo", None)
    return getattr(native, f"{domain}_{name}") if native else getattr(getattr(sumo, domain), name)


def _import_libsumo() -> Any:
    # On import it prints a warning about pyarrow's version, which only its Parquet output needs.
    with contextlib.redirect_stdout(io.StringIO()):
        import libsumo
    return libsumo
