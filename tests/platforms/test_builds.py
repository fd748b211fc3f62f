"""What can be checked here of the builds for other systems."""

import os
import platform
import re

import pytest
from stand_ins import CROSS_TARGETS, FOLDER, conda, run

from support.manual import ROOT
from torch_webgpu import _native


@pytest.mark.parametrize("target", CROSS_TARGETS)
def test_the_crate_compiles_without_a_warning(target):
    programs = conda("rust") / "bin"
    output = run(
        *(programs / "cargo", "check", "--locked", "--features=python", f"--target={target}"),
        PATH=f"{programs}{os.pathsep}{os.environ['PATH']}",
        CARGO_TARGET_DIR=FOLDER / "cross",
        PYO3_NO_PYTHON=1,
        PYO3_BUILD_EXTENSION_MODULE=1,
    )
    assert "warning" not in output, output


def test_only_the_feature_brings_in_dxc():
    def crates(features):
        return run("cargo", "tree", "--locked", f"--target={CROSS_TARGETS[0]}", "-F", features)

    assert "dxcompiler" in crates("python,static-dxc")
    assert "dxcompiler" not in crates("python")
    assert "static-dxc" not in (ROOT / "pyproject.toml").read_text("utf-8")


@pytest.mark.skipif(platform.machine() != "x86_64", reason="the C library is for x86-64")
def test_the_extension_calls_only_what_the_glibc_of_manylinux_2_28_has():
    """The workflow links against that version. A weak symbol is looked for at run time."""
    folder = next(conda("glibc").glob("*/sysroot/lib64"))
    libraries = [folder / f"lib{name}-2.28.so" for name in ("c", "m", "dl", "pthread", "rt")]
    there = set(re.findall(r" [^U] (\w+)@", run("nm", "-D", *libraries, folder / "ld-2.28.so")))
    # That version links `stat` and its kin statically.
    (static,) = folder.parent.glob("usr/lib64/libc_nonshared.a")
    there |= set(re.findall(r" [TW] (\w+)", run("nm", static)))
    called = set(re.findall(r" U (\w+)@GLIBC", run("nm", "-D", _native.__file__)))
    assert "malloc" in called and called <= there, called - there


@pytest.mark.slice
def test_the_workflows_pass_actionlint():
    programs, workflows = conda("actionlint") / "bin", list(ROOT.glob(".github/workflows/*.yml"))
    assert workflows
    run(programs / "actionlint", f"-shellcheck={programs / 'shellcheck'}", *workflows)
    for workflow in workflows:
        for path in re.findall(r"\b(?:tests|scripts)/[\w/.-]+", workflow.read_text("utf-8")):
            assert (ROOT / path).exists(), f"{workflow.name} names {path}"
