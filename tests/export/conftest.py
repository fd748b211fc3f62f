"""Each small model is exported once."""

import functools

import golden
import pytest
import torch
from small_models import CASES


@pytest.fixture(scope="session")
def exported(site):
    @functools.cache
    def export(name):
        torch.manual_seed(0)
        case = CASES[name]()
        with pytest.MonkeyPatch.context() as patch:
            if name == "paged":
                patch.setenv("_TORCH_WEBGPU_PAGE_BYTES", "4096")
            return case, case.export(site / f"{name}.safetensors")

    return export


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def with_golden(chromium, site):
    (site / "golden").write_bytes(golden.PATH.read_bytes())
    chromium.load("golden")
    return chromium
