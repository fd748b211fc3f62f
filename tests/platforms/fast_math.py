"""A pytest plugin that runs elementwise programs as a Mac would build them: planned for Apple's
GPU, written as MSL, and compiled by Clang with fast math. They run on the CPU, and other programs
on the adapter as usual.
"""

import ctypes
import functools
import json
import os
import re
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from stand_ins import debian, run

from support.targets import TARGETS
from torch_webgpu import _native
from torch_webgpu._runtime.graph import launcher

#: Kernels that convert float16 with the built-ins have nothing of the prelude's to test.
TARGET = TARGETS["apple_m"] | {"unpacks_halves": False, "packs_halves": False}
TARGET |= json.loads(os.environ.get("FAST_MATH_TARGET", "{}"))
FLAGS = ["-std=c++17", "-O2", "-ffast-math", "-march=native", "-fno-strict-aliasing", "-w"]
#: A number with a point is a float in MSL.
FLAGS += ["-Xclang", "-cl-single-precision-constant"]
#: The runtime's buffers are rounded up too, since kernels read whole vectors.
PADDING = 64
NEEDS_A_GPU = r"threadgroup |simd_|simdgroup|compare_exchange|atomic_(int|float)"
tally = Counter()


@functools.cache
def built(msl):
    """A function of a grid's two sides and of the address of each binding."""
    threads, parameters = re.search(
        r"threadgroup\((\d+)\)\]\] kernel void main_\((.*?)\n\) {", msl, re.S
    ).groups()
    built_ins = {
        "threadgroup_position_in_grid": "metal::uint3(x, y, 0)",
        "thread_index_in_threadgroup": "t",
        "threadgroups_per_grid": "metal::uint3(width, height, 1)",
    }
    places = iter(range(64))
    arguments = [
        built_ins.get(attribute) or f"*({declared.split('&')[0]}*)bound[{next(places)}]"
        for declared, attribute in re.findall(r"^[ ,] (.*) \[\[(.*)\]\]$", parameters, re.M)
    ]
    source = re.sub(
        r"\.([xyzw]{2,4})\b", r'.swizzled("\1")', msl.replace("#include <simd/simd.h>", "")
    )
    source += f"""
        extern "C" void launch(uint width, uint height, void **bound) {{
            FlushingSubnormals flushing;
            for (uint y = 0; y < height; y++) for (uint x = 0; x < width; x++)
                for (uint t = 0; t < {threads}; t++) main_({", ".join(arguments)});
        }}"""
    clang = debian("clang-19", "/usr/bin/clang++-19")
    with tempfile.TemporaryDirectory() as folder:
        # The loader knows a library by its path, so each has a name of its own.
        text, library = Path(folder) / "kernel.cpp", Path(folder) / f"{hash(msl)}.so"
        text.write_text(source)
        run(clang, *FLAGS, "-I", Path(__file__).parent, "-shared", "-fPIC", text, "-o", library)
        return ctypes.CDLL(str(library)).launch


def launch(program, symbols, scalars, buffers):
    is_on_host = all(isinstance(each, tuple) for each in buffers)
    launches = _native.metal_launches(program, symbols, json.dumps(TARGET)) if is_on_host else None
    if not launches or any(re.search(NEEDS_A_GPU, msl) for msl, *_ in launches):
        return _native.Program.run(program, symbols, scalars, buffers)

    def padded(content):
        return np.frombuffer(bytearray(content + bytes(PADDING)), np.uint8)

    copies = [padded(ctypes.string_at(*each) if each[1] else b"") for each in buffers]
    before, faults = [each.copy() for each in copies], padded(b"")
    for msl, grid, parameters, bindings in launches:
        others = {
            "Parameters": padded(np.array(parameters, np.uint32).tobytes()),
            "Scalars": padded(np.array(scalars, np.uint64).tobytes()),
            "Faults": faults,
        }
        bound = [others[each] if each in others else copies[int(each)] for each in bindings]
        # Last comes naga's table of the buffers' sizes, which unchecked code does not read.
        addresses = [each.ctypes.data for each in [*bound, faults]]
        built(msl)(*grid, (ctypes.c_void_p * len(addresses))(*addresses))
    if faults.any():
        # The runtime turns faults into exceptions.
        return _native.Program.run(program, symbols, scalars, buffers)
    for (address, size), old, new in zip(buffers, before, copies, strict=True):
        if not np.array_equal(old, new):
            ctypes.memmove(address, new.ctypes.data, size)
    tally["dispatches"] += len(launches)
    return None


@pytest.fixture(autouse=True)
def under_fast_math(monkeypatch):
    stats = _native.stats
    monkeypatch.setattr(
        _native,
        "stats",
        lambda: (it := stats()) | {"dispatches": it["dispatches"] + tally["dispatches"]},
    )
    token = launcher.set(launch)
    yield
    launcher.reset(token)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"{built.cache_info().currsize} kernels were built with fast math")
