"""Importing this loads all that PyTorch loads for a first compile. The fork server does so."""

import gc

gc.disable()

import pytest  # noqa: E402, F401
import torch  # noqa: E402

import support.quick_compiles  # noqa: E402, F401

torch.compile(lambda x: x * 2, backend="aot_eager", dynamic=True)(torch.ones(2))
torch.compiler.reset()
gc.freeze()
gc.enable()
