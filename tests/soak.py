"""Many calls, or many models, must leave host and GPU memory flat.

Usage: python tests/soak.py calls 100000    or    python tests/soak.py models 600

PyTorch keeps a little of every model that Dynamo has traced. So the models also run on the backend
aot_eager, and only growth beyond that counts.
"""

import gc
import multiprocessing
import random
import sys
from pathlib import Path

import torch

import torch_webgpu

CHECKPOINTS = 10
#: Bounded caches fill during the first half. After that a leak of 200 bytes a call would show, and
#: one of a thirtieth of a model.
HOST_SLACK_MIB = 10


def mebibytes():
    """What the process holds on the host, and on the GPU."""
    gc.collect()
    resident_pages = int(Path("/proc/self/statm").read_text().split()[1])
    return resident_pages / 256, torch_webgpu.stats()["bytes_allocated"] / 2**20


def calls(backend):
    """One model at ever-changing sizes."""
    model = torch.nn.Sequential(torch.nn.Linear(32, 48), torch.nn.LayerNorm(48), torch.nn.GELU())
    compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=True)
    compiled(torch.randn(3, 5, 32))
    while True:
        x = torch.randn(random.randint(2, 16), random.randint(2, 300), 32)
        assert torch.allclose(compiled(x), model(x), rtol=1e-4, atol=1e-4)
        yield


def models(backend):
    """Each has 1 MiB of weights, and shaders of its own."""
    for width in range(513, sys.maxsize):
        layers = [torch.nn.Linear(256, width), torch.nn.ReLU(), torch.nn.Linear(width, 256)]
        model, x = torch.nn.Sequential(*layers, torch.nn.LayerNorm(256)), torch.randn(3, 256)
        compiled = torch.compile(model, backend=backend, fullgraph=True, dynamic=False)
        assert torch.allclose(compiled(x), model(x), rtol=1e-4, atol=1e-4)
        del layers, model, compiled
        torch.compiler.reset()
        yield


@torch.no_grad()
def soak(kind, count, backend):
    """The host's memory at each checkpoint, and the GPU's."""
    random.seed(0)
    torch.manual_seed(0)
    steps, found = kind(backend), []
    for _ in range(CHECKPOINTS):
        for _ in range(count // CHECKPOINTS):
            next(steps)
        found.append(mebibytes())
    return list(zip(*found, strict=True))


def show(name, row, digits=0):
    print(f"{name:<20}", *(f"{each:6.{digits}f}" for each in row))


def main():
    kind, count = {"calls": calls, "models": models}[sys.argv[1]], int(sys.argv[2])
    host, gpu = soak(kind, count, "webgpu")
    print(f"{count} {kind.__name__}, MiB at each tenth")
    show("GPU", gpu, digits=1)
    show("host", host)
    if kind is models:
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            control, _ = pool.apply(soak, (kind, count, "aot_eager"))
        host = [ours - theirs for ours, theirs in zip(host, control, strict=True)]
        show("host with aot_eager", control)
        show("difference", host)
    half = CHECKPOINTS // 2
    return int(host[-1] > max(host[:half]) + HOST_SLACK_MIB or gpu[-1] > max(gpu[:half]) + 1)


if __name__ == "__main__":
    sys.exit(main())
