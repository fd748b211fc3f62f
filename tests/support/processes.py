"""Processes of their own, for tests of what is decided once per process.

Importing PyTorch and Dynamo takes longer than most of these tests. So where it is safe they are
forks of a server that has done so, but has never imported torch-webgpu or opened a GPU.
"""

import contextlib
import ctypes
import functools
import multiprocessing
import os
import re
import runpy
import subprocess
import sys
import textwrap
import traceback
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from unittest import mock

import torch


def run_fresh_python(*arguments, **environment):
    """Runs a new interpreter, for tests of what is imported and in which order."""
    command = [sys.executable, *map(textwrap.dedent, arguments)]
    return subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, check=False
    )


def run_python(*arguments, **environment):
    """Like `run_fresh_python`, but the program may find PyTorch imported already."""
    # Python and PyTorch have read their own variables by the time of the fork.
    read_later = all(re.match("_?TORCH_WEBGPU_|MESA_|TERM$", name) for name in environment)
    is_flag = arguments[0].startswith("-") and arguments[0] not in ("-c", "-m")
    if not _may_fork() or is_flag or not read_later:
        return run_fresh_python(*arguments, **environment)

    arguments = [*map(textwrap.dedent, arguments)]
    readers, writers = zip(*(context().Pipe(duplex=False) for _ in range(2)), strict=True)
    child = context().Process(
        target=_interpret, args=(arguments, os.environ | environment, writers)
    )
    child.start()
    for writer in writers:
        writer.close()
    with ThreadPoolExecutor(2) as pool:
        stdout, stderr = pool.map(_read_to_end, readers)
    child.join()
    # The server's objects stay frozen, since collecting them takes seconds. Triton notices that.
    stderr = stderr.partition("nanobind: leaked")[0]
    return subprocess.CompletedProcess(arguments, child.exitcode, stdout, stderr)


def succeeds(script, **environment):
    finished = run_python("-c", script, **environment)
    assert finished.returncode == 0, f"exit code {finished.returncode}\n{finished.stderr}"
    return finished


def worker(**environment):
    """An executor whose one process has `environment` before it imports torch-webgpu."""
    return ProcessPoolExecutor(1, context(), _set_environment, (os.environ | environment,))


def _may_fork():
    # Dynamo starts any accelerator that PyTorch sees, and those do not survive a fork.
    return sys.platform == "linux" and not (torch.cuda.is_available() or torch.xpu.is_available())


@functools.cache
def context():
    """Starts processes that know nothing of this one, as "spawn" does."""
    if not _may_fork():
        return multiprocessing.get_context("spawn")
    server = multiprocessing.get_context("forkserver")
    server.set_forkserver_preload(["support.warm_torch"])
    # The server starts with the first process, and before Python 3.13 ignores our `sys.path`.
    with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
        first = server.Process()
        first.start()
    first.join()
    return server


def _set_environment(environment):
    os.environ.clear()
    os.environ.update(environment)


def _read_to_end(reader):
    with reader, open(reader.fileno(), closefd=False) as stream:
        return stream.read()


def _interpret(arguments, environment, writers):
    """Does what `python` does with the arguments."""
    _set_environment(environment)
    multiprocessing.set_start_method(None, force=True)
    for descriptor, writer in enumerate(writers, start=1):
        with contextlib.closing(writer):
            os.dup2(writer.fileno(), descriptor)
    try:
        _run_as_main(arguments)
        code = 0
    except SystemExit as stop:
        code = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException:
        traceback.print_exc()
        code = 1
    # multiprocessing would skip the interpreter's shutdown, where a crash must fail the test too.
    ctypes.pythonapi.Py_Exit(code)


def _run_as_main(arguments):
    match arguments:
        case ["-c", program, *rest]:
            sys.argv, sys.modules["__main__"] = ["-c", *rest], types.ModuleType("__main__")
            exec(program, vars(sys.modules["__main__"]))
        case ["-m", module, *rest]:
            sys.argv = ["-m", *rest]
            runpy.run_module(module, run_name="__main__", alter_sys=True)
        case [path, *_]:
            sys.argv = arguments
            sys.path.insert(0, os.path.dirname(path))
            runpy.run_path(path, run_name="__main__")
