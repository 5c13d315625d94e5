"""This module runs sweeps through Ray's Jobs API, so that they go on after the submitter leaves."""

import base64
import contextlib
import logging
import os
import shlex
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobSubmissionClient

from sweeps.config.secrets import without_secrets
from sweeps.errors import BadInput, SweepFailed
from traffic_env.scratch import Scratch

_ANSWER_PREFIX = "traffic-sweeps-archive:"
_TIMEOUT_S = (8, 15)
"""The timeouts for connecting and for reading, as `requests` takes them."""
_UPLOAD_TIMEOUT_S = (8, 600)
_POLL_S = 1.0
_QUERY_KEY = "sweeps-query"
_QUERY_KEPT_S = 60
_RAY_NOTES = ("Running entrypoint for job", "Runtime env is setting up")


class SweepJob(NamedTuple):
    """A SweepJob holds what the Jobs API knows of a job that runs one or more sweeps."""

    id: str
    names: tuple[str, ...]
    """The names of its sweeps, which only `sweeps submit` records."""
    owner: str | None
    output_dir: str
    started: float
    state: str
    """This is "pending", "running", "finished", "stopped" or "failed"."""

    @classmethod
    def of(cls, job: Any) -> "SweepJob":
        """Read Ray's details of a job, which `sweeps submit` or `ray job submit` has started."""
        metadata = job.metadata or {}
        if "output_dir" not in metadata:
            overrides = dict(word.partition("=")[::2] for word in shlex.split(job.entrypoint))
            metadata = metadata | {"output_dir": overrides.get("output_dir", "runs")}
        return cls(
            job.submission_id,
            tuple(filter(None, metadata.get("sweeps", "").split("/"))),
            metadata.get("owner"),
            metadata["output_dir"],
            (job.start_time or 0) / 1000,
            "finished" if job.status == "SUCCEEDED" else job.status.lower(),
        )

    @property
    def is_active(self) -> bool:
        """Return whether the job has yet to end."""
        return self.state in ("pending", "running")


class Jobs:
    """A Jobs object submits, lists, follows and stops sweeps through one cluster's Jobs API.

    `address` is the URL of the head's dashboard. `python` is the interpreter to use on the head.
    Creating the object raises `BadInput` if the API cannot be reached.
    """

    def __init__(self, address: str, python: str | None = None) -> None:
        self._address = address if "://" in address else f"http://{address}"
        self._python = python
        if not self._address.startswith(("http://", "https://")):
            raise BadInput("--address takes the Jobs API's URL, such as http://head:8265.")
        # Ray's client prefers its environment variables to the address that it is given.
        os.environ["RAY_API_SERVER_ADDRESS"] = self._address
        for handler in logging.getLogger("ray").handlers:  # The client logs each upload at INFO.
            handler.setLevel(logging.WARNING)
        with self._explain_errors(BadInput):
            self._client = _Client(self._address)
            self._client.list_jobs()

    def submit(
        self,
        arguments: Sequence[str],
        files: Path | None,
        metadata: dict[str, str],
        variables: dict[str, str] | None = None,
    ) -> str:
        """Start `sweeps` with these arguments on the head, and return the job's id.

        The job runs in a copy of the folder `files`, if given, with `variables` as extra
        environment variables. Ray stores `metadata`, such as the sweeps' names, with the job.
        """
        # By default Ray kills a job 3 s after asking it to stop.
        variables = {"RAY_JOB_STOP_WAIT_TIME_S": "60", **(variables or {})}
        environment: dict[str, Any] = {"env_vars": variables}
        if files:
            environment["working_dir"] = str(files)
        with self._explain_errors():
            job_id = self._client.submit_job(
                entrypoint=self._entrypoint(arguments), runtime_env=environment, metadata=metadata
            )
            return str(job_id)

    def sweeps(self) -> list[SweepJob]:
        """Return the jobs that run sweeps or have run them, oldest first."""
        with self._explain_errors():
            jobs = [SweepJob.of(job) for job in self._client.list_jobs() if _is_sweep(job)]
        return sorted(jobs, key=lambda job: job.started)

    def output(self, job_id: str) -> list[str]:
        """Return the complete lines that a job has printed so far, without those that Ray adds."""
        with self._explain_errors():
            lines = self._client.get_job_logs(job_id).splitlines(keepends=True)
        return [e for e in lines if e.endswith("\n") and not any(n in e for n in _RAY_NOTES)]

    def delete(self, job_id: str) -> None:
        """Make Ray forget a job that has ended, unless another client has just done so."""
        with self._explain_errors(), contextlib.suppress(RuntimeError):
            self._client.delete_job(job_id)

    def follow(self, job_id: str, show: bool = True) -> int:
        """Wait for a job to end, and return its exit status. With `show`, print its output."""
        shown = 0
        while True:
            with self._explain_errors():
                info = self._client.get_job_info(job_id)
            if show:
                lines = self.output(job_id)
                print("".join(lines[shown:]), end="", flush=True)
                shown = len(lines)
            if info.status.is_terminal():
                if info.status == "STOPPED":
                    return 143
                if info.driver_exit_code is None:
                    raise SweepFailed(f"The job {job_id} failed: {info.message}")
                return int(info.driver_exit_code)
            time.sleep(_POLL_S)

    def stop(self, job_id: str) -> None:
        """Ask a job to stop, and wait until it has ended."""
        with self._explain_errors():
            self._client.stop_job(job_id)
        self.follow(job_id, show=False)

    def ask(self, arguments: Sequence[str]) -> bytes:
        """Run this `sweeps` command on the head, and return the answer that it prints.

        The Jobs API returns only a job's output, so the command encodes it with `print_answer`.
        """
        with Scratch() as folder:
            # With a working directory, a relative output_dir means what it meant to the sweep.
            (folder / "empty").touch()
            job_id = self.submit(arguments, folder, {_QUERY_KEY: "true"})
        status = self.follow(job_id, show=False)
        lines = self.output(job_id)
        self._delete_queries_before(job_id)
        if status:
            raise BadInput(f"On the cluster: {''.join(lines).strip().removeprefix('Error: ')}")
        encoded = (line for line in lines if line.startswith(_ANSWER_PREFIX))
        return base64.b64decode("".join(line.removeprefix(_ANSWER_PREFIX) for line in encoded))

    def _delete_queries_before(self, job_id: str) -> None:
        """Delete the jobs of `ask` that ended over a minute before job `job_id` began.

        Newer ones are kept, because Ray watches a job for some seconds after its end. If the job is
        deleted meanwhile, Ray lists it again, as a failed one.
        """
        with self._explain_errors():
            cutoff_ms = self._client.get_job_info(job_id).start_time - 1000 * _QUERY_KEPT_S
            for job in self._client.list_jobs():
                if _QUERY_KEY in (job.metadata or {}) and job.end_time and job.end_time < cutoff_ms:
                    self.delete(job.submission_id)

    def _entrypoint(self, arguments: Sequence[str]) -> str:
        """Return the shell command that runs `sweeps` with these arguments on the head."""
        words = shlex.join(arguments)
        if self._python:
            return f"exec {shlex.quote(self._python)} -m sweeps {words}"
        # Ray may have been started by its full path, so its virtual environment may not be on PATH.
        python = shlex.quote(sys.executable)
        return (
            f"if command -v sweeps >/dev/null; then exec sweeps {words}; "
            f"elif [ -x {python} ]; then exec {python} -m sweeps {words}; "
            "else echo 'Error: sweeps is not on the PATH of the head. Pass --python.'; exit 2; fi"
        )

    @contextlib.contextmanager
    def _explain_errors(self, error_type: type[Exception] = SweepFailed) -> Iterator[None]:
        """Turn errors of the Jobs API into `error_type`, with a message that says what to do."""
        address = without_secrets(self._address)
        try:
            yield
        except AuthenticationError:
            raise error_type(
                f"{address} refused the token. Set RAY_AUTH_TOKEN to what "
                "`ray get-auth-token` prints on the head."
            ) from None
        except (ConnectionError, requests.RequestException, KeyError, ValueError):
            raise error_type(
                f"No Jobs API answers at {address}. It is the head's dashboard port, usually 8265. "
                "From another machine, forward it: ssh -L 8265:127.0.0.1:8265 HEAD. "
                "Sweeps that are already running there go on."
            ) from None
        except RuntimeError as error:
            raise error_type(without_secrets(f"{address} says: {error}")) from None


def print_answer(data: bytes) -> None:
    """Print bytes from a job on the head, encoded so that `Jobs.ask` can read them back."""
    for line in base64.encodebytes(data).decode().splitlines():
        print(f"{_ANSWER_PREFIX}{line}")


def _is_sweep(job: Any) -> bool:
    """Return whether a job runs sweeps, whether `sweeps submit` or Ray's own tools submitted it."""
    is_plain = job.submission_id is not None and "sweeps run" in job.entrypoint
    return "sweeps" in (job.metadata or {}) or is_plain


class _Client(JobSubmissionClient):
    """This Jobs API client adds timeouts, as Ray's own would wait for ever on a silent host."""

    def _do_request(self, method: str, endpoint: str, **options: Any) -> Any:
        timeout = _TIMEOUT_S if options.get("data") is None else _UPLOAD_TIMEOUT_S
        return super()._do_request(method, endpoint, timeout=timeout, **options)
