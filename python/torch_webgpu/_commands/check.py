"""Lists the adapters, and tests the one in use."""

import argparse
import sys
from importlib.metadata import version

import torch

from .. import adapters, stats, webgpu_backend
from .._runtime.device import open_device


def _layer(x: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    return (x @ weight).tanh().softmax(-1)


def main(arguments: list[str], prog: str) -> int:
    argparse.ArgumentParser(prog=prog, description=__doc__).parse_args(arguments)
    print(f"torch-webgpu {version('torch-webgpu')}, torch {torch.__version__}")
    try:
        for number, adapter in enumerate(adapters()):
            details = ", ".join([adapter["backend"], adapter["device_type"], adapter["driver"]])
            print(f"{number}: {adapter['name']} ({details})" + "  <- in use" * adapter["selected"])
        open_device()
    except (RuntimeError, ValueError) as error:
        print(error, file=sys.stderr)
        return 1

    x, weight = torch.randn(64, 96), torch.randn(96, 80) / 10
    got = torch.compile(_layer, backend=webgpu_backend, fullgraph=True)(x, weight)
    error_size = float((got - _layer(x, weight)).abs().max())
    passed = error_size < 1e-5 and stats()["dispatches"] > 0
    print(f"self-test {'passed' if passed else 'FAILED'}: off from PyTorch by {error_size:.1e}")
    return int(not passed)
