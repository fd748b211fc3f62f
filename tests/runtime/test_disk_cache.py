"""What a process leaves for the next: programs and tuning."""

import json

import torch

from support.helpers import check_call, check_exact, compile_whole, counted, run_python, whole
from support.processes import run_fresh_python

SCRIPT = """
    import json, sys, torch, torch_webgpu
    torch.manual_seed(0)
    x, weight = (torch.randint(-3, 4, (128, 128)).float().requires_grad_() for _ in range(2))
    # One GEMM is enough to tune, so the backward graph has none.
    run = lambda x, weight: (x @ weight).detach().relu() * x
    result = torch.compile(run, backend="webgpu", fullgraph=True, mode=sys.argv[1])(x, weight)
    assert torch.equal(result, run(x, weight))
    assert torch.equal(*(torch.autograd.grad(y.sum(), x)[0] for y in (result, run(x, weight))))
    hits = torch_webgpu.stats()["disk_cache_hits"]
    print(json.dumps([hits, torch_webgpu._native.kernels_tuned()]))
"""


def hits_and_tunings(folder, mode="default", autotune="1", run=run_python):
    environment = {"TORCH_WEBGPU_CACHE_DIR": str(folder), "TORCH_WEBGPU_AUTOTUNE": autotune}
    finished = run("-c", SCRIPT, mode, **environment)
    assert finished.returncode == 0, finished.stderr
    return json.loads(finished.stdout)


def test_a_second_process_tunes_nothing_and_finds_every_program(tmp_path):
    hits, tunings = hits_and_tunings(tmp_path)
    assert hits == 0 and tunings > 0
    # A fork would hash strings as the first process did.
    assert hits_and_tunings(tmp_path, run=run_fresh_python) == [2, 0]
    for file in (tmp_path / "entries").iterdir():
        file.write_bytes(file.read_bytes()[1:])
    assert hits_and_tunings(tmp_path, "max-autotune", autotune="0") == [0, 0]


def test_only_an_equal_graph_is_a_hit():
    x, y = whole(3, 11), whole(3, 11)
    variants = [
        (lambda x, y: x - 2 * y, x, y),
        (lambda x, y: x - 3 * y, x, y),
        (lambda x, y: x - 2 * y + x, x, y),
        (lambda x, y: x - 2 * y + y, x, y),
        (lambda x, y: x - 2 * y, x.t().contiguous().t(), y),
        (lambda x, y: x - 2 * y, x.int(), y),
    ]
    for hits in (0, len(variants)):
        with counted() as rise:
            for fn, *args in variants:
                check_exact(fn, *args)
        assert rise["disk_cache_hits"] == hits


def test_a_cached_program_takes_its_own_numbers():
    def fn(x, scale, shift):
        return x * scale + shift * x.shape[0]

    for numbers in ((2.0, 3.0), (5.0, 7.0)):
        check_exact(fn, whole(6), *numbers, dynamic=True)


def test_a_program_for_other_bounds_is_no_hit():
    def fn(x):
        return x.cos().floor() + 17

    for least in 64, 2:
        torch.compiler.reset()
        x = whole(80)
        torch._dynamo.mark_dynamic(x, 0, min=least, max=99)
        assert check_call(compile_whole(fn), fn, x)["disk_cache_hits"] == 0
