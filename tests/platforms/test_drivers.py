"""The op tests on other drivers, and under Khronos's validation layers, each in a new process."""

import os
import shlex
import sys

import pytest
from stand_ins import conda, debian, mesa, run

from support.targets import OTHER_VENDORS

OPS = ["tests/kernels", "tests/ops", "--ignore=tests/ops/opinfo"]
#: `make test-platforms OP_CASES=` runs every case.
CASES = shlex.split(os.environ.get("OP_CASES", "--per-file=1"))
DESCRIBE = "from torch_webgpu import _native as n; print(n.open_adapter(), n.describe_target())"


def swiftshader():
    debian("libvulkan1", "/usr/lib/*/libvulkan.so.1")
    return {"VK_DRIVER_FILES": debian("chromium-common", "/usr/lib/chromium/vk_swiftshader*.json")}


def lavapipe(subgroup=8):
    debian("libvulkan1", "/usr/lib/*/libvulkan.so.1")
    # With wider vectors, which it never picks, it crashes on cooperative matrices and float64.
    lesser = {"TORCH_WEBGPU_LIMITS": "portable", "_TORCH_WEBGPU_INJECT": "no-float64"}
    limits = lesser if subgroup > 8 else {}
    return {"VK_DRIVER_FILES": mesa(), "LP_NATIVE_VECTOR_WIDTH": 32 * subgroup, **limits}


def opengl():
    debian("libegl1", "/usr/lib/*/libEGL.so.1")
    debian("libgl1-mesa-dri", "/usr/lib/*/dri/swrast_dri.so")
    return {"TORCH_WEBGPU_ADAPTER": "gl", "LIBGL_ALWAYS_SOFTWARE": 1}


def validating(folder):
    """The first message stops the process, so that one from a test's own child fails it too."""
    prefix = conda("khronos")
    # The layer's manifest names its library without a folder.
    name = "libVkLayer_khronos_validation.so"
    manifest = (
        prefix / "share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json"
    ).read_text()
    (folder / "layer.json").write_text(manifest.replace(name, str(prefix / "lib" / name)))
    settings = {
        "VALIDATE_SYNC": "true",
        # Without this, it does not count what a dispatch reads and writes.
        "SYNCVAL_SHADER_ACCESSES_HEURISTIC": "true",
        "CHECK_SHADERS_CACHING": "false",
        "REPORT_FLAGS": "error",
        "DEBUG_ACTION": "VK_DBG_LAYER_ACTION_LOG_MSG,VK_DBG_LAYER_ACTION_BREAK",
    }
    return {
        **lavapipe(),
        # The loader would pass over a layer that the system's older library cannot load.
        "LD_PRELOAD": prefix / "lib" / "libstdc++.so.6",
        "VK_LAYER_PATH": folder,
        "VK_INSTANCE_LAYERS": "VK_LAYER_KHRONOS_validation",
        **{f"VK_KHRONOS_VALIDATION_{name}": value for name, value in settings.items()},
    }


def run_tests(*arguments, **environment):
    command = [sys.executable, "-m", "pytest", "-q", "-s", "-p", "no:cacheprovider", *arguments]
    assert " passed" in run(*command, timeout=4 * 3600, **environment)


@pytest.mark.parametrize(
    ("driver", "mark"),
    [(swiftshader, "SwiftShader"), (opengl, "'gl'")],
    ids=["swiftshader", "opengl"],
)
def test_ops(driver, mark):
    assert mark in run(sys.executable, "-c", DESCRIBE, **driver())
    run_tests(*OPS, *CASES, **driver())


@pytest.mark.parametrize("subgroup", [4, 16])
def test_ops_on_lavapipe_under_the_validation_layers(subgroup, tmp_path):
    driver = validating(tmp_path) | lavapipe(subgroup)
    assert f"subgroup_size: Some({subgroup})" in run(sys.executable, "-c", DESCRIBE, **driver)
    run_tests(*OPS, *CASES, **driver)


@pytest.mark.slice
def test_a_small_model_under_the_validation_layers(tmp_path):
    """It also shows that the layers are loaded, and that they check synchronization."""
    talkative = {"REPORT_FLAGS": "error,info", "DEBUG_ACTION": "VK_DBG_LAYER_ACTION_LOG_MSG"}
    settings = {f"VK_KHRONOS_VALIDATION_{name}": value for name, value in talkative.items()}
    output = run(sys.executable, "-m", "torch_webgpu", **validating(tmp_path) | settings)
    assert "ENABLE_SYNCHRONIZATION_VALIDATION" in output and "self-test passed" in output, output
    assert "Validation Error" not in output, output


@pytest.mark.parametrize("folder", ["runtime", "device", "faults"])
def test_the_runtime_under_the_validation_layers(folder, tmp_path):
    run_tests(f"tests/{folder}", *CASES, **validating(tmp_path))


@pytest.mark.parametrize("target", OTHER_VENDORS)
def test_the_schedules_of_other_vendors(target):
    script = "tests/shaders/imitate.py"
    options = [
        "--targets",
        target,
        "-q",
        "-p",
        "no:cacheprovider",
    ]
    if CASES and OTHER_VENDORS[target].get("tensor_cores"):
        # LLVM takes minutes over a large tile of cooperative matrices.
        options += ["-k", "ragged or rising"]
    assert " passed" in run(sys.executable, script, *options, timeout=4 * 3600, **lavapipe())
