"""A signal handler may raise, or use the GPU, at any moment.

Autograd calls the device where an exception would abort, and a trace switches modes on and off.
"""

import _thread
import faulthandler
import functools
import gc
import operator
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torch_webgpu
from support.helpers import succeeds
from support.on_device import DEVICE
from torch_webgpu._device.backward import Guard

pytestmark = pytest.mark.slice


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
    question, answers = Guard().type_, []
    with pytest.raises(KeyboardInterrupt):
        signal.raise_signal(signal.SIGINT)
        answers.append(question())
        del question
        signal.getsignal(signal.SIGINT)
    assert answers == [torch.autograd.DeviceType.PrivateUse1]


@pytest.fixture
def handle():
    """Sets the handler of SIGTERM, which is on every platform."""
    before = signal.getsignal(signal.SIGTERM)
    yield functools.partial(signal.signal, signal.SIGTERM)
    signal.signal(signal.SIGTERM, before)


def expire(*_):
    raise TimeoutError


def test_any_other_handler_waits_for_the_answer_too(handle):
    handle(expire)
    question, answers = Guard().type_, []
    with pytest.raises(TimeoutError):
        signal.raise_signal(signal.SIGTERM)
        answers.append(question())
        del question
        signal.getsignal(signal.SIGTERM)
    assert answers
    assert signal.getsignal(signal.SIGTERM) is expire


def test_a_handler_that_is_set_during_backward_stays(handle):
    handle(print)
    x = torch.ones(2, device=DEVICE, requires_grad=True)
    x.register_hook(lambda _: handle(expire) and None)
    (x * 2).sum().backward()
    assert signal.getsignal(signal.SIGTERM) is expire


@pytest.mark.parametrize("exponent", range(6))
def test_one_that_comes_as_a_first_op_leaves_a_mode(exponent):
    x, exits = torch.tensor([1.0, 2.0]), []

    def press(frame, event, _):
        if event == "call" and frame.f_code.co_name == "__exit__":
            exits.append(frame.f_code)
            if len(exits) == 2**exponent:
                signal.raise_signal(signal.SIGINT)

    y, power = x.to(DEVICE), 1.37 + exponent
    with pytest.raises(KeyboardInterrupt):
        sys.setprofile(press)
        try:
            (y**power).cpu()
        finally:
            sys.setprofile(None)
    assert (x + 1).tolist() == [2, 3]
    assert torch.is_grad_enabled()
    torch.testing.assert_close((y**power).cpu(), x**power)


def test_a_handler_saves_a_checkpoint_while_dynamo_traces(handle, tmp_path):
    model, path = torch.nn.Linear(2, 2).to(DEVICE), tmp_path / "last.pt"

    def save(*_):
        torch.save(model.state_dict(), path)

    def interrupted(graph, inputs):
        with torch._guards.detect_fake_mode(inputs):
            signal.raise_signal(signal.SIGTERM)
        return graph

    handle(save)
    torch.compile(model, backend=interrupted)(torch.ones(2, device=DEVICE))
    assert torch.equal(torch.load(path, "cpu")["bias"], model.bias.cpu())
    assert signal.getsignal(signal.SIGTERM) is save


@pytest.mark.skipif(not hasattr(faulthandler, "register"), reason="it stacks no handler here")
def test_a_handler_of_c_code_stays_on_top(handle, tmp_path):
    handle(lambda *_: None)
    with (tmp_path / "dump").open("w") as file:
        faulthandler.register(signal.SIGTERM, file, chain=True)
        try:
            (torch.ones(2, device=DEVICE, requires_grad=True) * 2).sum().backward()
            signal.raise_signal(signal.SIGTERM)
        finally:
            faulthandler.unregister(signal.SIGTERM)
    assert "most recent call first" in (tmp_path / "dump").read_text()


def test_garbage_that_uses_the_device_is_not_collected_inside_a_trace():
    x, seen = torch.ones(2, device=DEVICE), []

    class Garbage:
        def __del__(self):
            seen.append((x + 1).tolist())

    gc.collect()
    cycle = Garbage()
    cycle.own, cycle = cycle, None
    assert (x**2.71).tolist() == [1, 1]
    gc.collect()
    assert seen == [[2, 2]]


def long_work():
    """A tensor of ones that takes a good part of a second, and a SIGTERM once it is waited for."""
    side = 256 if torch_webgpu.adapters()[0]["software"] else 8192
    x, weight = torch.ones(side, side, device=DEVICE), torch.eye(side, device=DEVICE)
    (x @ weight).cpu()
    for _ in range(12):
        x = x @ weight
    threading.Timer(0.02, signal.raise_signal, [signal.SIGTERM]).start()
    return x


def test_a_handler_saves_a_checkpoint_while_its_thread_waits(handle, tmp_path):
    state, path = {"bias": torch.arange(3.0, device=DEVICE)}, tmp_path / "last.pt"
    handle(lambda *_: torch.save(state, path))
    assert (long_work().cpu() == 1).all()
    assert torch.load(path, "cpu")["bias"].tolist() == [0, 1, 2]


def test_an_interrupted_download_leaves_its_destination_whole(handle):
    handle(expire)
    target = torch.full((8192**2,), 7.0)
    with pytest.raises(TimeoutError):
        x = long_work().view(-1)
        target[: len(x)].copy_(x)
    assert target[: len(x)].unique().tolist() in ([7], [1])
    assert (x.cpu() == 1).all()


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
        for number in signal.SIGINT, signal.SIGALRM, signal.SIGUSR1:
            signal.signal(number, signal.default_int_handler)
        # A thread could send only when it has the GIL, and so would miss the moments that matter.
        send = f'''if True:
            import os, random, signal, time
            random.seed(0)
            while os.read(0, 1):
                time.sleep(random.uniform(0, 1e-3))
                number = random.choice([signal.SIGINT, signal.SIGALRM, signal.SIGUSR1])
                os.kill({os.getpid()}, number)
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
