"""The Low IR of a few graphs, so that a change to the compiler shows what it does to them.

`EXPECTTEST_ACCEPT=1 pytest tests/compiler/test_snapshots.py` rewrites the files.
"""

from pathlib import Path

import expecttest
import pytest

from support.graphs import NAMES, program
from torch_webgpu import _native
from torch_webgpu._compiler.ir import low_ir

FOLDER = Path(__file__).with_name("snapshots")

pytestmark = pytest.mark.no_gpu


@pytest.mark.parametrize("name", NAMES)
def test_the_low_ir_is_unchanged(name):
    text, path = _native.Program(program(name)[0]).text(), FOLDER / f"{name}.txt"
    if expecttest.ACCEPT:
        path.write_text(text, "utf-8")
    assert text == path.read_text("utf-8"), "if that is meant, run with EXPECTTEST_ACCEPT=1"


@pytest.mark.parametrize("name", NAMES)
def test_python_reads_what_it_wrote(name):
    encoded = program(name)[0]
    assert low_ir.Program.parse(encoded).serialize() == encoded


def test_every_snapshot_has_a_graph():
    assert {path.stem for path in FOLDER.iterdir()} == set(NAMES)
