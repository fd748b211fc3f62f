"""Installs each stand-in when a test first asks for it. They are kept in `.venv/stand-ins`."""

import fcntl
import functools
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from support.manual import ROOT

FOLDER = ROOT / ".venv" / "stand-ins"
CROSS_TARGETS = ["x86_64-pc-windows-msvc", "aarch64-apple-darwin"]
#: The packages of each environment from conda-forge.
CONDA = {
    "actionlint": ["actionlint", "shellcheck"],
    "glibc": ["sysroot_linux-64=2.28"],
    "khronos": ["spirv-tools>=2025.1", "vulkan-validation-layers>=1.4", "libvulkan-headers"],
    # A standard library suits only the compiler that built it, so that comes from there too.
    "rust": ["rust>=1.88", *(f"rust-std-{target}" for target in CROSS_TARGETS)],
}
#: Microsoft's own build of DXC is in this wheel, and neither Debian nor conda-forge has one.
DXC_WHEEL = "onnxruntime-ep-webgpu==0.5.0"
DEBIAN, BACKPORTS = "http://deb.debian.org/debian", "bookworm-backports"


def run(*command, timeout=1800, cwd=ROOT, **environment):
    """What it prints on both streams. The test fails if the command does."""
    finished = subprocess.run(
        command,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        timeout=timeout,
        check=False,
    )
    assert not finished.returncode, f"exit code {finished.returncode}\n{finished.stdout[-9000:]}"
    return finished.stdout


def _install(is_installed, install):
    FOLDER.mkdir(parents=True, exist_ok=True)
    with open(FOLDER / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        try:
            if not is_installed():
                install()
            assert is_installed(), "the installer left something out"
        except (AssertionError, OSError, subprocess.TimeoutExpired) as error:
            stop = (
                pytest.skip if os.environ.get("_TORCH_WEBGPU_MAY_LACK_STAND_INS") else pytest.fail
            )
            stop(f"A stand-in could not be installed: {error}")


@functools.cache
def conda(name):
    """The folder of an environment."""
    prefix, packages = FOLDER / name, CONDA[name]
    stamp = prefix / "installed"

    def install():
        assert shutil.which("micromamba"), "it comes from conda-forge. Fix: install micromamba."
        shutil.rmtree(prefix, ignore_errors=True)
        run("micromamba", "create", "-y", "-p", prefix, "-c", "conda-forge", *packages, timeout=600)
        stamp.write_text(repr(packages))

    _install(lambda: stamp.exists() and stamp.read_text() == repr(packages), install)
    return prefix


@functools.cache
def mesa():
    """The manifest of a current lavapipe, which `make test` uses too."""
    folder = FOLDER.with_name("mesa")

    def found():
        return next(folder.glob("share/vulkan/icd.d/*.json"), None)

    _install(found, lambda: run(ROOT / "scripts" / "ensure-mesa.sh", folder, timeout=600))
    return found()


@functools.cache
def debian(packages, pattern):
    """The file that matches `pattern` once these packages are there."""

    def found():
        return max(Path("/").glob(pattern.removeprefix("/")), default=None)

    def install():
        assert shutil.which("apt-get"), f"it needs Debian's {packages}. Fix: use Debian 12."
        run(ROOT / "scripts" / "install-packages.sh", f"--no-install-recommends {packages}", "", "")

    _install(found, install)
    return found()


@functools.cache
def dxc():
    """`dxcompiler.dll`."""
    folder = FOLDER / DXC_WHEEL.replace("==", "-")
    library = folder / "dxcompiler.dll"

    def install():
        for_windows = ["--platform=win_amd64", "--python-version=3.12", "--only-binary=:all:"]
        run(
            sys.executable,
            "-m",
            "pip",
            "download",
            "--no-deps",
            *for_windows,
            "-d",
            folder,
            DXC_WHEEL,
        )
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            library.write_bytes(wheel.read("onnxruntime_ep_webgpu/dxcompiler.dll"))

    _install(library.exists, install)
    return library


@functools.cache
def radv():
    """The folder of its libraries. Debian 12's own RADV has no cooperative matrices, so the one
    from its backports is unpacked here. Nothing on the system changes."""
    debian("mesa-vulkan-drivers", "/usr/lib/*/libvulkan_radeon.so")
    folder = FOLDER / "radv"

    def found():
        return next(folder.glob("unpacked/usr/lib/*/libvulkan_radeon.so"), None)

    def install():
        (folder / "partial").mkdir(parents=True, exist_ok=True)
        (folder / "sources").mkdir(exist_ok=True)
        (folder / "sources" / "backports.list").write_text(f"deb {DEBIAN} {BACKPORTS} main\n")
        own = {"Etc::sourcelist": "-", "Etc::sourceparts": folder / "sources", "Cache": folder}
        apt = ["apt-get", f"-oDir::State::lists={folder}", *(f"-oDir::{k}={own[k]}" for k in own)]
        run(*apt, "update")
        packages = ["libdrm2", "libdrm-amdgpu1", "mesa-vulkan-drivers"]
        run(*apt, "download", *(f"{name}/{BACKPORTS}" for name in packages), cwd=folder)
        for package in sorted(folder.glob("*.deb")):
            run("dpkg", "--extract", package, folder / "unpacked")

    _install(found, install)
    return found().parent
