"""A disk that fails, and processes that share it. `rust/tests/disk_cache.rs` damages its files."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.helpers import succeeds

CALL = """
    import torch
    x = torch.arange(12.0).view(3, 4)
    assert torch.equal(torch.compile(lambda x: x @ x.t(), backend="webgpu")(x), x @ x.t())
"""


@pytest.mark.skipif(os.name != "posix", reason="it needs a limit on the size of files")
def test_a_full_disk_and_a_second_process_cost_only_time(tmp_path):
    full = """
    import resource
    from torch_webgpu import _native
    # A current Mesa keeps its memory in a file, which must have grown by then.
    _native.allocate(64 << 20)
    _native.empty_cache()
    resource.setrlimit(resource.RLIMIT_FSIZE, (64, 64))
    """
    folder = {"TORCH_WEBGPU_CACHE_DIR": str(tmp_path), "MESA_SHADER_CACHE_DISABLE": "true"}
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda script: succeeds(script, **folder), [full + CALL, CALL]))
    names = [file.name for file in (tmp_path / "entries").iterdir()]
    assert any("program" in name for name in names)
    assert not any("draft" in name for name in names)
