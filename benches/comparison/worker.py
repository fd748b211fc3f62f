"""The inside of one peer's process: it prepares, checks and measures cases on request."""

import sys
import traceback
from dataclasses import replace
from multiprocessing.connection import Connection

import torch

from .cases import Case
from .peers import PEERS, Peer
from .results import Failure, Measurement
from .trials import Prepared, expected

#: Several cases compile the same function, each for its own sizes.
RECOMPILE_LIMIT = 64


class Worker:
    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.checked: dict[str, tuple[Prepared, float]] = {}

    def prepare(self, case: Case) -> None:
        """Compiles the case, and checks its results against eager PyTorch on the CPU."""
        torch.manual_seed(0)
        workload = case.build()
        prepared = self.peer.prepare(case, workload)
        actual = prepared.run()
        pairs = zip(actual, expected(case, workload, actual), strict=True)
        errors = [relative_error(*pair) for pair in pairs]
        for error in errors:
            if not error < case.tolerance:  # NaN must fail too.
                raise ValueError(f"wrong result: relative error {error:.1e}")
        self.checked[case.name] = prepared, max(errors)

    def measure(self, case: Case) -> Measurement:
        try:
            return self.measure_and_keep(case)
        finally:
            self.checked.pop(case.name, None)

    def measure_and_keep(self, case: Case) -> Measurement:
        if case.name not in self.checked:
            self.prepare(case)
        prepared, error = self.checked[case.name]
        return replace(prepared.measure(), relative_error=error)


def relative_error(actual: torch.Tensor, wanted: torch.Tensor) -> float:
    if actual.shape != wanted.shape:
        raise ValueError(f"wrong shape: {actual.shape}, expected {wanted.shape}")
    if not wanted.is_floating_point():
        return float(not torch.equal(actual, wanted))
    return float((actual - wanted).norm(dtype=torch.float64) / wanted.norm(dtype=torch.float64))


def is_lost(peer: Peer) -> bool:
    try:
        peer.synchronize()
    except Exception:
        return True
    return False


def summarize(error: BaseException) -> Failure:
    text = " ".join(f"{type(error).__name__}: {error}".split())
    # Libraries put the cause at either end of a long message.
    return Failure(text if len(text) <= 300 else f"{text[:150]} ... {text[-150:]}")


@torch.no_grad()
def serve(connection: Connection, name: str, profile: bool, worker_type: type) -> None:
    """Sends the peer's settings, and then answers each (method of the worker, case) request."""
    sys.stdout.reconfigure(line_buffering=True)
    try:
        worker = worker_type(PEERS[name]())
    except Exception as error:
        connection.send(summarize(error))
        return
    worker.peer.wants_profile = profile
    torch._dynamo.config.recompile_limit = RECOMPILE_LIMIT
    connection.send(worker.peer.settings)
    while request := connection.recv():
        method, case = request
        try:
            connection.send(method(worker, case))
        except Exception as error:
            traceback.print_exc(limit=-4)
            connection.send(replace(summarize(error), is_fatal=is_lost(worker.peer)))
