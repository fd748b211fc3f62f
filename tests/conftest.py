"""What every test gets: a clean Dynamo and cache, a fixed seed and the portability check."""

import os
import random
from collections import defaultdict

import pytest
import torch

from torch_webgpu import _native


def pytest_addoption(parser):
    parser.addoption(
        "--cases", type=int, metavar="N", help="run a seeded sample of N cases of each test"
    )


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if (most := config.getoption("cases")) is None:
        return
    tests = defaultdict(list)
    for item in items:
        tests[item.nodeid.partition("[")[0]].append(item)
    kept = set()
    for name, cases in tests.items():
        kept.update(random.Random(name).sample(cases, min(most, len(cases))))
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = [item for item in items if item in kept]


@pytest.fixture(scope="session", autouse=True)
def nothing_from_earlier_runs(tmp_path_factory):
    # Tuned schedules would differ from run to run.
    os.environ.setdefault("TORCH_WEBGPU_AUTOTUNE", "0")
    os.environ["TORCH_WEBGPU_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def kernels_translate_to_msl_and_hlsl():
    """Fails the test that compiled a kernel which Metal or Direct3D could not take.

    `make test` names a folder here, and later has Chromium check all the shaders in it.
    """
    yield
    _native.translate_new_shaders(os.environ.get("_TORCH_WEBGPU_SHADER_DIR"))
