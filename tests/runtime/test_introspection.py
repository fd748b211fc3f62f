"""stats(), adapters() and the command line."""

import os

import pytest

import torch_webgpu
from support.helpers import check, run_python, whole

SOFTWARE_WARNING = "torch-webgpu is running on a software adapter"


def selected_adapter():
    (adapter,) = [adapter for adapter in torch_webgpu.adapters() if adapter["selected"]]
    return adapter


def test_stats_has_the_documented_counters():
    stats = torch_webgpu.stats()
    assert stats.keys() == {
        "dispatches",
        "submits",
        "bytes_uploaded",
        "bytes_downloaded",
        "pipelines_compiled",
        "plans_made",
        "disk_cache_hits",
        "cpu_fallbacks",
        "bytes_allocated",
    }
    assert all(type(value) is int and value >= 0 for value in stats.values())


def test_stats_counts_a_call():
    # No other test has this kernel, so its pipeline is new to the process.
    rise = check(lambda x: x * 54_321, whole(1000))
    assert rise["dispatches"] == 1
    assert rise["submits"] >= 1
    assert rise["pipelines_compiled"] + rise["disk_cache_hits"] >= 1
    assert min(rise["bytes_uploaded"], rise["bytes_downloaded"]) >= 4000


def test_adapters_describes_each_gpu():
    for adapter in torch_webgpu.adapters():
        assert {key: type(value) for key, value in adapter.items()} == {
            "name": str,
            "backend": str,
            "device_type": str,
            "driver": str,
            "software": bool,
            "selected": bool,
        }
    assert selected_adapter()["name"]


def test_the_command_line_names_the_adapter_and_passes_its_self_test():
    result = run_python("-m", "torch_webgpu")
    assert result.returncode == 0, result.stderr
    assert selected_adapter()["name"] in result.stdout


def test_a_software_adapter_warns_once_and_a_real_one_never():
    result = run_python(
        "-c",
        """
        import warnings, torch, torch_webgpu
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            for fn in (lambda x: x + 1, lambda x: x * 2):
                compiled = torch.compile(fn, backend="webgpu")
                compiled(compiled(torch.ones(3)))
        for warning in caught:
            print(warning.message)
        """,
        TORCH_WEBGPU_ADAPTER=selected_adapter()["name"],
    )
    assert result.returncode == 0, result.stderr
    warned = [line for line in result.stdout.splitlines() if line.startswith(SOFTWARE_WARNING)]
    assert len(warned) == int(selected_adapter()["software"])


@pytest.mark.skipif(not hasattr(os, "openpty"), reason="it needs a terminal")
def test_a_progress_bar_shows_on_a_terminal_only():
    result = run_python(
        "-c",
        """
        import os, torch
        torch.compile(lambda x: x + 1, backend="webgpu")(torch.ones(3))
        screen, terminal = os.openpty()
        os.dup2(terminal, 2)
        torch.compile(lambda x: x * 2, backend="webgpu")(torch.ones(3))
        os.write(2, b"end")
        shown = b""
        while not shown.endswith(b"end"):
            shown += os.read(screen, 4096)
        print(shown)
        """,
        _TORCH_WEBGPU_IMPATIENT="1",
        TERM="xterm",
    )
    assert f"torch-webgpu: compiling [{'#' * 30}] 1/1" in result.stdout
    assert "compiling" not in result.stderr
