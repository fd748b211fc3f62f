"""Every shader of the snapshots through other platforms' own compilers. None of them is run."""

import json
import re
from collections import defaultdict
from pathlib import Path

import pytest
from stand_ins import FOLDER, conda, debian, dxc, radv, run

from shaders.dump import translations
from support.targets import TARGETS

HERE = Path(__file__).parent


def written(folder, target, language, **changes):
    """The file of each shader that `target` may be given in this language, with its WGSL."""
    files = {}
    for name, forms in translations(target, **changes):
        if language in forms:
            path = folder / f"{name}.{language}"
            path.write_bytes(forms[language])
            files[path] = forms["wgsl"].decode()
    assert files
    return files


@pytest.mark.slice
@pytest.mark.parametrize("target", TARGETS)
def test_spirv_val_accepts(target, tmp_path):
    for path in written(tmp_path, target, "spv"):
        run(conda("khronos") / "bin" / "spirv-val", "--target-env", "vulkan1.3", path)


@pytest.fixture(scope="module")
def call_dxc(tmp_path_factory):
    compiler = debian("gcc-mingw-w64-x86-64-win32", "/usr/bin/x86_64-w64-mingw32-gcc-win32")
    wine, caller = (
        debian("wine64 wine", "/usr/bin/wine"),
        tmp_path_factory.mktemp("dxc") / "dxc.exe",
    )
    run(compiler, "-std=gnu17", HERE / "dxc_caller.c", "-o", caller)
    # Without the overrides, Wine would offer to download .NET and a browser.
    quiet = {"WINEDEBUG": "-all", "WINEDLLOVERRIDES": "mscoree,mshtml=", "DISPLAY": ""}
    library, prefix = f"Z:{dxc()}".replace("/", "\\"), FOLDER / "wine"
    return lambda files: run(wine, caller, library, *files, WINEPREFIX=prefix, **quiet)


@pytest.mark.parametrize("target", TARGETS)
def test_dxc_compiles(target, call_dxc, tmp_path):
    # Under Direct3D no GPU offers more than 32 KiB.
    offered = min(TARGETS[target].get("workgroup_bytes", 16 << 10), 32 << 10)
    files = written(tmp_path, target, "hlsl", workgroup_bytes=offered)
    output = call_dxc(files)
    assert len(re.findall(r"^compiled .* to [1-9]\d* bytes", output, re.M)) == len(files), output


def test_dxc_validates_what_it_compiles(call_dxc, tmp_path):
    """Direct3D allows 32 KiB of workgroup memory, and only the validator knows it."""
    (tmp_path / "large.hlsl").write_text(
        "groupshared uint x[9000]; RWByteAddressBuffer y;"
        "[numthreads(64, 1, 1)] void main(uint i: SV_GroupIndex) {"
        "x[i] = i; GroupMemoryBarrierWithGroupSync(); y.Store(4 * i, x[y.Load(0)]); }"
    )
    assert "refused" in call_dxc([tmp_path / "large.hlsl"])


@pytest.fixture(scope="module")
def compile_for_amd(tmp_path_factory):
    folder = tmp_path_factory.mktemp("radv")
    loader, program = debian("libvulkan1", "/usr/lib/*/libvulkan.so.1"), folder / "statistics"
    run("cc", "-I", conda("khronos") / "include", HERE / "radv_statistics.c", loader, "-o", program)
    driver = {"library_path": str(radv() / "libvulkan_radeon.so"), "api_version": "1.3.0"}
    (folder / "icd.json").write_text(json.dumps({"file_format_version": "1.0.0", "ICD": driver}))

    def compile_for(chip, subgroup, files):
        bindings = ("".join(re.findall(r"@binding\S* var<(u|s)", wgsl)) for wgsl in files.values())
        output = run(
            program,
            *(each for pair in zip(files, bindings, strict=True) for each in pair),
            VK_DRIVER_FILES=folder / "icd.json",
            LD_LIBRARY_PATH=radv(),
            RADV_FORCE_FAMILY=chip,
            RADV_PERFTEST="cswave32" if subgroup == 32 else "",
            MESA_SHADER_CACHE_DISABLE="true",
        )
        statistics = defaultdict(dict)
        for path, name, value in re.findall(r"^(.*)\t(.*)\t(.*)$", output, re.M):
            statistics[Path(path).stem][name] = value
        assert chip.upper() in statistics.pop("device")["name"].upper()
        assert len(statistics) == len(files)
        return statistics

    return compile_for


@pytest.mark.parametrize("subgroup", [32, 64])
@pytest.mark.parametrize(
    ("chip", "target"),
    [("navi21", "baseline"), ("navi21", "rdna2"), ("navi31", "baseline"), ("navi31", "rdna3")],
)
def test_amds_compiler_spills_nothing(
    chip, target, subgroup, compile_for_amd, tmp_path, monkeypatch
):
    """RDNA 2 is RDNA 3 without its matrix units and its atomic sums of floats."""
    lacking = {"tensor_cores": None, "float_atomics": False}
    monkeypatch.setitem(TARGETS, "rdna2", {**TARGETS["rdna3"], **lacking})
    statistics = compile_for_amd(chip, subgroup, written(tmp_path, target, "spv"))
    spills = {
        f"{shader}: {kind}": found[kind]
        for shader, found in statistics.items()
        for kind in ("Spilled SGPRs", "Spilled VGPRs", "Scratch size")
        if int(found[kind])
    }
    assert not spills
