"""The player runs frozen model files, with the shaders that they hold."""

import shutil

from frozen import assert_old_answers, each_frozen


@each_frozen(".safetensors")
def test_a_model_file(path, site, chromium):
    name = f"{path.parent.name}_{path.name}"
    shutil.copy(path, site / name)
    chromium.load(name)
    assert_old_answers(path, chromium.run)
