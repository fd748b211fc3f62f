"""These tests register the device, so they run apart from the others: `pytest tests/libraries`.

Their libraries are imported before `enable_device()`. The scripts that they start import after it.
"""

import os
import sys

import pytest

import torch_webgpu

os.environ["HF_HUB_OFFLINE"] = "1"
os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"


def pytest_configure(config):
    # The libraries warn of much that is not ours to change, on the CPU too.
    for line in ("ignore", "error:torch-webgpu leaves"):
        config.addinivalue_line("filterwarnings", line)


@pytest.fixture(scope="session", autouse=True)
def device(nothing_from_earlier_runs):
    torch_webgpu.enable_device()


@pytest.fixture(autouse=True)
def accelerate_forgets_its_device():
    yield
    if (state := sys.modules.get("accelerate.state")) is not None:
        state.AcceleratorState._reset_state(reset_partial_state=True)
