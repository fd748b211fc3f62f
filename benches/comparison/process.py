"""One peer's process, from the outside. A crash or a hang there costs only the case at hand."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from unittest import mock

from .cases import Case, Kind
from .results import Failure, Measurement
from .worker import Worker, serve

# A forked child could not use a GPU driver.
CONTEXT = multiprocessing.get_context("spawn")
START_SECONDS = 120
#: Where each compiler and driver keeps what it has compiled.
CACHE_VARIABLES = (
    "TORCH_WEBGPU_CACHE_DIR",
    "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_CACHE_DIR",
    "CUDA_CACHE_PATH",
    "__GL_SHADER_DISK_CACHE_PATH",
    "MESA_SHADER_CACHE_DIR",
)


class PeerProcess:
    def __init__(self, name: str, profile: bool, timeout: float, worker: type = Worker) -> None:
        """A `worker` is made from the peer, inside the process, and requests name its methods."""
        self.worker = worker
        self.name = name
        self.profile = profile
        self.timeout = timeout
        self.failures: dict[str, Failure] = {}

    def start(self) -> str | Failure:
        """Returns the peer's settings, or why it is absent."""
        self.connection, child = CONTEXT.Pipe()
        arguments = child, self.name, self.profile, self.worker
        self.process = CONTEXT.Process(target=serve, args=arguments)
        self.process.start()
        # With our copy of its end closed, the child's death reads as the end of the pipe.
        child.close()
        return self.receive(START_SECONDS)

    def prepare(self, case: Case) -> None:
        if failure := self.request(Worker.prepare, case):
            self.failures[case.name] = failure

    def measure(self, case: Case, is_last: bool = True) -> Measurement | Failure:
        if case.kind is Kind.FIRST_CALL:
            return self.measure_afresh(case)
        method = Worker.measure if is_last else Worker.measure_and_keep
        return self.failures.get(case.name) or self.request(method, case)

    def measure_afresh(self, case: Case) -> Measurement | Failure:
        """In a process of its own, with an empty folder for every cache."""
        fresh = PeerProcess(self.name, self.profile, self.timeout)
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root:
            folders = {name: tempfile.mkdtemp(dir=root) for name in CACHE_VARIABLES}
            with mock.patch.dict(os.environ, folders):
                started = fresh.start()
            try:
                return (
                    started if isinstance(started, Failure) else fresh.request(Worker.measure, case)
                )
            finally:
                fresh.stop()

    def stop(self) -> None:
        with suppress(OSError):
            self.connection.send(None)
        self.process.join(timeout=3)
        self.process.kill()
        self.process.join()

    def request(self, method: Callable[[Any, Any], object], case: Case) -> Any:
        if not self.process.is_alive() and isinstance(failure := self.start(), Failure):
            return failure
        self.connection.send((method, case))
        answer = self.receive(self.timeout)
        if isinstance(answer, Failure) and answer.is_fatal:
            self.stop()
        return answer

    def receive(self, timeout: float) -> Any:
        try:
            if self.connection.poll(timeout):
                return self.connection.recv()
            reason = f"no answer in {timeout:g} s"
        except (EOFError, OSError):
            reason = "the process died"
        self.process.kill()
        self.process.join()
        return Failure(f"{reason} (exit code {self.process.exitcode})")
