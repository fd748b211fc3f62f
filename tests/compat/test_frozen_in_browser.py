"""The player runs frozen model files, with the shaders that they hold."""

import shutil

import pytest
from frozen import assert_old_answers, each_frozen

from export.chromium import Chromium


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    return tmp_path_factory.mktemp("site")


@pytest.fixture(scope="module")
def chromium(site):
    with Chromium(site) as browser:
        yield browser


@each_frozen(".safetensors")
def test_a_model_file(path, site, chromium):
    name = f"{path.parent.name}_{path.name}"
    shutil.copy(path, site / name)
    chromium.load(name)
    assert_old_answers(path, chromium.run)
