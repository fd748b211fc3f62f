"""Ctrl-C is only ever an exception, though autograd calls the device where one would abort."""

import _thread
import functools
import operator
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from on_device import DEVICE

from helpers import succeeds
from torch_webgpu._torch_private.dispatch import _Guard


@pytest.fixture(autouse=True)
def interruptible():
    """A shell starts its background jobs with the signal ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def test_it_ends_a_backward_pass_and_the_next_one_works():
    x = torch.ones(2, device=DEVICE, requires_grad=True)
    y = x * 2
    y.register_hook(lambda _: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        y.sum().backward()
    (x * 3).sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_one_that_is_pending_when_autograd_asks_the_device():
    x = torch.ones(2, device=DEVICE, requires_grad=True)
    # No bytecode runs between the two, so nothing handles the signal.
    steps = [_thread.interrupt_main, functools.partial(x.__getitem__, ...)]
    with pytest.raises(KeyboardInterrupt):
        list(map(operator.methodcaller("__call__"), steps))
        x.sum()


def test_one_that_comes_while_autograd_asks_waits_for_the_answer():
    question, answers = _Guard().type_, []
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
        answers.append(question())
        del question
        signal.getsignal(signal.SIGINT)
    assert answers == [torch.autograd.DeviceType.PrivateUse1]


def test_another_thread_leaves_the_handler_alone():
    x = torch.ones(2, device=DEVICE, requires_grad=True)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(lambda: (x * 2).sum().backward()).result()
    assert x.grad.tolist() == [2, 2]


@pytest.mark.skipif(
    sys.platform == "win32", reason="a process cannot send Ctrl-C to just one other"
)
def test_a_thousand_at_random_moments():
    succeeds(
        """
        import gc, os, signal, subprocess, sys, pytest, torch, torch_webgpu
        torch_webgpu.enable_device()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # A thread could send only when it has the GIL, and so would miss the moments that matter.
        send = f'''if True:
            import os, random, signal, time
            random.seed(0)
            while os.read(0, 1):
                time.sleep(random.uniform(0, 1e-3))
                os.kill({os.getpid()}, signal.SIGINT)
        '''
        sender = subprocess.Popen([sys.executable, "-c", send], stdin=subprocess.PIPE, bufsize=0)
        x = torch.ones(4, 2, device="webgpu", requires_grad=True)

        def gradient():
            return torch.autograd.grad((x[1:].t() * 3).sum(), x)[0]

        # Python drops what is raised in a finalizer, and tracing leaves many of them.
        gradient()
        gc.collect()
        for _ in range(1000):
            assert gradient().tolist() == [[0, 0]] + [[3, 3]] * 3
            with pytest.raises(KeyboardInterrupt):
                sender.stdin.write(b".")
                for _ in range(10_000):
                    gradient()
        sender.communicate()
        """
    )
