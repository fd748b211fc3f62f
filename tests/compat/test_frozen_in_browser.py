"""The player runs frozen model files, with the shaders that they hold."""

import shutil
from pathlib import Path

import pytest
from frozen import assert_old_answers, each_frozen
from ledger import assert_keeps_books

from support.chromium import assert_failure


# Chromium's software driver takes seconds to compile each GEMM or attention.
@each_frozen(".safetensors", in_slice=["v1/scan_sort_scatter", "v2/decoder", "v2/fourier"])
def test_a_model_file(path, site, chromium):
    name = f"{path.parent.name}_{path.name}"
    shutil.copy(path, site / name)
    chromium.load(name)
    assert_old_answers(path, chromium.run)


@pytest.mark.parametrize("name", ["ledger.safetensors", "shards/ledger.json"])
def test_entry_points_share_their_weights_and_states(site, chromium, name):
    class InBrowser:
        def __getitem__(self, name):
            def run(*items):
                outputs = chromium.run(dict(zip(["items"], items, strict=False)), name)
                return outputs.get("output", outputs)

            return run

        def reset(self):
            chromium.evaluate("model.reset()")

    shutil.copytree(Path(__file__).parent / "v3", site / "v3", dirs_exist_ok=True)
    chromium.load(f"v3/{name}")
    assert_keeps_books(InBrowser())
    assert_failure(chromium.evaluate("failure(model.run({}))"), "input", "no entry point")
