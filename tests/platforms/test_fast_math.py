"""The tests of the math prelude, with their kernels built as Metal would build them."""

import os
import re
import sys
from pathlib import Path

import pytest
from stand_ins import debian, run

CASES = "tests/platforms/prelude_cases.py"
FILES = ["math", "arithmetic", "compare", "casts", "quotients", "reassociation", "half_precision"]


def under_fast_math(*arguments, **environment):
    debian("clang-19", "/usr/bin/clang++-19")
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "fast_math"]
    return run(*command, *arguments, timeout=4 * 3600, PYTHONPATH=path, **environment)


def test_the_prelude_survives_fast_math():
    output = under_fast_math(CASES, *(f"tests/ops/test_{name}.py" for name in FILES), "--slice")
    assert int(re.search(r"(\d+) kernels were built", output)[1]) >= 40, output


def test_fast_math_does_break_the_prelude_that_trusts_its_compiler():
    with pytest.raises(AssertionError, match="differs from eager"):
        under_fast_math(
            CASES,
            "--exitfirst",
            FAST_MATH_TARGET='{"keeps_special_values": true}',
        )
