"""What every test gets: a clean Dynamo and cache, a fixed seed and the portability check.

The fixtures import PyTorch themselves, since xdist's controller loads this file and needs none.
"""

import atexit
import gc
import os

import pytest

pytest_plugins = ["support.slicing"]


def pytest_itemcollected(item):
    if item.path.parent.name == "shaders":
        item.add_marker(pytest.mark.no_gpu)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keeps the garbage collector from walking all that the imports made, again and again."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@atexit.register
def _end_quietly():
    """Frozen objects are never collected, which saves seconds. nanobind would call them leaks."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


@pytest.fixture(scope="session", autouse=True)
def nothing_from_earlier_runs(tmp_path_factory):
    # Tuned schedules would differ from run to run.
    os.environ.setdefault("TORCH_WEBGPU_AUTOTUNE", "0")
    os.environ["TORCH_WEBGPU_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def quick_compiles():
    import support.quick_compiles  # noqa: F401


@pytest.fixture(scope="module", autouse=True)
def survivors_are_frozen():
    """What outlives a file's tests is mostly more imports, which no collection need walk."""
    import torch

    torch.compiler.reset()
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def fresh_start():
    import torch

    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(autouse=True)
def kernels_translate_to_msl_and_hlsl():
    """Fails the test that compiled a kernel which Metal or Direct3D could not take.

    `make test` names a folder here, and later has Chromium check all the shaders in it.
    """
    from torch_webgpu import _native

    yield
    _native.translate_new_shaders(os.environ.get("_TORCH_WEBGPU_SHADER_DIR"))


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The folder that Chromium is served."""
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="session")
def chromium(site):
    from support.chromium import Chromium

    with Chromium(site) as browser:
        yield browser
