"""This module finds and starts SUMO's programs, as the eclipse-sumo wheel installs them."""

import ctypes
import os
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path
from typing import IO

import sumo

from traffic_env.errors import ScenarioError

_PR_SET_PDEATHSIG = 1
_DEBIAN_PACKAGES = "libgl1 libx11-6 libxext6 libxrender1 libatomic1"
_FEDORA_PACKAGES = "mesa-libGL libX11 libXext libXrender libatomic"


def binary(name: str) -> str:
    """Return the path of one of SUMO's programs, such as `sumo` or `netconvert`."""
    # Use the wheel's program whatever SUMO_HOME says, since it must match libsumo's version.
    return str(Path(sumo.SUMO_HOME, "bin", name))


def raise_if_library_missing(stderr: str) -> None:
    """Raise a ScenarioError if `stderr` says that a shared library of SUMO's is missing."""
    if missing := re.search(r"(lib\S+): cannot open shared object file", stderr):
        raise ScenarioError(
            f"SUMO needs the system library {missing[1]}, which this machine lacks. On Debian or "
            f"Ubuntu: apt-get install {_DEBIAN_PACKAGES}. On Fedora or RHEL: dnf install "
            f"{_FEDORA_PACKAGES}."
        )


def export_to_environment() -> None:
    """Set SUMO_HOME and extend PATH, so that other code in this process finds the wheel's SUMO.

    A SUMO that the system already has keeps precedence.
    """
    os.environ.setdefault("SUMO_HOME", sumo.SUMO_HOME)
    programs, path = str(Path(sumo.SUMO_HOME, "bin")), os.environ.get("PATH", os.defpath)
    if programs not in path.split(os.pathsep):
        os.environ["PATH"] = os.pathsep.join([path, programs])


def start(name: str, arguments: list[str], output: IO[bytes]) -> subprocess.Popen[bytes]:
    """Start one of SUMO's programs as a child that ends when this process ends.

    `name` is a program such as `sumo`. Its stderr goes to `output`, and its stdout is discarded.
    """
    die_with_parent = None
    # Linux sends the signal when the starting *thread* ends, so only the main one may ask for it.
    # A TraCI server also exits by itself as soon as its client's socket closes.
    if sys.platform == "linux" and threading.current_thread() is threading.main_thread():
        prctl = ctypes.CDLL(None).prctl

        def die_with_parent() -> None:
            prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)

    return subprocess.Popen(
        [binary(name), *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=output,
        env={**os.environ, "SUMO_HOME": sumo.SUMO_HOME},
        preexec_fn=die_with_parent,
    )
